"""The commands, as functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from emu.errors import ScenarioError
from emu.reports.results import Results
from emu.scenario.model import Scenario, Source
from emu.sweeps.driver import Spread, guard_files, refuse_if_all_bad, sweep
from emu.sweeps.points import Task
from emu.sweeps.tuning_files import TuningFiles


def run(scenario: Source, overrides: Mapping[str, Any] | None = None, **options: Any) -> Results:
    """Run a scenario (a file, or its tables) on real processes. `overrides` is as `--set`.

    It also takes `clock`, `workers`, `dask` and `resume`, which are as the options of those names.
    Bad input raises ScenarioError. A point that fails keeps its row, with `status` and `error` set.
    """
    return _sweep(Task("run"), scenario, overrides, **options)


def predict(
    scenario: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    errors: bool = False,
    script: str | Path | None = None,
    args: Iterable[object] = (),
    **options: Any,
) -> Results:
    """As `run`, with the timer alone: no processes, no payload, no verdict.

    With `errors`, it also estimates `relative_error` and `max_abs_error` from a sample of elements.
    With a `script`, which gets `args`, it follows that PyTorch script with shapes alone.
    """
    work = None
    if script:
        from emu.integrations.programs import program_named

        work = program_named(str(script), args, is_module=False)
    return _sweep(Task("predict", errors=errors, script=work), scenario, overrides, **options)


def check(scenario: Source, overrides: Mapping[str, Any] | None = None, **options: Any) -> Results:
    """As `run`, with the checker alone: `correct` says whether each algorithm is proved."""
    return _sweep(Task("check"), scenario, overrides, **options)


def tune(
    scenario: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    budget: int | None = None,
    openmpi: str | Path | None = None,
    nccl: str | Path | None = None,
    commutative: bool = False,
    same_types: bool = False,
    **options: Any,
) -> Results:
    """As `predict`, for the fastest algorithm and parameters at each point. Each row has its `rivals`.

    `budget` is how many operations the search may time at each point. With a file's name as `openmpi` or
    `nccl`, only that library's algorithms compete, and its tuning file is written there. `commutative` and
    `same_types` admit Open MPI's algorithms that are right only for such calls.
    """
    files = TuningFiles.of(openmpi=openmpi, nccl=nccl, commutative=commutative, same_types=same_types)
    results = _sweep(
        Task("tune", budget=budget), scenario, overrides, files.contests, files.paths.values(), **options
    )
    files.write(results)
    return results


def train(scenario: Source, overrides: Mapping[str, Any] | None = None, **options: Any) -> Results:
    """As `run`, training the network of `[train]`. Each row also holds its final `weights`."""
    return _sweep(Task("train"), scenario, overrides, **options)


def _sweep(
    task: Task,
    source: Source,
    overrides: Mapping[str, Any] | None,
    adapt: Callable[[Scenario], Scenario] = lambda loaded: loaded,
    outputs: Iterable[Path] = (),
    /,
    **options: Any,
) -> Results:
    command = task.command
    for unknown in options.keys() - {"clock", "workers", "dask", "resume"}:
        raise ScenarioError(f"emu.{command} has no argument {unknown}. Pass a scenario's keys as overrides.")
    if clock := options.pop("clock", None):
        overrides = {**(overrides or {}), "run.clock": clock}
    scenario = adapt(Scenario.load(source, overrides, "exec" if task.script else command))
    results = Results((), scenario.filled(), command)
    spread = Spread(**options)
    results.inputs = guard_files(scenario, task, spread, outputs)
    results.heading = sweep(scenario, task, results, spread)
    refuse_if_all_bad(scenario, results)
    return results
