"""`emu tune`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Annotated

import typer

from emu.cli.options import ScenarioOptions, SweepOptions, option
from emu.cli.output import Outputs
from emu.cli.sweeps import sweep_and_exit
from emu.results import Runs
from emu.search.contest import BUDGET
from emu.sweeps.tuning_files import TuningFiles

Budget = Annotated[
    int,
    option(
        "--budget", "N", f"Let the search time up to N operations at each point. Default: {BUDGET}.", min=1
    ),
]
OpenMpi = Annotated[
    Path | None,
    option("--openmpi", "FILE", "Let only Open MPI's algorithms compete, and write its rules file."),
]
Nccl = Annotated[
    Path | None,
    option("--nccl", "FILE", "Let only NCCL's algorithms compete, and write a table for its tuner plug-in."),
]
Commutative = Annotated[
    bool,
    typer.Option(
        "--commutative", help="Also admit Open MPI's algorithms that need an operation that commutes."
    ),
]
SameTypes = Annotated[
    bool,
    typer.Option("--same-types", help="Also admit its broadcasts that need the same datatype on every rank."),
]


def tune_command(
    source: ScenarioOptions,
    outputs: Outputs,
    spread: SweepOptions,
    budget: Budget = BUDGET,
    openmpi: OpenMpi = None,
    nccl: Nccl = None,
    commutative: Commutative = False,
    same_types: SameTypes = False,
) -> None:
    """Find the fastest algorithm and parameters for each size and cluster."""
    files = TuningFiles.of(openmpi=openmpi, nccl=nccl, commutative=commutative, same_types=same_types)
    scenario = files.contests(source.load("tune"))

    def write(results: Runs) -> None:
        for note in files.write(results):
            print(note, file=sys.stderr)

    sweep_and_exit(scenario, "tune", outputs, spread, write, files.paths.values(), budget=budget)
