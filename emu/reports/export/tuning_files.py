"""Writes the winners of `emu tune` as Open MPI's rules file, or as a table for NCCL's example tuner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from math import isqrt
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from emu.algorithms.libraries.openmpi_algorithms import OPEN_MPI, REDUCE_SCATTER_BLOCK, OpenMpiCollective
from emu.common.units import show_size
from emu.errors import ScenarioError
from emu.results import Result

NCCL_COLLECTIVES = {
    "allreduce": "allreduce",
    "all_gather": "allgather",
    "reduce_scatter": "reducescatter",
    "broadcast": "broadcast",
    "reduce": "reduce",
}
_LARGEST_SEGMENT, _LARGEST_SIZE = 2**31 - 1, 2**63 - 1


class TuningFile(NamedTuple):
    text: str
    how_to_load: str


class _Stretch(NamedTuple):
    """What applies from this size up to the next stretch's."""

    start: int
    rule: str


def openmpi_file(rows: Sequence[Result], path: Path) -> TuningFile:
    """The first format, which Open MPI 4.1 and 5 both read. It counts sizes as we do: the whole vector."""
    sections = [(OPEN_MPI[name], name) for name in dict.fromkeys(row.collective for row in rows)]
    sections += [(REDUCE_SCATTER_BLOCK, name) for _, name in sections if name == "reduce_scatter"]
    lines = ["# Rules for Open MPI's coll_tuned, written by emu tune", f"{len(sections)} # collectives"]
    for collective, name in sorted(sections, key=lambda section: section[0].number):
        rules = [(row, _openmpi_rule(collective, row)) for row in rows if row.collective == name]
        by_ranks = _stretches(
            rules, lambda row: (row.ranks or 0,), "Open MPI knows only the ranks and the size"
        )
        lines += ["", f"{collective.number} # {collective.name}", f"{len(by_ranks)} # communicator sizes"]
        for (ranks,), stretches in by_ranks.items():
            lines.append(f"{ranks} # ranks")
            lines.append(f"{len(stretches)} # rules: from bytes, algorithm, fan-out, segment bytes")
            lines += [f"{start} {rule}" for start, rule in stretches]
    return TuningFile(
        "\n".join(lines) + "\n",
        "Load it with\n  mpirun --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_dynamic_rules_filename "
        f"{quote(str(path.absolute()))} --mca coll ^han,hcoll,ucc ...\n"
        "Every node must be able to read it: Open MPI ignores a missing file without a word.",
    )


def _openmpi_rule(collective: OpenMpiCollective, row: Result) -> str:
    winner = {"name": row.algorithm, **row.parameters}
    for algorithm in collective.algorithms:
        if algorithm.ours.items() <= winner.items():
            segment = 0
            if algorithm.name == "pipeline" and row.count and row.size_bytes and winner["chunks"] > 1:
                segment = -(-row.count // winner["chunks"]) * (row.size_bytes // row.count)
            return f"{algorithm.number} 0 {min(segment, _LARGEST_SEGMENT)} # {algorithm.name}"
    return f"0 0 0 # it has no {row.algorithm}, so Open MPI decides"


def nccl_file(rows: Sequence[Result], path: Path) -> TuningFile:
    """Channels are always stated, because the example plug-in takes its own -1 to mean one channel."""
    lines = [
        "# A table for NCCL's example tuner plug-in, written by emu tune",
        "# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff",
    ]
    for name, spelt in NCCL_COLLECTIVES.items():
        winners = (row for row in rows if row.collective == name)
        rules = [(row, "{algorithm},{protocol},{channels}".format(**row.parameters)) for row in winners]
        known = "NCCL's tuner knows only the nodes, the ranks and the size"
        for (nodes, ranks), stretches in _stretches(rules, _shape, known).items():
            stops = [stretch.start - 1 for stretch in stretches[1:]] + [_LARGEST_SIZE]
            for (start, rule), stop in zip(stretches, stops, strict=True):
                lines.append(f"{spelt},{start},{stop},{rule},{nodes},{ranks},-1,-1")
    left_out = ", ".join(dict.fromkeys(r.collective for r in rows if r.collective not in NCCL_COLLECTIVES))
    return TuningFile(
        "\n".join(lines) + "\n",
        "Build the example tuner plug-in that comes with NCCL's source, and load it with\n"
        f"  export NCCL_TUNER_PLUGIN=libnccl-tuner-example.so\n"
        f"  export NCCL_TUNER_CONFIG_FILE={quote(str(path.absolute()))}\n"
        "That plug-in gives a single channel to any call that no row matches, so tune every collective and "
        "shape that your job uses." + f"\nNCCL asks no tuner about {left_out}." * bool(left_out),
    )


def _shape(row: Result) -> tuple[int, ...]:
    return row.nodes or 0, row.ranks or 0


def _stretches(
    rules: Sequence[tuple[Result, str]], shape: Callable[[Result], tuple[int, ...]], known: str
) -> dict[tuple[int, ...], list[_Stretch]]:
    """A winner holds from midway to the size before it, on a logarithmic scale, to midway to the next."""
    winners = defaultdict[tuple[int, ...], dict[int, tuple[Result, str]]](dict)
    for row, rule in rules:
        other, others_rule = winners[shape(row)].setdefault(row.size_bytes or 0, (row, rule))
        if rule != others_rule:
            differing = [key for key in row.point | other.point if row.point.get(key) != other.point.get(key)]
            raise ScenarioError(
                f"{row.collective} of {show_size(row.size_bytes or 0)} on {row.ranks} ranks has two winners, "
                f"{other.label} and {row.label}, and {known}. "
                f"Write one file for each {' and '.join(differing) or 'case'}."
            )
    found = {}
    for key, by_size in sorted(winners.items()):
        sizes = sorted(by_size)
        found[key] = [_Stretch(0, by_size[sizes[0]][1])] + [
            _Stretch(isqrt(below * size) + 1, by_size[size][1])
            for below, size in pairwise(sizes)
            if by_size[size][1] != by_size[below][1]
        ]
    return found
