"""Takes a scenario through all its points."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from emu.common.progress import doing, showing_progress, status
from emu.common.textfiles import check_outputs
from emu.errors import CapacityError, ScenarioError
from emu.results import Record, Runs
from emu.scenario.model import Scenario, blame
from emu.sweeps.points import Prepared, Task, Worker

_WORTH_SPREADING = 4.0  # seconds of work left, below which starting more processes would cost more


class Spread(NamedTuple):
    """Where points run, and where finished ones are kept."""

    workers: int | None = None  # None: as many as there are cores, if the sweep turns out to be long
    dask: str | None = None
    resume: str | Path | None = None


def guard_files(scenario: Scenario, task: Task, spread: Spread, outputs: Iterable[Path]) -> list[Path]:
    """Refuse outputs that would replace a file that the sweep reads or resumes from, and list those files."""
    inputs = [*scenario.files, *task.files]
    journals = [Path(spread.resume)] if spread.resume else []
    check_outputs([*journals, *outputs], inputs)
    return [path.absolute() for path in inputs + journals]


def sweep(scenario: Scenario, task: Task, results: Runs, spread: Spread) -> str:
    """Fill in `results`, even if interrupted, and return a heading that describes the cluster."""
    done: dict[int, Record] = {}
    if task.script and (spread.resume or spread.dask):
        raise ScenarioError(
            "--resume and --dask are not for scripts, whose rows depend on files that we do not know"
        )
    starts_ranks = bool(task.script) or task.command in ("run", "train")
    with showing_progress("the machine", at_once=starts_ranks), Worker(task) as worker:
        with blame(scenario.name):
            points = dict(enumerate(map(worker.prepare, scenario.points)))
        journal = None
        if spread.resume:
            from emu.sweeps.journal import Journal

            journal = Journal(Path(spread.resume), task, scenario.points)
            done |= journal.finished()
        pending = {number: prepared for number, prepared in points.items() if number not in done}
        status.done, status.total = len(done), len(points)
        try:
            for number, record in _work(worker, pending, spread):
                done[number] = record
                status.done = len(done)
                if journal:
                    journal.add(number, record)
        finally:
            results.extend(done[number] for number in sorted(done))
    clusters = {prepared.machine: None for prepared in points.values()}
    return next(iter(clusters)).heading() if len(clusters) == 1 else ""


def refuse_if_all_bad(scenario: Scenario, results: Runs) -> None:
    """Some bad input shows only when a schedule is written. If no point got further, raise it."""
    if results and all(run.exit_status == 2 for run in results):
        error = results[0].error
        kind = CapacityError if error["kind"] == CapacityError.kind else ScenarioError
        raise kind(f"{scenario.name}: {error['message']}")


def _work(worker: Worker, pending: dict[int, Prepared], spread: Spread) -> Iterator[tuple[int, Record]]:
    # A measured time needs the whole host, so only the timer's points may run side by side.
    shareable = {number for number, prepared in pending.items() if worker.may_share_host(prepared)}
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers, began, finished = spread.workers or cores, time.monotonic(), 0
    while pending:
        rest = {
            number: pending[number].point.variant for number in pending if spread.dask or number in shareable
        }
        pace = (
            (time.monotonic() - began) / finished if finished > 1 else 0.0
        )  # the first also pays for imports
        long = spread.workers is not None or pace * len(rest) > _WORTH_SPREADING
        if spread.dask or (
            workers > 1 and len(rest) > 1 and long and worker.fit_side_by_side(pending, workers)
        ):
            from emu.sweeps.parallel import spread_out

            worker.release()
            doing(f"{len(rest)} points side by side")
            for number, record in spread_out(worker.task, rest, workers, spread.dask):
                yield number, record
                pending.pop(number)
            continue
        number = next(iter(pending))
        doing(
            pending[number].point.label if worker.command in ("run", "predict", "check") else worker.command
        )
        yield number, worker.work(pending.pop(number))
        finished += 1
