"""What nccl-tests, rccl-tests and `emu bench` say around their tables."""

from __future__ import annotations

import json
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from emu.calibration.readers.logs import FOOTER, LogTable
from emu.calibration.readers.measurements import Measurement, Reading, our_collective
from emu.calibration.readers.tools import UnusedTest, last
from emu.common.csvfiles import TableRow
from emu.errors import ScenarioError
from emu.numerics.formats import TENSOR_FORMATS, format_name
from emu.schedule.collectives import COLLECTIVES

_RANK = re.compile(
    r"Rank\s+(\d{1,7})\s+(?:Group\s+(\d{1,7})\s+)?Pid\s+\d+\s+on\s+(\S+)"
    r"\s+device\s+\d+[ \t]*(?:\[.*?\])?(.*)\n",
    re.I,
)
_HALF = ["time", "algbw", "busbw", "wrong"]


def has_nccl_columns(found: LogTable) -> bool:
    """Going by its header; or, with none, by the name of a type in its rows."""
    if found.header:
        return (
            bool(re.search("algbw|busbw", header := " ".join(found.header).lower())) and "desc" not in header
        )
    return any("".join(cells[2:3])[:1].isalpha() for _, cells in found.rows)


def nccl(found: LogTable, text: str, like: Measurement, reading: Reading) -> Measurement:
    source, guessed = like.source, not found.header
    found.header = found.header or _header_of(found.rows[0][1] if found.rows else [])
    hosts, devices = _ranks(source, text)
    rows = replace(found, broken=[]).table(Path(source)).rows
    largest = max(rows, key=lambda row: _figure(row, "algbw"), default=None)
    name = last(r"Collective test starting:\s*(\w+)", text) or _unnamed(largest, len(hosts))
    if (collective := our_collective(name)) is None:
        raise UnusedTest(name)
    if (
        guessed
        and largest
        and _figure(largest, "size") > 3e3 * _figure(largest, "time") * _figure(largest, "algbw") > 0
    ):
        raise ScenarioError(
            f"{source}, line {largest.line}: its time is too short for its algbw. Was it cputime, from -C 1? "
            "Keep the table's header, or measure again."
        )
    if largest and "type" not in largest.cells and "Collective test" not in text:
        reading.notes.append(f"Nothing in {source} shows its collective, so it is taken for an all-reduce.")
    reading.devices |= dict.fromkeys(devices, source)
    if hosts and not FOOTER.search(text):
        reading.warnings.append(f"{source} is cut off before the end of a table: only whole rows are used.")
    is_amd = any(re.search("AMD|Instinct|Radeon", device) for device in devices) or "RCCL version" in text
    library = "rccl" if is_amd else "nccl"
    like = replace(like, collective=collective, library=library, algorithm=_forced(text, collective))
    if algorithm := last(r"smp-emu emulated cluster: algorithm\s+([\w.:/-]*\w)", text):
        like = replace(like, library=None, algorithm=algorithm, over_ranks="slowest")
        reading.notes.append(f"{source} does not show parameters of {algorithm}: the fit takes the defaults.")
    if wire := last(r"Messages travel as (.+)\.\s*$", text):
        reading.warnings.append(
            f"{source} ran with messages as {wire}, and the fit sends the tensor's own type. "
            "If that is wider, the fitted bandwidth is too high: measure without allreduce.wire."
        )
    ranks, sizes = len(hosts), Counter(hosts.values())
    if not ranks or max(hosts) != ranks - 1 or not _agrees(largest, collective, ranks):
        # The list of ranks is missing or was shortened, but one number may fit the two bandwidths.
        fitting = [ranks for ranks in range(1, 130) if _agrees(largest, collective, ranks)]
        return replace(like, ranks=fitting[0] if len(fitting) == 1 and fitting[0] < 129 else None)
    if len(set(sizes.values())) > 1:
        raise ScenarioError(
            f"{source}: its nodes have from {min(sizes.values())} to {max(sizes.values())} ranks. "
            "A cluster whose node count can change needs equal nodes: measure with the same number on each."
        )
    return replace(like, nodes=len(sizes), ranks_per_node=ranks // len(sizes))


def table_of_json(source: str, text: str) -> LogTable:
    """What `-J` writes, as the log would have it. Of the environment, only NCCL_ALGO is looked at."""
    try:
        run = json.loads(text)
        program = next(iter(re.findall(r"\w+_perf", " ".join(run.get("args", [])))), "")
        lines = ["nThread", f"Collective test starting: {program}."]
        lines += [
            f"NCCL_ALGO set by environment to {e[10:]}" for e in run.get("env", []) if e[:10] == "NCCL_ALGO="
        ]
        lines += [
            f"Rank {int(d['rank'])} Group {int(d.get('group', 0))} Pid 0 on {d['hostname']} "
            f"device 0 {d.get('device_info', '')}"
            for d in run.get("config", {}).get("devices", [])
        ]
        lines.append(f"Out of bounds values : {run.get('out_of_bounds', {}).get('count', 0)}")
        rows, clock = [], "time"
        for number, result in enumerate(run["results"], 1):
            halves = [result[key] for key in ("out_of_place", "in_place") if result.get(key)]
            clock = "time" if "time" in halves[0] else "cpu_time"
            cells = [result[key] for key in ("size", "count", "type", "redop", "root")]
            for half in halves[0], halves[-1]:
                wrong = half.get("nwrong")
                cells += [half[clock], half["alg_bw"], half["bus_bw"], "N/A" if wrong is None else wrong]
            rows.append((number, [str(cell).strip() or "none" for cell in cells]))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ScenarioError(f"{source} is not the whole JSON output of nccl-tests: {error!r}") from None
    figures = [clock.replace("_", ""), *_HALF[1:]]
    return LogTable(lines, ["size", "count", "type", "redop", "root", *figures * 2], rows)


def _header_of(cells: list[str]) -> list[str]:
    """For rows whose header was stripped. Old versions have no root column."""
    figures = [cell for cell in cells[3:] if re.fullmatch(r"[-+.\de]+|N/A", cell)]
    has_root = len(figures) % 4 == 1 or figures[:1] == ["-1"]
    return ["size", "count", "type", "redop", *["root"] * has_root, *_HALF * 2]


def _ranks(source: str, text: str) -> tuple[dict[int, str], list[str]]:
    """Each rank's host, and the models of their GPUs."""
    hosts: dict[int, str] = {}
    listed = _RANK.findall(text + "\n")
    for rank, group, host, _ in listed:
        hosts = hosts if int(rank) or 0 not in hosts else {}  # an earlier run died before its table
        hosts[int(rank)] = host
        if int(group or 0):
            raise ScenarioError(
                f"{source}: the ranks were split into groups that ran side by side. Measure with one group."
            )
    return hosts, sorted({" ".join(device.split()) for *_, device in listed if "NCCL" not in device} - {""})


def _forced(text: str, collective: str) -> str | None:
    """NCCL_ALGO has entries such as `allreduce:ring`. A list of algorithms leaves the choice to NCCL."""
    entries = last(r"NCCL_ALGO set by environment to (\S+(?:; +\S+)*)", text).rstrip(".").lower().split(";")
    chosen = ""
    for name, _, algorithms in (entry.strip().rpartition(":") for entry in entries):
        if algorithms and (not name or our_collective(name) == collective):
            chosen = algorithms
    return chosen if chosen.isalpha() else None


def _unnamed(row: TableRow | None, ranks: int) -> str:
    """Old versions do not name the collective, but each fills the columns in its own way."""
    if row is None:
        return "allreduce"
    cells, algbw = row.cells, _figure(row, "algbw")
    try:
        item = TENSOR_FORMATS[format_name(cells.get("type", ""))].itemsize
    except ScenarioError:
        item = 0
    size, count = (_figure(row, name) for name in ("size", "count"))
    in_blocks = bool(item and count) and size != item * count
    checks = [cell for name, cell in cells.items() if name.startswith(("wrong", "error"))]
    no_in_place = checks[1:] == ["N/A"] != checks[:1]
    reduces = cells.get("redop", "none" if "type" in cells else "sum").lower() != "none"
    if cells.get("root", "-1") != "-1":
        return "a gather or a scatter" if in_blocks else "reduce" if reduces else "broadcast"
    if no_in_place:
        return "alltoall" if in_blocks else "sendrecv_perf"
    if not reduces:
        return "a collective that reduces nothing" if "N/A" in checks or not checks else "allgather"
    if in_blocks:
        return "reduce_scatter"
    return (
        "sendrecv_perf"
        if ranks > 2 and algbw > 0.1 and 0 < _figure(row, "busbw") < 1.15 * algbw
        else "allreduce"
    )


def _agrees(row: TableRow | None, collective: str, ranks: int) -> bool:
    """busbw is algbw times a factor that the ranks set, and each is rounded to 0.01."""
    if row is None or not (busbw := _figure(row, "busbw")):
        return True
    factor = COLLECTIVES[collective].bus_factor(ranks)
    return abs(busbw - _figure(row, "algbw") * factor) <= 0.016 + 1e-3 * busbw


def _figure(row: TableRow, column: str) -> float:
    """Zero where there is none. In Markdown, a heading may have its unit behind it."""
    text = next((cell for name, cell in row.cells.items() if name.startswith(column)), "")
    return float(text) if re.fullmatch(r"\d+\.?\d*(e[-+]\d\d)?", text, re.A) else 0.0
