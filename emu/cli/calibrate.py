"""`emu calibrate`."""

from __future__ import annotations

import json as json_format
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from emu.common.textfiles import check_outputs, descriptor_of

if TYPE_CHECKING:
    from emu.calibration.scenario import Calibration

# `emu diagnose` takes these too.
Logs = Annotated[
    list[Path],
    typer.Argument(
        metavar="FILE...",
        help="Logs of nccl-tests, the OSU or Intel MPI benchmarks, Gloo or DeepSpeed; or CSV files.",
    ),
]
Algorithm = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use the rows of this algorithm, as the file spells it."),
]
AssumeAlgorithm = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="The algorithm that ran where the rows do not say, or the library, as openmpi.",
    ),
]
Nodes = Annotated[
    list[int] | None,
    typer.Option(
        metavar="N",
        help="The nodes that ran, where a log does not say. Give it once, or once for each such log.",
    ),
]
RanksPerNode = Annotated[
    list[int] | None, typer.Option(metavar="N", help="The ranks on each node, where a log does not say.")
]
Buffer = Annotated[
    str | None,
    typer.Option(metavar="host|gpu", help="Use the latency and bandwidth rows of this memory."),
]


def calibrate_command(
    files: Logs,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The scenario to write.")],
    machine: Annotated[
        str | None,
        typer.Option(
            metavar="SCENARIO|PRESET",
            help="Start from this machine and keep its structure. Default: one that the logs suggest.",
        ),
    ] = None,
    algorithm: Algorithm = None,
    assume_algorithm: AssumeAlgorithm = None,
    nodes: Nodes = None,
    ranks_per_node: RanksPerNode = None,
    buffer: Buffer = None,
    table: Annotated[
        bool,
        typer.Option(help="Allow tables of costs by size. Without them, fit plain rates and delays alone."),
    ] = True,
    json: Annotated[
        bool, typer.Option("--json", help="Print the scenario as JSON, and nothing else.")
    ] = False,
) -> None:
    """Fit a scenario to the benchmark logs of a real cluster."""
    from emu.calibration.calibrate import calibrate
    from emu.calibration.fit.description import Description

    check_outputs([output], [*files, *(Description.of(machine).files if machine else ())])
    calibration = calibrate(
        files,
        machine=machine,
        algorithm=algorithm,
        assume_algorithm=assume_algorithm,
        nodes=nodes,
        ranks_per_node=ranks_per_node,
        buffer=buffer,
        table=table,
    )
    calibration.write(output)
    scenario = calibration.scenario
    stream = sys.stderr if descriptor_of(output) == 1 else sys.stdout  # there, the scenario must stand alone
    print(json_format.dumps(scenario, indent=2) if json else _summary(calibration), file=stream, flush=True)
    for note in scenario["calibration"]["notes"]:
        print(f"{'warning' if note in calibration.warnings else 'note'}: {note}", file=sys.stderr)
    larger = f"--set cluster.nodes={2 * scenario['cluster']['nodes']}"
    print(f"Wrote {output}. Next: emu predict {shlex.quote(str(output))} {larger}", file=sys.stderr)


def _summary(calibration: Calibration) -> str:
    record, cluster = calibration.scenario["calibration"], dict(calibration.scenario["cluster"])
    nodes, each = (", ".join(map(str, record[key])) for key in ("nodes", "ranks_per_node"))
    lines = {"nodes": nodes, "ranks per node": each, "sizes": " to ".join(record["sizes"])}
    lines |= {name: ", ".join(labels) for name, labels in record["algorithms"].items()}
    lines["rows"] = str(len(record["residuals"])) + (f" of {record['dtype']}" if "dtype" in record else "")
    lines["error"] = f"median {100 * record['median_error']:.1f} %, worst {100 * record['max_error']:.1f} %"
    if "message_time" in cluster:
        cluster["message_time"] = f"a table of {len(cluster['message_time'])} sizes"
    for level in cluster.get("levels", ()):
        cluster |= {
            f"{level['name']}.{key}": level[key] for key in level if key.endswith(("width", "overhead"))
        }
    for name, software in cluster.get("software", {}).items():
        cluster[f"{name} software"] = ", ".join(f"{key} {_span(value)}" for key, value in software.items())
    for key, value in cluster.items():
        if isinstance(value, str | float) or key == "nics":
            lines[key] = f"{value} (held)" if key in record["held"] else str(value)
    width = max(18, *(len(name) + 2 for name in lines))
    return "\n".join(f"{name:<{width}}{text}" for name, text in lines.items())


def _span(value: object) -> str:
    """A table by size or by algorithm, as its least and its greatest entry."""
    numbers = _numbers(value)
    return f"{min(numbers):g} to {max(numbers):g}" if isinstance(value, dict) else str(value).lower()


def _numbers(value: Any) -> list[float]:
    return (
        [number for each in value.values() for number in _numbers(each)]
        if isinstance(value, dict)
        else [value]
    )
