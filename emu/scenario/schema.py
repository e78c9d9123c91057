"""The JSON Schema of scenarios, made from the tables' own models."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any

from emu.numerics.data import GENERATORS
from emu.numerics.formats import TENSOR_FORMATS, WIRE_FORMATS
from emu.scenario.fabric import FABRICS
from emu.scenario.faults import Fault
from emu.scenario.fields import Section
from emu.scenario.levels import Level
from emu.scenario.presets import PRESETS
from emu.scenario.sections import SECTIONS, section
from emu.scenario.software import Software
from emu.scenario.wiring import NicSlot
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import names

Schema = dict[str, Any]

# A number and a unit. Which units there are is left to the reader of scenarios, which can say more.
_WITH_UNIT = r"^\s*\+?[0-9.][0-9_.]*([eE][-+]?[0-9]+)?\s*[A-Za-zµμ]"
_QUANTITIES = {"time": "10 us", "rate": "10 Gbit/s", "speed": "100 GFLOP/s", "size": "4 MiB"}
# Names that an editor can offer. They are examples, as files and other spellings will do too.
_NAMES: dict[str, Iterable[str]] = {
    "cluster.preset": PRESETS,
    **{f"{name}.algorithm": names(name) for name in COLLECTIVES},
    **{f"{name}.{key}": TENSOR_FORMATS for name in COLLECTIVES for key in ("dtype", "accumulate")},
    **{f"{name}.wire": WIRE_FORMATS for name in COLLECTIVES},
    **{f"{name}.data": GENERATORS for name in COLLECTIVES},
}


def json_schema() -> Schema:
    tables = {name: _table(name, section(name)) for name in SECTIONS}
    dotted = [
        f"{name}.{key}" for name in SECTIONS if name != "calibration" for key in tables[name]["properties"]
    ]
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "smp-emu scenario",
        "type": "object",
        "additionalProperties": False,
        "properties": {
            "$schema": {"type": "string"},
            **tables,
            "faults": {"type": "array", "items": _table("faults", Fault)},
            "sweep": {
                "description": 'Any key, as "cluster.nodes", with a list of values. All combinations run.',
                "type": "object",
                "properties": {key: {"type": "array", "minItems": 1} for key in dotted},
                "additionalProperties": {"type": ["array", "object"]},
            },
            "cases": {
                "description": "Settings that go together. Each case runs the whole sweep.",
                "type": "array",
                "items": {
                    "type": "object",
                    "properties": {
                        "label": {"type": ["string", "number"], "description": "The name of its rows."},
                        **{
                            key: {"$ref": "#/properties/" + key.replace(".", "/properties/")}
                            for key in dotted
                        },
                    },
                },
            },
        },
    }


def _table(name: str, model: type[Section]) -> Schema:
    keys = keys_of(name, model)
    if model.lists_sweep:
        for key, value in keys.items():
            about = {word: value.pop(word) for word in ("description", "default") if word in value}
            keys[key] = about | {"anyOf": [value, {"type": "array", "minItems": 1, "items": value}]}
    table = {"description": inspect.getdoc(model), "type": "object", "additionalProperties": False}
    required = [key for key, field in model.model_fields.items() if field.is_required()]
    return table | {"properties": keys} | ({"required": required} if required else {})


def keys_of(name: str, model: type[Section]) -> dict[str, Schema]:
    """What one value of each key may be."""
    keys = {}
    for key, generated in model.model_json_schema()["properties"].items():
        field = model.model_fields[key]
        value = _as_written(generated)
        if key == "levels":
            value["items"] = _table(key, Level)
        if key == "nic_slots":
            value["items"] = _table(key, NicSlot)
        if key == "software":
            value["additionalProperties"] = _table(key, Software)
        if key == "fabric":
            value = {"anyOf": [{"type": "string"}, *(_table(*kind) for kind in FABRICS.items())]}
        if key == "flops":  # one rate stands for a list of one
            value["anyOf"].insert(0, value["anyOf"][0]["items"])
        if not value:  # a name, or a table with a name and parameters
            value = {"type": ["string", "object"]}
        lone = (
            value.get("items", {}).get("type") != "object"
            and key not in ("sites", "counts", "shape")
            and name != "calibration"
        )
        if value.get("type") == "array" and lone:  # one value stands for a list of one
            value = {"anyOf": [value["items"], value]}
        if examples := _NAMES.get(f"{name}.{key}"):
            value["examples"] = list(examples)
        default = {} if field.is_required() or field.default is None else {"default": field.default}
        keys[key] = {"description": field.description, **default, **value}
    return keys


def _as_written(generated: Schema) -> Schema:
    """Pydantic's schema, for TOML: there is no null, and a quantity is a number with a unit."""
    renamed = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
    renamed["oneOf"] = "anyOf"  # the choices of a key never overlap
    value = {
        renamed.get(k, k): v for k, v in generated.items() if k not in ("title", "description", "default")
    }
    if value.get("additionalProperties") is True:  # only some versions of pydantic spell it out
        del value["additionalProperties"]
    if "const" in value:
        value = {"enum": [value["const"]], "type": value["type"]}
    if "items" in value:
        value["items"] = _as_written(value["items"])
    if "anyOf" in value:
        choices = [_as_written(choice) for choice in value.pop("anyOf") if choice.get("type") != "null"]
        value |= choices[0] if len(choices) == 1 else {"anyOf": choices}
    if (kind := generated.get("title")) in _QUANTITIES:
        value |= {"title": kind, "examples": [_QUANTITIES[kind]]} | (
            {"pattern": _WITH_UNIT} if kind != "size" else {}
        )
    return dict(sorted(value.items()))
