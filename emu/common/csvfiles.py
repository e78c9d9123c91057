"""Reads CSV tables as spreadsheets save them. Errors name the file, the row and the column."""

from __future__ import annotations

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from unicodedata import normalize

from emu.common.textfiles import read_text
from emu.errors import ScenarioError

_TITLE_ROWS = 50  # how far down the header may stand
# Fixed spaces, and the full-width forms of ASCII. NFKC would do both, but it also turns 10² into 102.
_PLAIN = {0xA0: " ", 0x202F: " ", 0x200B: ""} | {
    0xFEE0 + code: chr(code) for code in range(33, 127) if chr(code) not in ',;|"'
}
_NO_VALUE = frozenset(("", "-", "–", "—", "n/a", "#n/a", "na", "null", "nan"))
_NUMBER = re.compile(r"([-+]?)([.,]?\d(?:[\d.,]|[ '’](?=\d{3}(?!\d)))*)([eE][-+]?\d+)?\s*(.*)", re.S)
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # the mark could be for decimals or for thousands
_COMMENT = re.compile(r"(?i:sep=)|#(?!N/A|[A-Z/0]+[!?]$|#+$)")  # a spreadsheet's #DIV/0! is a bad cell
_WRITTEN = {  # a whole number's digits, by its decimal mark
    mark: re.compile(rf"(?:\d*|[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+)(?:[{mark}]\d*)?")
    for mark, other in (".,", ",.")
}


class NoHeaderError(ScenarioError):
    """The file may still be a table of another kind."""


@dataclass(frozen=True, slots=True)
class TableRow:
    line: int  # from 1, as a spreadsheet or an editor shows it
    cells: dict[str, str]  # by column, stripped; "" where the file has nothing

    def empty(self, column: str) -> bool:
        """Whether a cell meant for a number is blank, or says so as "N/A" does."""
        return self.cells[column].lower() in _NO_VALUE


@dataclass(frozen=True)
class Table:
    path: Path
    headings: dict[str, str]  # each column's plain name, in order, and how the file spells it
    rows: list[TableRow]
    delimiter: str

    def error(self, row: TableRow, column: str | None, message: str) -> ScenarioError:
        where = f', column "{self.headings[column]}"' if column else ""
        return ScenarioError(f"{self.path}, row {row.line}{where}: {message}")

    def number(self, row: TableRow, column: str) -> float:
        number, unit = self.quantity(row, column)
        if unit:
            raise self.error(row, column, f'"{row.cells[column]}" is not a plain number')
        return number

    def quantity(self, row: TableRow, column: str) -> tuple[float, str]:
        """A cell's finite number, and the text after it."""
        text = row.cells[column]
        if row.empty(column):
            raise self.error(row, column, f'needs a number, not "{text}"' if text else "the cell is empty")
        found = _NUMBER.fullmatch(text.replace("−", "-"))
        if not found or not (mark := _possible_marks(found[2])[:1]):
            raise self.error(row, column, f'"{text}" is not a number')
        sign, digits, exponent, unit = found.groups("")
        if _EITHER.fullmatch(digits) and not (mark := digits[-4] if exponent else self._settle(digits[-4])):
            either = f"Write {digits[:-4]}{digits[-3:]} or {digits[:-4]}.{digits[-3:]}0."
            raise self.error(
                row, column, f'the mark in "{text}" could be for decimals or for thousands. {either}'
            )
        number = float(sign + re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + exponent)
        if not math.isfinite(number):
            raise self.error(row, column, f'"{text}" is too large to be meant')
        return number, unit

    def _settle(self, seen: str) -> str:
        """The decimal mark of a number such as 1,234, going by the rest of the file; or nothing."""
        if seen == ",":
            return self._marks if len(self._marks) == 1 else ""
        # A point in a file of decimal commas may have been typed by someone else.
        sure = self._marks == "." or (not self._marks and self.delimiter != ";")
        return "." if sure or self.delimiter == "," else ""

    @cached_property
    def _marks(self) -> str:
        """The decimal marks that some number in the file leaves no doubt about."""
        cells = (_NUMBER.fullmatch(text) for row in self.rows for text in row.cells.values())
        return "".join({_possible_marks(found[2]) for found in cells if found} & {".", ","})


def column_name(heading: str) -> str:
    """ "Bandwidth (Gbit/s)" is `bandwidth_gbit_s`."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def read_table(path: Path, limit: int, is_header: Callable[[list[str]], bool], wanted: str) -> Table:
    """The table in a file of at most `limit` bytes. `parse_table` says what the other arguments mean."""
    return parse_table(path, read_text(path, limit), is_header, wanted)


def parse_table(path: Path, text: str, is_header: Callable[[list[str]], bool], wanted: str) -> Table:
    """`is_header` is asked about each row's plain names, and `wanted` tells the user what it looks for."""
    headers = []
    for delimiter in ",;\t|":
        with suppress(ScenarioError):
            top = islice(records(path, text, delimiter, comments=True), _TITLE_ROWS)
            headers += [(at, delimiter, row) for at, row in top if is_header(list(map(column_name, row)))]
    if not headers:
        if not (first := text.strip().partition("\n")[0]):
            raise ScenarioError(f"{path} is empty")
        raise NoHeaderError(f'{path} has no header row with {wanted}. It begins "{first[:80]}".')
    line, delimiter, header = min(headers, key=lambda found: (len(found[2]) < 2, found[0], -len(found[2])))
    names = [column_name(heading) for heading in header]
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise ScenarioError(f'{path}, row {line}: there are two columns "{twice[0]}". Rename one.')
    rows = []
    for at, cells in records(path, text, delimiter):
        if at <= line or cells == header:  # files that were joined repeat their header
            continue
        if any(cells[len(names) :]) or (len(cells) > len(names) and not names[-1] and any(cells[-2:])):
            hint = ' A number with a comma in it needs quotes, as "1,5".' if delimiter == "," else ""
            raise ScenarioError(f"{path}, row {at}: there are more cells than headings.{hint}")
        filled = zip(names, cells + [""] * len(names), strict=False)
        rows.append(TableRow(at, {name: cell for name, cell in filled if name}))
    if not rows:
        raise ScenarioError(f"{path} has no rows below its header")
    return Table(path, {n: spelt for n, spelt in zip(names, header, strict=True) if n}, rows, delimiter)


def records(path: Path, text: str, delimiter: str, comments: bool = False) -> Iterator[tuple[int, list[str]]]:
    """Each row that has something in it, with its first line. Markdown's rule under a header is nothing."""
    text = normalize("NFC", text).translate(_PLAIN)
    reader, line = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if not re.fullmatch(r"|:?--[-:]+", "".join(cells)) and (comments or not _COMMENT.match(cells[0])):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise ScenarioError(f"{path} is not a valid CSV file: {error}. Is a quote left open?") from None


def _possible_marks(digits: str) -> str:
    return "".join(mark for mark, pattern in _WRITTEN.items() if pattern.fullmatch(digits))
