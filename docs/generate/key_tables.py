"""The manual's tables of scenario keys, made from the tables' own models."""

import json
import re
from typing import Any

from emu.scenario.fabric import FABRICS
from emu.scenario.faults import Fault
from emu.scenario.levels import Level
from emu.scenario.schema import Schema, keys_of
from emu.scenario.sections import section
from emu.scenario.wiring import NicSlot
from emu.schedule.collectives import COLLECTIVES

_WORDS = {
    "string": "text",
    "integer": "integer",
    "number": "number",
    "boolean": "true or false",
    "object": "table",
    "array": "list",
}


def key_table(name: str) -> str:
    """One table's keys, in Markdown. For `collectives`: each key once, with the tables that have it."""
    models: dict[str, Any] = {table: section(table) for table in COLLECTIVES} if name == "collectives" else {}
    models = models or {
        name: {"faults": Fault, "levels": Level, "nic_slots": NicSlot, **FABRICS}.get(name) or section(name)
    }
    rows: dict[str, str] = {}
    for table, model in models.items():
        for key, value in keys_of(table, model).items():
            default = f"`{json.dumps(value['default'])}`" if "default" in value else ""
            needed = "needed" if model.model_fields[key].is_required() else default
            owners = [f"`{other}`" for other in models if key in models[other].model_fields]
            only = f" For {', '.join(owners)}." if len(owners) < len(models) - 1 else ""
            rows.setdefault(
                key, f"| `{key}` | {_in_words(value)} | {needed} | {value['description']}{only} |"
            )
    return "\n".join(["| Key | Value | Default | Meaning |", "|---|---|---|---|", *rows.values()])


def _in_words(value: Schema) -> str:
    if "title" in value:
        return value["title"]
    if "enum" in value:
        return ", ".join(f"`{choice}`" for choice in value["enum"])
    if choices := value.get("anyOf") or value.get("oneOf"):
        if choices[-1].get("items") == choices[0]:
            return f"{_in_words(choices[0])}, or a list"
        return " or ".join(dict.fromkeys(map(_in_words, choices)))
    return " or ".join(
        _WORDS[kind] for kind in ([value["type"]] if type(value["type"]) is str else value["type"])
    )


def with_key_tables(page: str) -> str:
    """The page, with a fresh table between each `<!-- keys of NAME -->` and `<!-- end of keys -->`."""
    return re.sub(
        r"(<!-- keys of (\w+) -->\n).*?(<!-- end of keys -->)",
        lambda found: f"{found[1]}{key_table(found[2])}\n{found[3]}",
        page,
        flags=re.S,
    )
