"""Those of Open MPI's algorithms that a rules file can name and that are timed here as Open MPI runs them.

The numbers are those of ompi/mca/coll/base/coll_base_functions.h, and of `ompi_info --param coll tuned`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from emu.schedule.collectives import Goal


class OpenMpiAlgorithm(NamedTuple):
    number: int
    name: str
    ours: dict[str, Any]  # every parameter that it leaves open is one that a rule can set
    # Where these do not hold, Open MPI runs something else.
    needs_blocks: bool = False  # an element for each rank
    needs_power_of_two: bool = False

    def runs(self, goal: Goal) -> bool:
        short, odd = goal.count < goal.ranks, goal.ranks.bit_count() > 1
        return not ((self.needs_blocks and short) or (self.needs_power_of_two and odd))


class OpenMpiCollective(NamedTuple):
    number: int
    name: str
    algorithms: tuple[OpenMpiAlgorithm, ...]


def _row(number: int, name: str, *algorithms: tuple[Any, ...]) -> OpenMpiCollective:
    return OpenMpiCollective(number, name, tuple(OpenMpiAlgorithm(*each) for each in algorithms))


_RING, _DOUBLING = {"name": "ring", "chunks": 1}, {"name": "recursive_doubling"}
_HALVING, _CHAIN = {"name": "recursive_halving"}, {"name": "chain"}
_ROOTED = (1, "basic_linear", {"name": "direct"}), (2, "binomial", {"name": "binomial_tree"})

OPEN_MPI = {
    "allreduce": _row(
        2,
        "allreduce",
        (3, "recursive_doubling", _DOUBLING | {"fold": "openmpi"}),
        (4, "ring", _RING | {"order": "ranks"}, True),
        (6, "rabenseifner", {"name": "rabenseifner", "fold": "openmpi"}, True),
    ),
    "all_gather": _row(
        0,
        "allgather",
        (3, "recursive_doubling", _DOUBLING, False, True),
        (2, "bruck", {"name": "bruck"}),
        (4, "ring", _RING),
    ),
    "reduce_scatter": _row(12, "reduce_scatter", (2, "recursive_halving", _HALVING), (3, "ring", _RING)),
    "all_to_all": _row(
        3,
        "alltoall",
        (1, "linear", {"name": "direct", "window": "all"}),
        (2, "pairwise", {"name": "pairwise"}),
        (3, "modified_bruck", {"name": "bruck"}),
    ),
    "broadcast": _row(
        7,
        "bcast",
        (6, "binomial", {"name": "binomial_tree", "tree": "openmpi", "radix": 2}),
        (3, "pipeline", _CHAIN),
        (
            8,
            "scatter_allgather",
            {"name": "scatter_all_gather", "all_gather": "recursive_doubling"},
            True,
            True,
        ),
        (9, "scatter_allgather_ring", {"name": "scatter_all_gather", "all_gather": "ring"}, True),
    ),
    "reduce": _row(
        11, "reduce", (5, "binomial", {"name": "binomial_tree", "radix": 2}), (3, "pipeline", _CHAIN)
    ),
    "gather": _row(9, "gather", *_ROOTED),
    "scatter": _row(15, "scatter", *_ROOTED),
    "barrier": _row(
        6, "barrier", (3, "recursive_doubling", _DOUBLING), (4, "bruck", {"name": "dissemination"})
    ),
}
# MPI's reduce-scatter of equal blocks is another collective to Open MPI, with other numbers and no ring.
REDUCE_SCATTER_BLOCK = _row(13, "reduce_scatter_block", (3, "recursive_halving", _HALVING))
