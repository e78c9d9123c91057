"""`emu diagnose`."""

from __future__ import annotations

import typer

from emu.cli.calibrate import Algorithm, AssumeAlgorithm, Buffer, Logs, Nodes, RanksPerNode
from emu.cli.options import ScenarioOptions, without
from emu.cli.output import Outputs


@without("clock", "table", "trace")
def diagnose_command(
    source: ScenarioOptions,
    files: Logs,
    outputs: Outputs,
    algorithm: Algorithm = None,
    assume_algorithm: AssumeAlgorithm = None,
    nodes: Nodes = None,
    ranks_per_node: RanksPerNode = None,
    buffer: Buffer = None,
) -> None:
    """Hold benchmark logs against what the machine should reach, and say what may be broken."""
    from emu.calibration.fit.rows import Options
    from emu.diagnosis.diagnose import diagnosis

    scenario = source.load("diagnose")
    outputs.check(*scenario.files, *files)
    options = Options.of(algorithm, assume_algorithm, nodes, ranks_per_node, buffer)
    results = diagnosis(scenario, files, options)
    outputs.show(results.as_stored())
    raise typer.Exit(results.exit_status)
