"""The manual's tables of fields, made from the fields' own definitions."""

import re
from collections.abc import Iterator
from typing import Any, get_args

from typing_extensions import is_typeddict

from emu.results.job import RankReport
from emu.results.record import Record
from emu.results.runs import ROW_KINDS
from emu.results.stored import Stored

_KINDS = {kind.__name__: kind for kind in (Record, RankReport, *ROW_KINDS)}


def with_field_tables(page: str) -> str:
    """The page, with a fresh table between each `<!-- fields of CLASS -->` and `<!-- end of fields -->`."""
    return re.sub(
        r"(<!-- fields of (\w+) -->\n).*?(<!-- end of fields -->)",
        lambda found: f"{found[1]}{_table(_KINDS[found[2]])}\n{found[3]}",
        page,
        flags=re.S,
    )


def _table(kind: type[Stored]) -> str:
    lines = ["| Field | Meaning |", "|---|---|"]
    for name, field in kind.stored_fields().items():
        if kind not in ROW_KINDS or name not in Record.stored_fields():
            keys = ", ".join(f"`{key}`" for key in _keys(field.type))
            listed = f" Keys: {keys}." if keys else ""
            lines.append(f"| `{name}` | {field.metadata['meaning']}{listed} |")
    return "\n".join(lines)


def _keys(annotation: Any) -> Iterator[str]:
    if is_typeddict(annotation):
        yield from annotation.__annotations__
    for inner in get_args(annotation):
        yield from _keys(inner)
