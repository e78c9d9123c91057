"""`emu run`, `emu predict`, `emu check` and `emu train`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from emu.cli.options import ScenarioOptions, SweepOptions, without
from emu.cli.output import Outputs, carry_out
from emu.results import Runs
from emu.scenario.model import Scenario
from emu.sweeps.driver import Spread, guard_files, sweep
from emu.sweeps.points import Task

_TAKE_A_VALUE: tuple[str, ...] = ("--set", "--clock", "--csv", "--html", "--plot", "--table", "--trace")
_TAKE_A_VALUE += ("--workers", "--dask", "--resume")


def run_command(source: ScenarioOptions, outputs: Outputs, spread: SweepOptions) -> None:
    """Run collectives on real processes, verify their outputs and time them."""
    sweep_and_exit(source.load("run"), "run", outputs, spread)


def predict_command(
    source: ScenarioOptions,
    script: Annotated[
        str | None,
        typer.Argument(metavar="[SCRIPT]", help="A PyTorch script for GPUs, to follow with shapes alone."),
    ] = None,
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", help="For the script.")
    ] = None,
    module: Annotated[
        bool, typer.Option("-m", "--module", help="SCRIPT is a module, as for `python -m`.")
    ] = False,
    *,
    outputs: Outputs,
    spread: SweepOptions,
    errors: Annotated[
        bool, typer.Option("--errors", help="Also estimate the rounding errors, from a sample of elements.")
    ] = False,
) -> None:
    """Compute times without starting processes, for up to two million ranks."""
    work = None
    if script:
        from emu.integrations.programs import program_named

        work = program_named(script, arguments or (), module)
    loaded = source.load("exec" if work else "predict")
    sweep_and_exit(loaded, "predict", outputs, spread, errors=errors, script=work)


@without("trace", "plot")
def check_command(source: ScenarioOptions, outputs: Outputs, spread: SweepOptions) -> None:
    """Prove the algorithms correct, or say where they go wrong."""
    sweep_and_exit(source.load("check"), "check", outputs, spread)


def train_command(source: ScenarioOptions, outputs: Outputs, spread: SweepOptions) -> None:
    """Train a real neural network on the emulated cluster."""
    sweep_and_exit(source.load("train"), "train", outputs, spread)


def prepare(words: list[str]) -> list[str]:
    """End our options at the script's name, so that its own `--json` or `--help` reaches it."""
    at, positional = 1, 0
    while at < len(words) and words[at] != "--":
        if words[at] in _TAKE_A_VALUE:
            at += 1
        elif not words[at].startswith("-") and (positional := positional + 1) == 2:
            return [*words[:at], "--", *words[at:]]
        at += 1
    return words


def sweep_and_exit(
    scenario: Scenario,
    command: str,
    outputs: Outputs,
    options: SweepOptions,
    finish: Callable[[Runs], None] | None = None,
    also_written: Iterable[Path] = (),
    **settings: Any,
) -> None:
    task = Task(command, outputs.need_timelines, "stderr" if outputs.json else "stdout", **settings)
    spread = Spread(options.workers, options.dask, options.resume)
    guard_files(scenario, task, spread, [*outputs.paths, *also_written])
    outputs.check_kinds()
    carry_out(scenario, command, outputs, lambda results: sweep(scenario, task, results, spread), finish)
