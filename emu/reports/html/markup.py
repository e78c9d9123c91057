"""The pieces of HTML that the web page and the notebook share. All text from a result is escaped here."""

from __future__ import annotations

from collections.abc import Container, Mapping
from html import escape

from emu.reports.cells import Column, printable


def text(value: object) -> str:
    return escape(printable(str(value), keep="\n"))


def key(entries: Mapping[str, str]) -> str:
    """A legend of classes and their meanings."""
    items = "".join(f'<li><i class="{name}"></i>{meaning}</li>' for name, meaning in entries.items())
    return f'<ul class="key">{items}</ul>'


def figure(title: str, note: str, body: str, wide: bool = False) -> str:
    caption = f"<figcaption>{text(title)} <small>{text(note)}</small></figcaption>"
    return f"<figure{' class=wide' * wide}>{caption}{body}</figure>"


def html_table(table: list[Column], most: int, bad: Container[int] = ()) -> str:
    """Its first rows. Those that are `bad` stand out."""

    def cells(tag: str, row: int | None) -> str:
        texts = [(c.numeric, c.title if row is None else c.cells[row]) for c in table]
        return "".join(f"<{tag}{' class=figure' * numeric}>{text(cell)}</{tag}>" for numeric, cell in texts)

    shown = range(min(len(table[0].cells), most) if table else 0)
    rows = "\n".join(f"<tr{' class=bad' if row in bad else ''}>{cells('td', row)}</tr>" for row in shown)
    head = f"<thead><tr>{cells('th', None)}</tr></thead>"
    return f'<div class="scroll"><table>{head}<tbody>\n{rows}</tbody></table></div>'
