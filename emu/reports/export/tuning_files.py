"""Writes the winners of `emu tune` as Open MPI's rules file, or as a table for NCCL's example tuner."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from math import inf, isqrt
from pathlib import Path
from shlex import quote
from typing import NamedTuple

from emu.algorithms.libraries.library import Call
from emu.algorithms.libraries.openmpi_numbers import FUNCTIONS
from emu.algorithms.libraries.openmpi_offers import offers, own_choice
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
_WORTH_A_RULE = 0.9  # of the time that the library's own choice takes
_REACH = 2  # a rule applies up to this factor below and above the size that was tuned
_LARGEST_SIZE, _LONG_FOR_NCCL = 2**63 - 1, 2**20
_OPEN_MPI_DECIDES = "0 0 0 # Open MPI decides"

Shape = tuple[int, ...]
Stretches = list[tuple[int, str]]  # each rule applies from its size up to the next one's


class TuningFile(NamedTuple):
    text: str
    how_to_load: str


class _Contest(NamedTuple):
    row: Result
    shares: dict[str, float]  # for each rule: its time, as a share of that of the library's own choice

    @classmethod
    def of(cls, row: Result, rules: dict[str, str], own: str) -> _Contest:
        """`rules` has the text of the rule for each rival's label, and `own` is a label too."""
        times = {rival["label"]: rival["time_s"] for rival in row.rivals or ()}
        if not times.get(own):  # it was too large to time, so nothing is known to beat it
            return cls(row, {})
        return cls(row, {rule: times[label] / times[own] for label, rule in rules.items() if label in times})

    @property
    def winner(self) -> str | None:
        best = min(self.shares, key=self.shares.__getitem__, default=None)
        return best if best and self.shares[best] <= _WORTH_A_RULE else None


def openmpi_file(rows: Sequence[Result], path: Path, assumed: Collection[str]) -> TuningFile:
    """The first format, which Open MPI 4.1 and 5 both read. It counts sizes as we do: the whole vector."""
    sections = {}
    for name, function in FUNCTIONS.items():
        contests = [
            _for_open_mpi(name, row, assumed) for row in rows if row.collective == function.collective
        ]
        if by_ranks := _by_ranks(contests, function.one_rule):
            sections[name] = by_ranks
    lines = ["# Rules for Open MPI's coll_tuned, written by emu tune"]
    lines += [f"# They are right only where --{each.replace('_', '-')} holds" for each in assumed]
    lines.append(f"{len(sections)} # collectives")
    for name, by_ranks in sections.items():
        lines += ["", f"{FUNCTIONS[name].number} # {name}", f"{len(by_ranks)} # communicator sizes"]
        for ranks, stretches in sorted(by_ranks.items()):
            lines.append(f"{ranks} # ranks")
            lines.append(f"{len(stretches)} # rules: from bytes, algorithm, fan-out, segment bytes")
            lines += [f"{start} {rule}" for start, rule in stretches]
    how_to_load = (
        f"It has rules for {', '.join(sections)}, where they save a tenth of the time or more. Load it with\n"
        "  mpirun --mca coll_tuned_use_dynamic_rules 1 --mca coll_tuned_dynamic_rules_filename "
        f"{quote(str(path.absolute()))} --mca coll ^han,hcoll,ucc ...\n"
        "Every node must be able to read it: Open MPI ignores a missing file without a word."
    )
    if not sections:
        how_to_load = (
            "It has no rules: none that is safe would save a tenth of the time of Open MPI's own choice."
        )
    return TuningFile("\n".join(lines) + "\n", how_to_load)


