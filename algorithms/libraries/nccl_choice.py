"""From what NCCL or RCCL picks for a call to the schedule that does it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from types import ModuleType
from typing import Any

import numpy as np

from emu.algorithms.libraries import methods, nccl_trees
from emu.algorithms.libraries import nccl_schedules as schedules
from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.nccl_model import IN_SWITCH, Method
from emu.errors import ScenarioError
from emu.schedule.group import Group
from emu.schedule.protocol import PROTOCOLS, Protocol
from emu.schedule.symmetry import Symmetry, shifts
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of, whole

_MOST_CHANNELS, _SHORTEST_CHUNK, _SHORTEST_STRIPE = 64, 4096, 65536
_FOR_PAT = {"all_gather": methods.ALL_GATHER_BRUCK, "reduce_scatter": methods.REDUCE_SCATTER_HALVING}
_EXCHANGES: dict[str, Callable[..., None]] = {
    "all_to_all": schedules.all_to_all,
    "gather": schedules.gather,
    "scatter": schedules.scatter,
}


class GpuLibrary:
    """`model` is the module with its estimates."""

    def __init__(self, name: str, model: ModuleType) -> None:
        self.name, self._model = name, model

    def choose(
        self,
        context: Context,
        graph: Graph,
        algorithm: str | None,
        protocol: str | None,
        channels: int | None,
    ) -> Choice:
        if len(context.network.levels) != len(context.layout.parts.names):
            raise ScenarioError(
                f"{self.name} arranges a node's GPUs itself, so it cannot run `between` the nodes"
            )
        model, collective, size = (
            self._model,
            context.goal.collective.name,
            context.count * context.item_bytes,
        )
        candidates, warnings = self._allowed(graph, collective, algorithm, protocol)
        method = model.best(graph, collective, candidates, size)
        if channels is None:
            channels = model.channels_for(graph, method, size)
        rails = min(whole("channels", channels, most=_MOST_CHANNELS), len(graph.rails))
        if method.algorithm in IN_SWITCH:  # every channel serves every head
            rails = len(graph.heads) if graph.hosts.nodes > 1 else 1
        chunk = (
            max(_SHORTEST_CHUNK, model.chunk_bytes(graph, collective, method, channels, size))
            // context.item_bytes
        )
        choice = _schedule(context, graph, method, rails, chunk)
        spoken = model.protocol_of(graph, method, channels, rails)
        if collective in ("broadcast", "reduce"):
            spoken = spoken._replace(pattern="chain")
        return replace(
            choice,
            write=_using(spoken, choice.write),
            parameters={**method._asdict(), "channels": channels},
            warnings=warnings + choice.warnings,
        )

    def suits(self, context: Context) -> bool:
        """It stays out of a search on a machine that has another library."""
        in_force = context.network.library
        return "gpu" in context.layout.parts.names and self.name == (
            "nccl" if in_force == "none" else in_force
        )

    def ranges(self, context: Context) -> Ranges:
        usable = self._model.methods(Graph.of(context), context.goal.collective.name)
        algorithms, protocols = (dict.fromkeys(column) for column in zip(*usable, strict=True))
        return {"algorithm": [None, *algorithms], "protocol": [None, *protocols]}

    def _allowed(
        self, graph: Graph, collective: str, algorithm: str | None, protocol: str | None
    ) -> tuple[list[Method], list[str]]:
        """The methods that are left to choose from, and warnings for what the library would ignore."""
        model, title = self._model, self.name.upper()
        allowed, warnings = model.methods(graph, collective), []
        if algorithm is not None:
            algorithm = one_of("algorithm", algorithm, *dict.fromkeys(sum(model.ALGORITHMS.values(), ())))
            if forced := [each for each in allowed if each.algorithm == algorithm]:
                allowed = forced
            else:
                warnings.append(f"{title} has no {algorithm} for this {collective}, so it chose as usual.")
        if protocol is not None:
            protocol = one_of("protocol", protocol, *PROTOCOLS)
            names = dict.fromkeys(each.algorithm for each in allowed)
            if not (allowed := [Method(name, protocol) for name in names if model.exists(name, protocol)]):
                raise ScenarioError(f"{title}'s {' or '.join(names)} cannot use the protocol {protocol}")
        return allowed, warnings


def _schedule(context: Context, graph: Graph, method: Method, rails: int, chunk: int) -> Choice:
    collective, ranks = context.goal.collective, context.layout.ranks
    if method.algorithm == "p2p":
        block = context.count * context.item_bytes // ranks
        stripes = max(min(block // _SHORTEST_STRIPE, graph.nics_a_gpu), 1)
        write = partial(_EXCHANGES[collective.name], graph=graph, stripes=stripes)
        return Choice(write, symmetry=_by_hosts(graph, ranks) if collective.transposes else None)
    if method.algorithm == "pat":
        stand_in = _FOR_PAT[collective.name]
        return Choice(stand_in.write, symmetry=stand_in.symmetry(context.layout))
    if method.algorithm == "allpairs":
        return Choice(partial(schedules.all_pairs, graph=graph))
    if method.algorithm == "ring" and not collective.rooted:
        blocks = partial(schedules.block_rings, sums=collective.reduces)
        ring = blocks if collective.has_blocks else schedules.allreduce_rings
        rings = partial(ring, graph=graph, rails=graph.rails.for_rings(rails), chunk=chunk)
        granule = (
            ranks if collective.has_blocks else ranks * rails
        )  # equal blocks are cut alike for the rails
        return Choice(rings, symmetry=_by_hosts(graph, granule, 2 if graph.rails.alternate else 1))
    return _pipeline(context, graph, method, rails, chunk)


def _pipeline(context: Context, graph: Graph, method: Method, rails: int, chunk: int) -> Choice:
    """It is steady once chunks that go up meet chunks that come down everywhere, or all rails are in use."""
    hosts, collective = graph.hosts, context.goal.collective
    settled = 4 + 4 * hosts.nodes.bit_length()
    write: Callable[..., None]
    if method.algorithm in IN_SWITCH:
        write = nccl_trees.nvls
    elif collective.rooted:
        write = partial(schedules.chains, rails=graph.rails.for_rings(rails), sums=collective.reduces)
        settled = 4 + rails
    else:
        write = partial(nccl_trees.trees, rails=graph.rails.for_trees(rails))
        settled += 2 * max(hosts.sizes)
    write = partial(write, graph=graph, chunk=chunk)
    return Choice(write, settled=settled, adds_in_float32=method.algorithm in IN_SWITCH)


def _by_hosts(graph: Graph, granule: int, step: int = 1) -> Symmetry:
    """Shifts by that many hosts. In a lone host, every node is like the next."""
    layout, hosts = graph.layout, graph.hosts
    if hosts.nodes == 1:
        return shifts(layout, granule)
    firsts = np.array(layout.first[:-1])
    host = hosts.node_of[firsts]
    return shifts(layout, granule).keeping((firsts - np.array(hosts.first)[host]) * step + host % step)


def _using(protocol: Protocol, write: Callable[..., None]) -> Callable[..., None]:
    @wraps(write)  # which keeps its signature: that says which of the call's arguments it takes
    def with_protocol(world: Group, *data: Any, **arguments: Any) -> None:
        world.use(protocol)
        write(world, *data, **arguments)

    return with_protocol
