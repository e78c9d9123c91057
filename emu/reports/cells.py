"""How single values are written, and the column that every kind of table is made of."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

ABSENT = "-"


class Column(NamedTuple):
    title: str
    cells: list[str]
    numeric: bool = False


def aligned(table: list[Column]) -> str:
    """As plain text, so that no figure is ever cut or wrapped."""
    padded = []
    for title, cells, numeric in table:
        width = max(map(len, [title, *cells]))
        padded.append([text.rjust(width) if numeric else text.ljust(width) for text in (title, *cells)])
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def show(value: Any) -> str:
    """Any setting, on one line, much as a scenario spells it."""
    if isinstance(value, Mapping):
        rest = ", ".join(f"{show(key)}={show(item)}" for key, item in value.items() if key != "name")
        name = show(value["name"]) if "name" in value else ""
        return f"{name}({rest})" if name and rest else name or rest
    if isinstance(value, list):
        return f"[{', '.join(map(show, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return ABSENT if value is None else printable(str(value))


def printable(text: str, keep: str = "") -> str:
    """Without the control characters by which a file's text could steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def three_digits(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' if number != 1 else ''}"


def span(first: str, last: str) -> str:
    return first if first == last else f"{first} to {last}"
