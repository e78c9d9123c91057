"""Reads the output of nccl-tests, in the columns of any version, and that of `emu bench`."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from emu.calibration.measurements import Measurement, Reading, is_plausible
from emu.errors import ScenarioError
from emu.numerics.formats import TENSOR_FORMATS, format_name

_START = re.compile(r"#\s*(?:Collective test starting:\s*(\w+)|nThread\b)")
_EMULATED = re.compile(r"#\s*smp-emu emulated cluster: algorithm\s+([\w.:/-]*\w)")
_WIRE = re.compile(r"#\s*Messages travel as (.+)\.$")
_RANK = re.compile(
    r"#\s*Rank\s+(\d{1,7})\s+(?:Group\s+(\d{1,7})\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+\d+\s*(?:\[.*?\])?(.*)"
)
_HEADING = re.compile(r"#\s*size\s+count\s+type\b")
_FOOTER = re.compile(r"#\s*Out of bounds values\s*:\s*(\d+)")
_FORCED = re.compile(r"NCCL_ALGO set by environment to (\S+)")
_CHATTER = re.compile(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN)")
_ROW = re.compile(r"\d{1,18}\s+\d{1,18}\s+[a-z]", re.A)
_FIGURE = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?|N/A|-?nan|-?inf", re.A)
_COUNT = re.compile(r"[1-9]\d*|[1-9][.\d]*e\+(?:0[6-9]|[1-9]\d)")
_FIGURES = 8  # time, algbw, busbw and errors; out of place, then in place


class _Row(NamedTuple):
    line: int
    size: int
    elements: int
    dtype: str
    op: str
    root: str
    figures: list[str]

    def figure(self, position: int) -> float:
        return float(self.figures[position].replace("N/A", "nan"))


@dataclass
class _Test:
    """One run of one benchmark."""

    name: str | None = None
    algorithm: str | None = None
    emulated: bool = False
    wire: str | None = None  # where `emu bench` was given one
    hosts: dict[int, str] = field(default_factory=dict)  # by rank
    devices: set[str] = field(default_factory=set)
    split: bool = False
    has_root: bool | None = None  # as its heading says
    rows: list[_Row] = field(default_factory=list)
    broken: list[int] = field(default_factory=list)
    out_of_bounds: str | None = None


def recognises(lines: list[str]) -> bool:
    marks = (_START, _HEADING, _RANK)
    return any(
        any(mark.match(line) for mark in marks) or (_ROW.match(line) and _row(0, line, None))
        for line in lines
    )


def read(source: str, lines: list[str]) -> Reading:
    reading = Reading()
    for test in _tests(lines):
        collective = _collective(test)
        if collective != "all_reduce_perf":
            reading.skipped.append(collective)
            continue
        _refuse_failures(source, test)
        reading.rows += _measurements(source, test)
        reading.devices |= dict.fromkeys(sorted(test.devices), source)
        if test.emulated:
            reading.notes.append(
                f"{source} does not show parameters of {test.algorithm}: the fit takes the defaults."
            )
        if test.wire:
            reading.warnings.append(
                f"{source} ran with messages as {test.wire}, and the fit sends the tensor's own type. "
                "If that is wider, the fitted bandwidth is too high: measure without allreduce.wire."
            )
        if test.out_of_bounds is None:
            whole = f"only its {len(test.rows)} whole rows are used" if test.rows else "it has no whole row"
            reading.warnings.append(f"{source} is cut off before the end of its table: {whole}.")
        elif test.broken:
            reading.warnings.append(
                f"{source}: rows that are not whole are left out ({len(test.broken)}, "
                f"from line {test.broken[0]})."
            )
    reading.warnings = list(dict.fromkeys(reading.warnings))
    return reading


def _tests(lines: list[str]) -> Iterator[_Test]:
    test, begun = _Test(), ""  # `begun`: a row that a debug line cut in two
    for number, line in enumerate(lines, 1):
        start, emulated, rank = _START.match(line), _EMULATED.match(line), _RANK.match(line)
        forced, heading = _FORCED.search(line), _HEADING.match(line)
        if (start or emulated or rank or heading or (forced and test.out_of_bounds)) and (
            test.rows or test.out_of_bounds or (start and test.hosts)
        ):
            yield test
            test, begun = _Test(), ""
        if start:
            test.name = start[1] or test.name
        elif emulated:
            test.algorithm, test.emulated = emulated[1], True
        elif rank:
            test.hosts[int(rank[1])] = rank[3]
            test.split |= int(rank[2] or 0) > 0
            if "NCCL" not in rank[4] and rank[4].strip() and number < len(lines):
                test.devices.add(rank[4].strip())
        elif wire := _WIRE.match(line):
            test.wire = wire[1]
        elif heading:
            test.has_root = "root" in line
        elif footer := _FOOTER.match(line):
            test.out_of_bounds = footer[1]
        elif number == len(lines) and re.search(r"e-\d\d .* \d$", line):
            test.broken.append(number)  # cut in an old version's error column: 2e-07 would read as 2 wrong
        else:
            if forced and forced[1].isalpha():  # a list of algorithms still leaves the choice to NCCL
                test.algorithm = forced[1].lower()
            begun = _take_row(test, number, line, begun)
            # Where the comments were stripped, only the sizes show that another collective begins.
            bare = not (test.name or test.hosts) and test.has_root is None
            if bare and len(test.rows) > 1 and test.rows[-1].size < test.rows[-2].size:
                following = _Test(algorithm=test.algorithm, rows=[test.rows.pop()])
                yield test
                test = following
    if test.rows or test.hosts or test.name:
        yield test


def _take_row(test: _Test, number: int, line: str, begun: str) -> str:
    """Add the line's row to the test. Return the part of a row that still waits for its end."""
    chatter = _CHATTER.search(line)
    if chatter:
        line = _without_host(line[: chatter.start()], test)
    if not _ROW.match(line):
        if not (begun and _FIGURE.match(line)):
            return begun
        line = f"{begun} {line}"
    elif begun:
        test.broken.append(number - 1)
    row = _row(number, line, test.has_root)
    if row:
        test.rows.append(row)
    elif chatter:
        return line
    else:
        test.broken.append(number)
    return ""


