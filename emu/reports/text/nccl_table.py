"""The output of nccl-tests' programs, such as `all_reduce_perf`, for scripts that parse it."""

from __future__ import annotations

from statistics import fmean

from emu.reports.cells import printable
from emu.results import Result
from emu.schedule.collectives import COLLECTIVES, Collective
from emu.schedule.layout import Layout

TYPE_NAMES = {
    **{name: name for name in ("int8", "uint8", "int32", "uint32", "int64", "uint64")},
    **{"float16": "half", "float32": "float", "float64": "double", "bfloat16": "bfloat16"},
    **{"float8_e4m3": "f8e4m3", "float8_e5m2": "f8e5m2"},
}
_WIDTHS = (12, 13, 9, 7, 7, *(8, 7, 7, 7) * 2)


def program(collective: str) -> str:
    return {"allreduce": "all_reduce", "all_to_all": "alltoall"}.get(collective, collective) + "_perf"


def elements(collective: Collective, size: int, item_bytes: int, ranks: int) -> int:
    """In the whole vector of about this size. nccl-tests cuts each block to a multiple of 16 bytes."""
    if collective.has_blocks:
        size = size // ranks // 16 * 16 * ranks
    return size // item_bytes


def comment(text: str) -> str:
    return "\n".join(f"# {printable(line)}".rstrip() for line in text.split("\n"))


def header(
    collective: str, algorithm: str, cluster: str, flags: str, layout: Layout, notes: list[str]
) -> str:
    lines = [
        f"smp-emu emulated cluster: algorithm {algorithm} on {cluster}",
        f"Collective test starting: {program(collective)}",
        f"nThread 1 nGpus 1 {flags} graph: 0",
        "",
        "Using devices",
        *(
            f" Rank {rank:2} Group  0 Pid      0 on node{node} device {rank - layout.ranks_of(node).start:2} "
            "[emulated] smp-emu"
            for rank, node in enumerate(layout.node_of.tolist())
        ),
        "",
        *notes,
        "",
        f"{'out-of-place':>73}{'in-place':>31}",
    ]
    titles = ("size", "count", "type", "redop", "root", *("time", "algbw", "busbw", "#wrong") * 2)
    units = ("(B)", "(elements)", "", "", "", *("(us)", "(GB/s)", "(GB/s)", "") * 2)
    return "\n".join([*map(comment, lines), *(f"#{_line(cells)[1:]}" for cells in (titles, units))])


def bandwidths(run: Result) -> tuple[float, float, float]:
    """The mean time, which is what nccl-tests prints, and the two bandwidths that follow from it."""
    assert run.times_s and run.ranks and run.size_bytes is not None
    seconds = fmean(run.times_s)
    algbw = run.size_bytes / seconds / 1e9 if seconds else 0.0
    return seconds, algbw, algbw * COLLECTIVES[run.collective].bus_factor(run.ranks)


def row(run: Result, checking: bool) -> str:
    seconds, algbw, busbw = bandwidths(run)
    micro = seconds * 1e6
    wrong = "1" if run.correct is False else "0" if run.correct and checking else "N/A"
    figures = (
        f"{micro:.{2 if micro < 1e4 else 1 if micro < 1e5 else 0}f}",
        f"{algbw:.2f}",
        f"{busbw:.2f}",
        wrong,
    )
    name = TYPE_NAMES.get(run.dtype or "", run.dtype)
    assert run.count is not None and run.ranks
    count = run.count // run.ranks if COLLECTIVES[run.collective].has_blocks else run.count  # of one block
    return _line(
        (run.size_bytes, count, name, run.op or "none", -1 if run.root is None else run.root, *figures * 2)
    )


def footer(runs: list[Result], checking: bool) -> str:
    """A table with a row missing has no footer: scripts take it for the sign of a whole run."""
    wrong = sum(run.correct is False for run in runs)
    unchecked = sum(run.correct is None or not checking for run in runs)
    verdict = "FAILED" if wrong else "UNCHECKED" if unchecked == len(runs) else "OK"
    lines = [f"{unchecked} of {len(runs)} rows were not checked."] if 0 < unchecked < len(runs) else []
    lines += [
        f"Out of bounds values : {wrong} {verdict}",
        f"Avg bus bandwidth    : {fmean(bandwidths(run)[2] for run in runs):g}",
        "",
        f"Collective test concluded: {program(runs[0].collective)}",
        "",
    ]
    return "\n".join(map(comment, lines))


def _line(cells: tuple[object, ...]) -> str:
    return " ".join(f"{cell:>{width}}" for cell, width in zip(cells, _WIDTHS, strict=True)).rstrip()
