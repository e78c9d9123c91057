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


def _models(name: str) -> dict[str, Any]:
    if name == "collectives":
        return {table: section(table) for table in COLLECTIVES}
    if name == "fabrics":
        return FABRICS
    return {name: {"faults": Fault, "levels": Level, "nic_slots": NicSlot}.get(name) or section(name)}


def key_table(name: str) -> str:
    """The keys of a table, or of all `collectives` or `fabrics`, in Markdown. Equal rows stand once."""
    models = _models(name)
    owners: dict[str, list[str]] = {}
    for table, model in models.items():
        for key, value in keys_of(table, model).items():
            if name == "fabrics" and key == "name":  # the page's own text explains it
                continue
            default = f"`{json.dumps(value['default'])}`" if "default" in value else ""
            if model.model_fields[key].is_required():
                default = "needed"
            if name == "collectives" and key == "algorithm":  # it depends on the library
                default = ""
            row = f"| `{key}` | {_in_words(value)} | {default} | {value['description']}"
            owners.setdefault(row, []).append(f"`{table}`")
    lines = ["| Key | Value | Default | Meaning |", "|---|---|---|---|"]
    for row, tables in owners.items():
        everywhere = len(tables) == len(models) or (name == "collectives" and len(tables) == len(models) - 1)
        lines.append(f"{row} |" if everywhere else f"{row} For {', '.join(tables)}. |")
    return "\n".join(lines)


def _in_words(value: Schema) -> str:
    if "title" in value:
        return value["title"]
    if "enum" in value:
        return ", ".join(f"`{choice}`" for choice in value["enum"])
    if choices := value.get("anyOf"):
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
