"""Binomial tree: the ranks that hold the vector double at each step.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
All ranks together send P-1 messages and n(P-1) bytes, in ⌊lg P⌋ steps.
"""

from functools import partial

from emu.errors import ScenarioError
from emu.schedule.group import Group
from emu.schedule.phases import broadcast
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import one_of, radix_ranges, whole


def binomial_tree(group: Group, data: View, root: int, *, radix: int = 2) -> None:
    broadcast(group, data, root, radix)


def _as_open_mpi(group: Group, data: View, root: int) -> None:
    """A rank's parent is its own number less the highest bit, and it sends to all its children at once."""
    me, size = (group.rank - root) % group.size, group.size
    if me:
        group.receive(data, (me - (1 << me.bit_length() - 1) + root) % size)
    for bit in range(me.bit_length(), (size - 1 - me).bit_length()):
        group.lane().send(data, (me + (1 << bit) + root) % size)


def choose(context: Context, *, radix: int = 2, tree: str = "mpich") -> Choice:
    """`tree = "openmpi"` sends to all children at once, as Open MPI does."""
    radix, tree = whole("radix", radix, 2), one_of("tree", tree, "mpich", "openmpi")
    if tree == "openmpi" and radix != 2:
        raise ScenarioError(f"Open MPI's binomial tree has a radix of 2, not {radix}")
    write = _as_open_mpi if tree == "openmpi" else partial(binomial_tree, radix=radix)
    return Choice(write, {"radix": radix, "tree": tree})


ranges = radix_ranges
