"""Chooses the columns of a result's table. A column that no row fills is left out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from emu.common.units import show_size, show_time
from emu.reports.cells import ABSENT, Column, percent, show, three_digits
from emu.reports.settings import SweptSettings
from emu.reports.winners import Contest, show_lead
from emu.results import Record, Runs
from emu.results.parts import BusiestLink


def table(runs: Runs) -> list[Column]:
    settings = SweptSettings.of(runs)
    numbers = [Column("#", [str(row) for row in range(1, len(runs) + 1)], True)] if len(runs) > 1 else []
    varied = [setting.column for setting in settings.varied]
    if any(settings.label.cells):
        varied.insert(bool(settings.named("collective")), settings.label.column)
    return [*numbers, *varied, *outcomes(runs)]


def outcomes(runs: Runs) -> Iterator[Column]:
    def column(
        title: str, read: str | Callable[[Record], Any], shown: Any, numeric: bool = True
    ) -> list[Column]:
        values = [run.get(read) if isinstance(read, str) else read(run) for run in runs]
        if all(value is None for value in values):
            return []
        return [Column(title, [ABSENT if value is None else shown(value) for value in values], numeric)]

    if runs.command == "diagnose":
        yield from column("measured", "measured_s", show_time)
        yield from column("expected", "time_s", show_time)
        yield from column("likely time", "range_s", _span)
        yield from column("measured over expected", _over_expected, "{:.2f}".format)
        yield from column("falls short", lambda run: run.status == "unmet", _yes, False)
        return
    checking, tuning = runs.command == "check", runs.command == "tune"
    if tuning:
        yield from column("winner", Contest.of, lambda contest: contest.winner, False)
    else:
        yield from column("picked", lambda run: (run.get("parameters") or {}).get("chosen"), show, False)
    wall = any(run.clock == "wall" for run in runs) and any(run.get("predicted_s") for run in runs)
    yield from column("measured time" if wall else "time", "time_s", show_time)
    if wall:
        yield from column("predicted time", "predicted_s", show_time)
    yield from column("runner-up", _with_runner_up, lambda contest: contest.runner_up, False)
    yield from column("runner-up is slower by", _with_runner_up, _margin)
    yield from column("likely time", lambda run: None if _likely_step(run) else run.range_s, _span)
    yield from column("extrapolated", "extrapolated", _yes, False)
    if any(run.get("step_time_s") != run.time_s for run in runs):
        yield from column("time per step", "step_time_s", show_time)
        yield from column("likely time per step", _likely_step, _span)
    for part in ("compute", "communication", "waiting", "idle"):
        yield from column(part, f"{part}_s", _part_of_a_time)
    yield from column("accuracy", "accuracy", "{:.1%}".format)
    yield from column("loss", "loss", three_digits)
    yield from column("on target after", "time_to_target_s", show_time)
    yield from column("peak memory", "memory_bytes", show_size)
    yield from column("peak memory", "peak_memory_bytes", show_size)
    yield from column("calls", "calls", str)
    if any(run.get("restarts") for run in runs):
        yield from column("restarts", "restarts", str)
    yield from column("bus bandwidth", _bus_bandwidth, lambda rate: f"{three_digits(rate)} GB/s")
    if checking:
        yield from column("operations", "operations", "{:,}".format)
        yield from column("network messages", "network_messages", "{:,}".format)
    if (
        checking
        or any(run.get("calls") is not None for run in runs)
        or len({run.get("wire") for run in runs} - {None}) > 1
    ):
        yield from column("network traffic", "network_bytes", show_size)
    if not tuning:
        yield from column(
            "lower bound", lambda run: (run.time_s and run.get("lower_bound_s")) or None, show_time
        )
        yield from column("busiest link", "busiest_link", _link, False)
    estimated = " (estimate)" if any(run.get("errors_sampled") for run in runs) else ""
    yield from column(f"relative error{estimated}", "relative_error", lambda e: f"{e:.1e}" if e else "0")
    yield from column("proved" if checking else "correct", "correct", lambda ok: "yes" if ok else "NO", False)
    for flag, title in (("host_bound", "host fell behind"), ("diverged", "diverged")):
        if any(run.get(flag) for run in runs):
            yield from column(title, flag, _yes, False)
    if any(run.status != "ok" for run in runs):
        yield from column("status", "status", show, False)


def profile(run: Record, most: int) -> list[Column]:
    """The lines of a user's program that cost most. Times are means over the ranks."""
    sites = (run.get("profile") or [])[:most]
    table = [
        Column("line", [show(site["site"] or None) for site in sites]),
        Column("call", [show(site["call"]) if site["calls"] else "(the program's end)" for site in sites]),
        Column("calls by all ranks", [f"{site['calls']:,}" for site in sites], True),
    ]
    parts = {
        "compute_s": "compute before it",
        "waiting_s": "waiting for others",
        "communication_s": "communication",
    }
    table += [
        Column(title, [_part_of_a_time(site[key]) for site in sites], True) for key, title in parts.items()
    ]
    return table if any(site["calls"] for site in sites) else []


def _span(ends: list[float]) -> str:
    return " to ".join(map(show_time, ends))


def _likely_step(run: Record) -> list[float] | None:
    step = run.get("step_time_s")
    if not (step and run.range_s and run.time_s) or step == run.time_s:
        return None
    return [end * step / run.time_s for end in run.range_s]


def _over_expected(run: Record) -> float | None:
    return run.get("measured_s") / run.time_s if run.time_s and run.get("measured_s") else None


def _part_of_a_time(seconds: float) -> str:
    return show_time(abs(round(seconds, 12)))  # it is a difference, so rounding leaves dust


def _bus_bandwidth(run: Record) -> float | None:
    return run.get("busbw_GBps") if run.get("dtype") else None  # a barrier moves no vector


def _yes(value: bool) -> str:
    return "yes" if value else "no"


def _link(link: BusiestLink) -> str:
    return f"{show(link['name'])}, {percent(link['utilisation'])} busy"


def _with_runner_up(run: Record) -> Contest | None:
    contest = Contest.of(run)
    return contest if contest and contest.runner_up else None


def _margin(contest: Contest) -> str:
    return ABSENT if contest.lead is None else show_lead(contest.lead) + " (a tie)" * contest.tie