def _for_open_mpi(function: str, row: Result, assumed: Collection[str]) -> _Contest:
    count = row.count or 1
    call = Call(row.collective, row.ranks or 1, count, (row.size_bytes or 1) // count)
    rules = {
        offer.label: f"{offer.algorithm.number} 0 {offer.segment} # {offer.algorithm.name}"
        for offer in offers(function, call)
        if offer.assumes in ("", *assumed)
    }
    return _Contest.of(row, rules, own_choice(function, call))


def _by_ranks(contests: Sequence[_Contest], one_rule: bool) -> dict[int, Stretches]:
    """Open MPI would carry rules over to other numbers of ranks, so those get one that hands back to it."""
    found = {}
    known = "Open MPI knows only the ranks and the size"
    for (ranks,), by_size in _grouped(contests, lambda row: (row.ranks or 0,), known).items():
        if one_rule or by_size.keys() == {0}:  # a barrier has no size
            stretches = [(0, _for_all_sizes(list(by_size.values())) or _OPEN_MPI_DECIDES)]
        else:
            stretches = _laid_over([(0, _OPEN_MPI_DECIDES)], by_size)
        if stretches != [(0, _OPEN_MPI_DECIDES)]:
            found[ranks] = stretches
    others = [1, *(ranks + 1 for ranks in found)] if found else []
    return {ranks: [(0, _OPEN_MPI_DECIDES)] for ranks in others} | found


def _for_all_sizes(contests: Sequence[_Contest]) -> str | None:
    """The rule that saves most, of those that are worth it at some size and slower at none."""
    shares = {rule: [each.shares.get(rule, inf) for each in contests] for rule in contests[0].shares}
    good = [rule for rule in shares if min(shares[rule]) <= _WORTH_A_RULE and max(shares[rule]) <= 1]
    return min(good, key=lambda rule: sum(shares[rule]), default=None)


def nccl_file(rows: Sequence[Result], path: Path, assumed: Collection[str]) -> TuningFile:
    """With 0 channels NCCL chooses them. The plug-in gives a single one to a call that no row serves."""
    lines = [
        "# A table for NCCL's example tuner plug-in, written by emu tune",
        "# collective,min_bytes,max_bytes,algorithm,protocol,channels,nNodes,nRanks,numPipeOps,regBuff",
    ]
    known = "NCCL's tuner knows only the nodes, the ranks and the size"
    for name, spelt in NCCL_COLLECTIVES.items():
        contests = [_for_nccl(row) for row in rows if row.collective == name]
        for (nodes, ranks), by_size in _grouped(contests, _nodes_and_ranks, known).items():
            stretches = _laid_over(_nccls_own(next(iter(by_size.values())).row), by_size)
            stops = [start - 1 for start, _ in stretches[1:]] + [_LARGEST_SIZE]
            for (start, rule), stop in zip(stretches, stops, strict=True):
                lines.append(f"{spelt},{start},{stop},{rule},0,{nodes},{ranks},-1,-1")
    lines.append("# For other groups of GPUs, and for types and operations that a row above cannot serve")
    for spelt in NCCL_COLLECTIVES.values():
        lines.append(f"{spelt},{_LONG_FOR_NCCL},{_LARGEST_SIZE},ring,simple,0,-1,-1,-1,-1")
    how_to_load = (
        "Build the example tuner plug-in that comes with NCCL's source, and load it with\n"
        f"  export NCCL_TUNER_PLUGIN=libnccl-tuner-example.so\n"
        f"  export NCCL_TUNER_CONFIG_FILE={quote(str(path.absolute()))}\n"
        "That plug-in cannot leave a call to NCCL, so tune every collective and shape that your job uses."
    )
    if left_out := dict.fromkeys(row.collective for row in rows if row.collective not in NCCL_COLLECTIVES):
        how_to_load += f"\nNCCL asks no tuner about {', '.join(left_out)}."
    return TuningFile("\n".join(lines) + "\n", how_to_load)


def _for_nccl(row: Result) -> _Contest:
    """A rival's label is its rule."""
    labels = {rival["label"]: rival["label"] for rival in row.rivals or ()}
    return _Contest.of(row, labels, _at(_nccls_own(row), row.size_bytes or 0))


def _nccls_own(row: Result) -> Stretches:
    assert row.plan
    return [(start, rule) for start, rule in row.plan["own_choices"]]


def _nodes_and_ranks(row: Result) -> Shape:
    return row.nodes or 0, row.ranks or 0


def _grouped(
    contests: Sequence[_Contest], shape: Callable[[Result], Shape], known: str
) -> dict[Shape, dict[int, _Contest]]:
    """By shape and size. Points that the library cannot tell apart must agree."""
    found = defaultdict[Shape, dict[int, _Contest]](dict)
    for contest in contests:
        row, size = contest.row, contest.row.size_bytes or 0
        first = found[shape(row)].setdefault(size, contest)
        if first.winner != contest.winner:
            other = first.row
            differing = [key for key in row.point | other.point if row.point.get(key) != other.point.get(key)]
            raise ScenarioError(
                f"{row.collective} of {show_size(size)} on {row.ranks} ranks has two winners, "
                f"{other.label} and {row.label}, and {known}. "
                f"Write one file for each {' and '.join(differing) or 'case'}."
            )
        shares = {rule: max(share, contest.shares.get(rule, inf)) for rule, share in first.shares.items()}
        found[shape(row)][size] = first._replace(shares=shares)
    return dict(sorted(found.items()))


def _laid_over(own: Stretches, by_size: dict[int, _Contest]) -> Stretches:
    """A winner holds within its reach, and at most midway to the next size, on a logarithmic scale."""
    sizes, spans = sorted(by_size), []
    for below, size, above in zip([0, *sizes], sizes, [*sizes[1:], _LARGEST_SIZE], strict=False):
        if winner := by_size[size].winner:
            start = min(size, max(size // _REACH, isqrt(below * size)) + 1)
            spans.append((range(start, min(size * _REACH, isqrt(size * above)) + 1), winner))
    edges = {start for start, _ in own} | {edge for span, _ in spans for edge in (span.start, span.stop)}
    stretches: Stretches = []
    for edge in sorted(edges):
        rule = next((winner for span, winner in spans if edge in span), _at(own, edge))
        if not stretches or stretches[-1][1] != rule:
            stretches.append((edge, rule))
    return stretches


def _at(stretches: Stretches, size: int) -> str:
    return next(rule for start, rule in reversed(stretches) if start <= size)
