"""Calls in which the first rank of each node acts for the whole node, as in MPICH and its descendants."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from functools import partial

from emu.algorithms.libraries.library import Call, Calls, Library
from emu.schedule import phases
from emu.schedule.group import Group
from emu.schedule.layout import Layout
from emu.schedule.recording import Writer
from emu.schedule.views import View
from emu.search.context import Choice, Context
from emu.search.parameters import elements


def allreduce(world: Group, data: View, *, between: Writer, calls: Calls) -> None:
    calls.run("reduce", world.node, data, root=0)
    if world.node.rank == 0:
        world.across_nodes.run(between, data)
    calls.run("broadcast", world.node, data, root=0)


def barrier(world: Group, data: View, *, between: Writer, calls: Calls) -> None:
    calls.run("barrier", world.node, data)
    if world.node.rank == 0:
        world.across_nodes.run(between, data)
    calls.run("broadcast", world.node, data, root=0)


def broadcast(world: Group, data: View, root: int, *, between: Writer, calls: Calls) -> None:
    home = node_of(world, root)
    phases.hand_over(world, data, root, world.rank_at(home))
    if world.node.rank == 0:
        between(world.across_nodes, data, root=home)
    calls.run("broadcast", world.node, data, root=0)


def reduce(world: Group, data: View, root: int, *, between: Writer, calls: Calls) -> None:
    home = node_of(world, root)
    calls.run("reduce", world.node, data, root=0)
    if world.node.rank == 0:
        between(world.across_nodes, data, root=home)
    phases.hand_over(world, data, world.rank_at(home), root)


_COMPOSITIONS: dict[str, Writer] = {each.__name__: each for each in (allreduce, barrier, broadcast, reduce)}


def node_of(world: Group, rank: int) -> int:
    return bisect_right(range(len(world.node_sizes)), rank, key=world.rank_at) - 1


def choose(
    context: Context,
    library: Library,
    usually: Callable[[Call], bool],
    algorithm: str | None,
    node_aware: bool | str | None,
    inside: Library | None = None,
) -> Choice:
    """`usually` says whether the library would be node-aware by itself. `inside` replaces it in a node."""
    call, layout = Call.of(context), context.layout
    if node_aware is None:
        node_aware = algorithm is None and usually(call)
    elif not isinstance(node_aware, bool):
        node_aware = call.count <= elements("node_aware", node_aware, context)
    fewest_nodes = 1 if inside else 2
    node_aware = (
        node_aware and call.collective in _COMPOSITIONS and fewest_nodes <= layout.nodes < layout.ranks
    )
    if node_aware:
        choice = library.choose(call._replace(ranks=layout.nodes), Layout.of([1] * layout.nodes), algorithm)
        calls = Calls(inside or library, call.item_bytes)
        choice.write = partial(_COMPOSITIONS[call.collective], between=choice.write, calls=calls)
    else:
        choice = library.choose(call, layout, algorithm)
    choice.parameters["node_aware"] = node_aware
    return choice
