"""Finds out which tools wrote a file of measurements, and reads their tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from emu.calibration.readers import tools
from emu.calibration.readers.headings import meanings
from emu.calibration.readers.logs import FOOTER, LogTable, tables_in
from emu.calibration.readers.measurements import Measurement, Reading
from emu.calibration.readers.nccl import has_nccl_columns, nccl, table_of_json
from emu.calibration.readers.tables import MESSAGES, TableReader
from emu.common.csvfiles import Table, parse_table
from emu.common.textfiles import read_text
from emu.errors import ScenarioError

MAX_FILE_BYTES = 64 * 2**20
_WANTED = (
    "the columns bytes and time_us, and it is not the output of nccl-tests, the OSU or Intel MPI "
    "benchmarks, Gloo or DeepSpeed, with its title"
)
# Old versions of nccl-tests print the largest error, as 2e-07, where new ones count wrong elements.
_WRONG = re.compile(r"[1-9]\d*(?:\.0+)?|[1-9][.\d]*e\+(?:0[6-9]|[1-9]\d)")

Tool = Callable[[LogTable, str, Measurement], Measurement]


def read_file(path: Path) -> Reading:
    """Rows of every collective, and messages between two ranks."""
    text, reading = read_text(path, MAX_FILE_BYTES), Reading()
    is_json = re.match(r'\s*\{\s*"', text) and '"results"' in text
    if not _read_logs(path, [table_of_json(str(path), text)] if is_json else tables_in(text), reading):
        _read_csv(path, text, reading)
    if not (reading.rows or reading.probes or reading.skipped):
        raise ScenarioError(
            f"{path} has no rows of measurements. {' '.join(reading.warnings) or 'Did the run fail?'}"
        )
    reading.warnings = list(dict.fromkeys(reading.warnings))
    return reading


def _read_logs(path: Path, tables: Iterable[LogTable], reading: Reading) -> bool:
    """Return whether any table was a known tool's."""
    of_nccl = partial(nccl, reading=reading)
    titles: dict[str, Tool] = {
        r"Collective test starting|\bnThread\b|\bPid\s+\d+\s+on\b": of_nccl,
        r"\bOSU\b.*\bTest\b": tools.osu,
        r"Benchmarking \S+\s*\n.*processes = ": tools.intel,
        r"Options:\s+processes=": tools.gloo,
        r"Performance of \S+ on \d+ devices": tools.deepspeed,
    }
    tool: Tool | None = None
    titled = banner = ""
    for found in tables:
        text = "\n".join(found.lines)
        starts = {
            match.start(): own for title, own in titles.items() for match in re.finditer(title, text, re.I)
        }
        if starts:
            tool, titled = starts[max(starts)], text
        elif has_nccl_columns(found):
            tool = of_nccl
        elif tool is tools.osu and "datatype" in text.lower():  # it repeats no title for another type
            text = f"{titled}\n{text}"
        else:
            reading.skipped += ["a table with no title"] if tool and found.rows else []
            continue
        assert tool
        if tool is tools.intel:  # its version and types stand once, above all its tables
            banner = text.rpartition("Benchmarking")[0] if "MPI_Datatype" in text or not banner else banner
            text = f"{banner}\n{text}"
        try:
            like = tool(found, text, Measurement(str(path), over_ranks="mean"))
        except tools.UnusedTest as test:
            reading.skipped.append(str(test))
        else:
            _read_log_table(path, found, text, like, reading)
    return tool is not None