def _without_host(text: str, test: _Test) -> str:
    """NCCL's debug lines begin with the host's name, and may follow a part of a row with no space."""
    if not text[:1].isdigit() and not text.startswith("-"):
        return ""
    known = [host for host in set(test.hosts.values()) if text.endswith(host)]
    if known:
        return text.removesuffix(max(known, key=len))
    return re.sub(r"(?<![A-Za-z_])[A-Za-z][\w.-]*$", "", text)


def _row(number: int, line: str, has_root: bool | None) -> _Row | None:
    size, elements, dtype, *rest = line.split()
    op = rest.pop(0) if rest and rest[0].isalpha() else "none"
    figures = []
    while rest and _FIGURE.fullmatch(rest[0]):  # newer versions can add a time stamp
        figures.append(rest.pop(0))
    if has_root is None:
        has_root = len(figures) > _FIGURES or figures[:1] == ["-1"]
    if len(figures) < _FIGURES + has_root:
        return None
    root = figures.pop(0) if has_root else "-1"
    return _Row(number, int(size), int(elements), dtype, op, root, figures[:_FIGURES])


def _collective(test: _Test) -> str:
    """Old versions do not name it, but each collective fills the columns in its own way."""
    if test.name or not test.rows:
        return (test.name or "all_reduce_perf").removesuffix("_mpi")
    largest = max(test.rows, key=lambda row: row.size)
    if largest.root != "-1":
        return "a collective with a root (reduce or broadcast)"
    if largest.op == "none":
        return "a collective that reduces nothing (such as all-gather)"
    item = _item_bytes(largest.dtype)
    if item and largest.size != item * largest.elements:
        return "reduce_scatter_perf"
    if largest.figures[3] != "N/A" and largest.figures[7] == "N/A":
        return "sendrecv_perf"
    algbw, busbw = largest.figure(1), largest.figure(2)
    if len(test.hosts) > 2 and algbw > 0.1 and busbw < 1.15 * algbw:
        return "sendrecv_perf"
    return "all_reduce_perf"


def _item_bytes(dtype: str) -> int | None:
    try:
        return TENSOR_FORMATS[format_name(dtype)].itemsize
    except ScenarioError:
        return None


def _refuse_failures(source: str, test: _Test) -> None:
    # Old versions print the largest error, as 2e-07, where new ones count wrong elements.
    wrong = [row for row in test.rows if any(_COUNT.fullmatch(text) for text in row.figures[3::4])]
    if wrong or (test.out_of_bounds or "").strip("0"):
        where = f", line {wrong[0].line}" if wrong else ""
        raise ScenarioError(
            f"{source}{where}: the benchmark's own check failed: the all-reduce gave wrong values. "
            "Times of a broken run say nothing: mend the cluster and measure again."
        )
    if test.split:
        raise ScenarioError(
            f"{source}: the ranks were split into groups that ran side by side. Measure with one group."
        )


def _measurements(source: str, test: _Test) -> Iterator[Measurement]:
    if not test.rows:
        return
    nodes, ranks_per_node = _layout(source, test)
    for row in test.rows:
        if not row.size:  # sizes below one element are printed as 0
            continue
        seconds = row.figure(0) * 1e-6
        if not is_plausible(row.size, seconds):
            raise ScenarioError(
                f"{source}, line {row.line}: {row.size} bytes in {row.figures[0]} us cannot be meant. "
                "Remove the row."
            )
        try:
            dtype = format_name(row.dtype)
        except ScenarioError as error:
            raise ScenarioError(f"{source}, line {row.line}: {error}") from None
        yield Measurement(
            source,
            row.size,
            seconds,
            dtype,
            row.op,
            nodes,
            ranks_per_node,
            test.algorithm,
            library=None if test.emulated else "nccl",
            ranks=None if nodes else _ranks_by_bandwidth(test),
        )


def _layout(source: str, test: _Test) -> tuple[int | None, int | None]:
    """Nodes and ranks per node, unless the list of ranks is missing or was shortened."""
    ranks = len(test.hosts)
    if not ranks or max(test.hosts) != ranks - 1 or not _agrees(test, ranks):
        return None, None
    sizes = Counter(test.hosts.values())
    if len(set(sizes.values())) > 1:
        raise ScenarioError(
            f"{source}: its nodes have from {min(sizes.values())} to {max(sizes.values())} ranks. "
            "A cluster whose node count can change needs equal nodes: measure with the same number on each."
        )
    return len(sizes), ranks // len(sizes)


def _agrees(test: _Test, ranks: int) -> bool:
    """busbw is algbw times 2(P-1)/P, and each is rounded to 0.01."""
    row = max(test.rows, key=lambda row: row.figure(1))
    return not abs(row.figure(2) - row.figure(1) * 2 * (ranks - 1) / ranks) > 0.016 + 1e-3 * row.figure(2)


def _ranks_by_bandwidth(test: _Test) -> int | None:
    """The number of ranks, where only one fits the two bandwidth columns."""
    fitting = [ranks for ranks in range(1, 130) if _agrees(test, ranks)]
    return fitting[0] if len(fitting) == 1 and fitting[0] < 129 else None
