"""`emu exec`."""

from __future__ import annotations

from typing import Annotated

import typer

from emu.cli.options import ScenarioOptions, SweepOptions
from emu.cli.output import Outputs
from emu.cli.sweeps import prepare, sweep_and_exit
from emu.integrations import HOOKS
from emu.integrations.programs import program_named

__all__ = ["exec_command", "prepare"]


def exec_command(
    source: ScenarioOptions,
    script: Annotated[
        str,
        typer.Argument(
            metavar="SCRIPT", help="A Python script, a compiled MPI program, or with -m a module."
        ),
    ],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="[ARGS]...", help="For the script.")
    ] = None,
    module: Annotated[
        bool,
        typer.Option("-m", "--module", help="Run a module, as `python -m` does: -m pytest, for example."),
    ] = False,
    *,
    outputs: Outputs,
) -> None:
    """Run a program once per rank, as mpiexec or torchrun would. All after SCRIPT is the program's."""
    loaded = source.load("exec")
    work = program_named(script, arguments or (), module)._replace(runs_again=len(loaded.points) > 1)
    sweep_and_exit(loaded, "exec", outputs, SweepOptions(workers=1), script=work, hooks=HOOKS)