def _read_log_table(path: Path, found: LogTable, text: str, like: Measurement, reading: Reading) -> None:
    table = found.table(path)
    checks = [name for name in table.headings if name.startswith(("wrong", "error", "defects"))]
    wrong = [row.line for row in table.rows if any(_WRONG.fullmatch(row.cells[name]) for name in checks)]
    wrong += [line for line, cells in found.rows if "Fail" in cells]
    if wrong or tools.last(FOOTER.pattern, text).strip("0"):
        if like.collective not in ("allreduce", MESSAGES):
            reading.skipped.append(f"a run of {like.collective} whose own check failed")
            return
        raise ScenarioError(
            f"{path}{f', line {wrong[0]}' if wrong else ''}: the benchmark's own check failed: it got wrong "
            "values. Times of a broken run say nothing: mend the cluster and measure again."
        )
    if found.broken:
        reading.warnings.append(
            f"{path} is cut off in line {min(found.broken)}: {len(found.broken)} of its rows "
            f"{'is' if len(found.broken) == 1 else 'are'} not whole, and only whole rows are used."
        )
    if "time#2" in table.headings and all(row.empty("time") for row in table.rows):  # only in place
        table = replace(
            table, rows=[replace(row, cells=row.cells | {"time": row.cells["time#2"]}) for row in table.rows]
        )
    reader = TableReader(table, like, in_log=True)
    timed = reader.column.keys() & {"time", "latency", "cputime"}
    if table.rows and not (timed or (like.collective == MESSAGES and "rate" in reader.column)):
        raise ScenarioError(f"{path}: no column of the table above line {table.rows[0].line} holds a time.")
    reader.read(reading)


def _read_csv(path: Path, text: str, reading: Reading) -> None:
    def is_header(names: list[str]) -> bool:
        known = meanings(names, in_log=False).keys()
        return "size" in known and bool(known & {"time", "latency", "rate"})

    table = parse_table(path, text, is_header, _WANTED)
    if _is_cut_off(table, text):
        reading.warnings.append(
            f"{path} seems cut off in row {table.rows.pop().line}: only whole rows are used."
        )
    if len({row.cells.get("rates_mbit") for row in table.rows}) > 1:
        raise ScenarioError(f"{path} mixes clusters: its rows differ in rates_mbit. Keep the rows of one.")
    reader = TableReader(table, Measurement(str(path)), in_log=False)
    if "algbw" in reader.column:
        reader.like = replace(reader.like, library="nccl", over_ranks="mean")
    if "time" not in reader.column and not {"collective", "latency"} <= reader.column.keys():
        _check_messages(reader, reading)
        reader.like = replace(reader.like, collective=MESSAGES)
    if unread := [
        f'"{spelt}"' for name, spelt in table.headings.items() if name not in reader.column.values()
    ]:
        more = f" and {len(unread) - 8} more" if len(unread) > 8 else ""
        reading.notes.append(f"Did not read these columns of {path}: {', '.join(unread[:8])}{more}.")
    reader.read(reading)


def _check_messages(reader: TableReader, reading: Reading) -> None:
    table, column = reader.table, reader.column
    # OSU calls a collective's time its latency too, and such rows would pass for a slow link.
    figure = column.get("latency") or column["rate"]
    many = "nodes" in column and any(table.number(row, "nodes") > 2 for row in table.rows)
    if many or figure.startswith("avg") or column.keys() & {"algorithm", "ranks_per_node", "collective"}:
        raise ScenarioError(
            f'{table.path}: "{table.headings[figure]}" is for messages between two nodes, but the rows look '
            "like all-reduces. If they are, give their times as time_us. If not, keep only "
            "the columns bytes, latency_us and bandwidth_MBps."
        )
    spelt = table.headings[column["rate"]] if "rate" in column else "MB"
    if "Mb" in spelt:
        raise ScenarioError(f'{table.path}: "{spelt}" reads as megabits. Give megabytes, as bandwidth_MBps.')
    if "MB" not in spelt or "PS" in spelt:  # in a links file, this spelling means bits
        reading.warnings.append(
            f'{table.path}: "{spelt}" is taken as megabytes a second, as osu_bw prints them. '
            "If it holds megabits, divide by 8; if not, write bandwidth_MBps."
        )


def _is_cut_off(table: Table, text: str) -> bool:
    """Whether the last row has no line end, and stops short of what all the others have."""
    if text.endswith("\n") or len(table.rows) < 3:
        return False
    column = list(table.headings)[-1]
    *others, last = (row.cells[column].replace(",", ".") for row in table.rows)
    if not last:
        return all(others)
    decimals = {len(cell.partition(".")[2]) for cell in others}
    return len(decimals) == 1 and len(others) > 5 and len(last.partition(".")[2]) < min(decimals)
