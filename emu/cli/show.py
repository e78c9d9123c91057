"""`emu show`."""

from __future__ import annotations

import json
import sys

from emu.cli.options import ScenarioOptions, without
from emu.cli.output import Outputs, machines_of
from emu.common.progress import showing_progress
from emu.common.textfiles import write_text
from emu.reports.cells import printable
from emu.reports.text.machine_text import machine_as_text
from emu.results import to_json

MAX_MACHINES = 12


@without("clock", "csv", "plot", "table", "trace")
def show_command(source: ScenarioOptions, outputs: Outputs) -> None:
    """Draw the machine: its switches, links, nodes and parts, and where ranks sit."""
    scenario = source.load("exec")  # as for a program, which may use any of the collectives' tables
    outputs.check(*scenario.files)
    with showing_progress("the machine"):
        machines, total = machines_of(scenario, MAX_MACHINES)
    if outputs.html:
        from emu.reports.html.page import machines_page

        write_text(outputs.html, machines_page(machines))
    if outputs.json:
        print(json.dumps(to_json({"machines": machines}), indent=2))
    else:
        print(f"\n\n{'─' * 40}\n\n".join(map(machine_as_text, machines)))
    for warning in dict.fromkeys(warning for machine in machines for warning in machine["warnings"]):
        print(f"warning: {printable(warning)}", file=sys.stderr)
    if total > len(machines):
        print(
            f"note: these are the first {len(machines)} of {total:,} machines. Choose others with --set.",
            file=sys.stderr,
        )
