"""Where Cray's MPICH departs from MPICH's rules. These are the defaults that MPICH_ENV_DISPLAY prints."""

from __future__ import annotations

from emu.algorithms.libraries import mpich
from emu.algorithms.libraries.library import Call, Library

TRANSPORTS = ("aries", "slingshot")  # that come with it
_ALLREDUCE_MAX_SMP_SIZE, _REDUCE_SCATTER_MAX_COMMSIZE = 262144, 1000


def _rule(call: Call) -> str:
    if call.collective == "broadcast":
        return "tree"
    if call.collective == "reduce_scatter" and call.ranks > _REDUCE_SCATTER_MAX_COMMSIZE:
        return "recursive_halving"
    return mpich.rule(call)


def is_node_aware(call: Call) -> bool:
    return call.collective != "allreduce" or call.size <= _ALLREDUCE_MAX_SMP_SIZE


CRAY_MPICH = Library(mpich.ALGORITHMS, _rule)
