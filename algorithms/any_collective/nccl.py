"""NCCL: the algorithm, protocol and channels that that library would use for this size on this machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, wraps
from typing import Any

from emu.algorithms.libraries import nccl_model as model
from emu.algorithms.libraries import nccl_schedules as schedules
from emu.algorithms.libraries.nccl_graph import GPUS, Graph
from emu.algorithms.libraries.nccl_model import ALGORITHMS, IN_SWITCH, LL, LL128, PROTOCOLS, SIMPLE, Method
from emu.algorithms.libraries.nccl_nvls import nvls
from emu.errors import ScenarioError
from emu.schedule.group import Group
from emu.schedule.protocol import Protocol
from emu.schedule.symmetry import shifts
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of, whole
from emu.search.registry import Algorithm

_MOST_CHANNELS = 64
_CHUNK_BYTES = {LL: 4096, LL128: 32768, SIMPLE: 131072}  # what a channel takes in before it passes it on
_FEWEST_CHUNKS, _OPERATIONS = 16, 1_000_000
_STAND_INS = {
    "all_gather": "bruck",
    "reduce_scatter": "recursive_halving",
    "gather": "direct",
    "scatter": "direct",
}


def choose(
    context: Context,
    *,
    algorithm: str | None = None,
    protocol: str | None = None,
    channels: int | None = None,
    gpu: str | None = None,
) -> Choice:
    """The first three force what NCCL would otherwise choose. `gpu` names the generation."""
    if len(context.network.levels) != len(context.layout.parts.names):
        raise ScenarioError("nccl arranges a node's GPUs itself, so it cannot run `between` the nodes")
    graph = Graph.of(context, None if gpu is None else one_of("gpu", gpu, *GPUS))
    size = context.count * context.item_bytes
    candidates, warnings = _allowed(graph, context.goal.collective.name, algorithm, protocol)
    method = model.best(graph, context.goal.collective.name, candidates, size)
    if channels is None:
        channels = model.channels_for(graph, method, size)
    rails = min(whole("channels", channels, most=_MOST_CHANNELS), len(graph.rails))
    if method.algorithm in IN_SWITCH and graph.layout.nodes > 1:  # every channel serves every head
        rails = len(graph.heads)
    choice = _schedule(context, graph, method, channels, rails)
    if not suits(context):
        warnings.append(
            "nccl runs on GPUs, and this cluster has no level called gpu: its ranks are taken for GPUs that "
            "reach each other at core_bandwidth. The preset dgx_h100 describes a node of GPUs."
        )
    elif not graph.nvlink and max(graph.layout.sizes) > 2:
        warnings.append(
            "without NVLink, NCCL often sends through the host's memory, which is not modelled. Unless the "
            "rates are calibrated, the real time may be several times as long."
        )
    return replace(
        choice,
        write=_using(model.protocol_of(graph, method, channels, rails), choice.write),
        parameters={**method._asdict(), "channels": channels, "gpu": graph.gpu},
        warnings=warnings + choice.warnings,
    )


def suits(context: Context) -> bool:
    return "gpu" in context.layout.parts.names


def ranges(context: Context) -> Ranges:
    usable = model.methods(Graph.of(context), context.goal.collective.name)
    algorithms, protocols = (dict.fromkeys(column) for column in zip(*usable, strict=True))
    return {"algorithm": [None, *algorithms], "protocol": [None, *protocols]}


def _allowed(
    graph: Graph, collective: str, algorithm: str | None, protocol: str | None
) -> tuple[list[Method], list[str]]:
    """The methods that are left to choose from, and warnings for what NCCL would ignore."""
    allowed, warnings = model.methods(graph, collective), []
    if algorithm is not None:
        algorithm = one_of("algorithm", algorithm, *dict.fromkeys(sum(ALGORITHMS.values(), ())))
        if forced := [each for each in allowed if each.algorithm == algorithm]:
            allowed = forced
        else:
            warnings.append(f"NCCL has no {algorithm} for this {collective}, so it chose as usual.")
    if protocol is not None:
        protocol = one_of("protocol", protocol, *PROTOCOLS)
        names = dict.fromkeys(each.algorithm for each in allowed)
        if not (allowed := [Method(name, protocol) for name in names if model.exists(name, protocol)]):
            raise ScenarioError(f"NCCL's {' or '.join(names)} cannot use the protocol {protocol}")
    return allowed, warnings


def _schedule(context: Context, graph: Graph, method: Method, channels: int, rails: int) -> Choice:
    layout, collective = context.layout, context.goal.collective
    if collective.transposes:
        return Choice(partial(schedules.all_to_all, graph=graph), symmetry=shifts(layout, layout.ranks))
    if method.algorithm in ("pat", "p2p"):
        return Algorithm.of(_STAND_INS[collective.name], collective.name).choose(context)
    if method.algorithm == "ring" and not collective.rooted:
        blocks = partial(schedules.block_rings, sums=collective.reduces)
        rings = partial(
            blocks if collective.has_blocks else schedules.allreduce_rings, graph=graph, rails=rails
        )
        return Choice(rings, symmetry=shifts(layout, layout.ranks * rails))
    least_bytes = channels * _CHUNK_BYTES[method.protocol]
    write: Callable[..., None]
    if method.algorithm in IN_SWITCH:
        least_bytes = model.nvls_chunk_bytes(graph, channels, context.count * context.item_bytes)
        write, filling, each = nvls, 2 + layout.nodes.bit_length(), 32
    elif collective.rooted:
        write = partial(schedules.chains, rails=rails, sums=collective.reduces)
        filling, each = 2 * layout.nodes + max(layout.sizes) // rails, 2 * rails
    else:
        write, filling, each = partial(schedules.trees, rails=rails), 3, 8 * rails
    chunks, warnings = _chunks(context, least_bytes, filling, each * layout.ranks)
    return Choice(partial(write, graph=graph, chunks=chunks), warnings=warnings)


def _chunks(context: Context, least_bytes: int, filling: int, operations: int) -> tuple[int, list[str]]:
    """As many as keep the pipeline full, within a schedule of bearable length.

    It takes as long to fill as `filling` chunks take to pass, and each chunk makes that many `operations`.
    """
    useful = max(1, min(-(-context.count * context.item_bytes // least_bytes), 16 * filling))
    chunks = min(useful, max(_FEWEST_CHUNKS, _OPERATIONS // operations))
    slower = (1 + filling / chunks) / (1 + filling / useful) - 1
    warning = f"nccl uses {chunks} chunks to keep the schedule small: the time may be {slower:.0%} too long."
    return chunks, [warning] * (slower > 0.1)


def _using(protocol: Protocol, write: Callable[..., None]) -> Callable[..., None]:
    @wraps(write)  # which keeps its signature: that says which of the call's arguments it takes
    def with_protocol(world: Group, *data: Any, **arguments: Any) -> None:
        world.use(protocol)
        write(world, *data, **arguments)

    return with_protocol
