"""The one reader of tables of measurements. It goes by what the headings mean."""

from __future__ import annotations

import re
from dataclasses import replace

from emu.calibration.readers.headings import meanings
from emu.calibration.readers.measurements import (
    BETWEEN_NODES,
    MAX_BYTES,
    Measurement,
    Probe,
    Reading,
    is_plausible,
    our_collective,
    our_library,
)
from emu.common.csvfiles import Table, TableRow, column_name
from emu.common.units import parse_size, parse_time
from emu.errors import ScenarioError
from emu.numerics.formats import format_name
from emu.scenario.cluster import MAX_RANKS
from emu.software.libraries import ON_GPUS

MESSAGES = "messages"  # in place of a collective: a table of messages between two ranks
_LAYOUT = ("nodes", "ranks_per_node", "ranks")
_BY_WIDTH = {1: "int8", 2: "float16", 4: "float32", 8: "float64"}
_WIDTHS = {"float32": 4, "uint64": 8}  # of the types of the tools that count only elements


class TableReader:
    """`like` holds what the text around the table says. A column overrides it."""

    def __init__(self, table: Table, like: Measurement, in_log: bool) -> None:
        self.table, self.like = table, like
        found = meanings(table.headings, in_log)
        self.column = {meaning: name for meaning, (name, _) in found.items()}
        self.unit = {meaning: unit for meaning, (_, unit) in found.items()}
        if "algbw" in found and not self.unit.get("time"):
            self.unit["time"] = "us"  # nccl-tests gives its units on another line

    def read(self, reading: Reading) -> None:
        if "cputime" in self.column and "time" not in self.column:
            raise ScenarioError(
                f"{self.table.path}: its cputime column is the time that the CPU took to launch each call, "
                "not the time of the call. Measure again without -C 1."
            )
        for row in self.table.rows:
            spelt = self._text(row, "collective")
            collective = our_collective(spelt) if spelt else self.like.collective
            if collective == MESSAGES:
                reading.probes += self._probe(row)
            elif collective is None:
                reading.skipped.append(spelt)
            else:
                try:
                    reading.rows += self._measurement(row, collective)
                except ScenarioError as error:
                    if collective == "allreduce":
                        raise
                    # Most fits use the all-reduces alone, and must not fail on a row that they would skip.
                    reading.skipped.append(f"a row of {collective} that cannot be read ({error})")

    def _measurement(self, row: TableRow, collective: str) -> list[Measurement]:
        like = self.like
        size, dtype = (0, like.dtype) if collective == "barrier" else self._size(row)
        if not size and collective != "barrier":  # benchmarks begin with an empty call, or round down to one
            return []
        nodes, each, ranks = (self._count(row, key) or getattr(like, key) for key in _LAYOUT)
        if ranks and (nodes or each):
            nodes = nodes or ranks // (each or 1)
            each = each or ranks // nodes
            if nodes * each != ranks:
                raise self._error(row, "ranks", "must be the ranks of all nodes: nodes times ranks_per_node")
        algorithm = self._text(row, "algorithm")
        if self.column.get("algorithm") == "algorithm" and not algorithm:
            raise self._error(row, "algorithm", 'the cell is empty. Write "auto" where the library chose.')
        algorithm = "" if algorithm.upper() == "N/A" else re.sub("[ -]", "_", algorithm.lower())
        library = our_library(self._word(row, "library")) or like.library
        over_ranks = self._choice(row, "over_ranks", ("mean", "slowest"), like.over_ranks)
        measured = replace(
            like,
            size=size,
            seconds=self._seconds(row, "time" if "time" in self.column else "latency", size),
            collective=collective,
            dtype=dtype,
            op=self._word(row, "op") or like.op,
            nodes=nodes,
            ranks_per_node=each,
            ranks=ranks,
            algorithm=algorithm or like.algorithm,
            library=library,
            buffer=self._choice(row, "buffer", ("host", "gpu"), "gpu" if library in ON_GPUS else like.buffer),
            over_ranks="mean" if over_ranks == "mean" else "slowest",
        )
        return [measured.among(ranks) if ranks else measured]

    def _probe(self, row: TableRow) -> list[Probe]:
        size, _ = self._size(row)
        given = {key for key, name in self.column.items() if not row.empty(name)}
        seconds = next((self._seconds(row, key, size) for key in ("latency", "time") if key in given), None)
        # On a slow link, the rate of the smallest messages is rounded to 0.00.
        rate = self.table.number(row, self.column["rate"]) * 1e6 if "rate" in given and size else None
        if rate and not any(is_plausible(size, pairs * size / rate) for pairs in (1, 1000)):
            raise self._unlikely(row, "rate")
        buffer = self._choice(row, "buffer", ("host", "gpu"), self.like.buffer)
        pairs, scope = self._count(row, "pairs") or 1, self._word(row, "scope") or BETWEEN_NODES
        probe = Probe(self.like.source, size, seconds, rate or None, pairs, buffer, scope)
        return [probe] if seconds or rate else []

    def _size(self, row: TableRow) -> tuple[int, str]:
        """The bytes, and the type of their elements."""
        try:
            dtype = format_name(self._text(row, "dtype") or self.like.dtype)
        except ScenarioError as error:
            raise self._error(row, "dtype", str(error)) from None
        if shape := re.fullmatch(r"(\d{1,13})x([1248])", self._text(row, "shape"), re.A):
            return int(shape[1]) * int(shape[2]), _BY_WIDTH[int(shape[2])]  # the size beside it is rounded
        key = next((key for key in ("shape", "size", "elements") if key in self.column), None)
        if key is None or key == "shape":
            raise self._error(row, key, "its size cannot be read")
        number, unit = self.table.quantity(row, self.column[key])
        try:
            size = parse_size(f"{number:.17g} {unit or self.unit[key]}") if number else 0
        except ScenarioError as error:
            raise self._error(row, key, str(error)) from None
        size *= _WIDTHS.get(dtype, 4) if key == "elements" else 1
        if size > MAX_BYTES:
            raise self._unlikely(row, key)
        return size, dtype

    def _seconds(self, row: TableRow, key: str, size: int) -> float:
        number, unit = self.table.quantity(row, self.column[key])
        try:
            seconds = parse_time(f"{number!r} {unit or self.unit[key]}".strip())
        except ScenarioError as error:
            raise self._error(row, key, str(error)) from None
        if not is_plausible(size, seconds):
            raise self._unlikely(row, key)
        return seconds

    def _count(self, row: TableRow, key: str) -> int | None:
        if key not in self.column:
            return None
        number = self.table.number(row, self.column[key])
        if not (number.is_integer() and 1 <= number <= MAX_RANKS):
            raise self._error(
                row, key, f'must be a whole number from 1 to {MAX_RANKS:,}, not "{self._text(row, key)}"'
            )
        return int(number)

    def _choice(self, row: TableRow, key: str, choices: tuple[str, ...], default: str) -> str:
        if (word := self._word(row, key) or default) not in choices:
            raise self._error(row, key, f'must be {" or ".join(choices)}, not "{self._text(row, key)}"')
        return word

    def _text(self, row: TableRow, key: str) -> str:
        return row.cells[self.column[key]] if key in self.column else ""

    def _word(self, row: TableRow, key: str) -> str:
        return column_name(self._text(row, key))

    def _unlikely(self, row: TableRow, key: str) -> ScenarioError:
        return self._error(row, key, f'"{self._text(row, key)}" cannot be meant. Mend or remove the row.')

    def _error(self, row: TableRow, key: str | None, message: str) -> ScenarioError:
        return self.table.error(row, self.column.get(key or ""), message)
