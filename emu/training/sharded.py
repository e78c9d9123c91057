"""Sharded data parallelism: every rank has a share of the batch, and keeps one shard of each layer.

This is the scheme of PyTorch's FSDP. A layer's weights are gathered just before each pass over it, and
dropped after it. Its gradient is summed and scattered, so that each rank updates only its own shard.
"""

from __future__ import annotations

from functools import cache

from emu.training.data_parallel import check_fits, shares
from emu.training.roles import (
    ALL_GATHER,
    BACKWARD,
    COLLECT,
    FORWARD,
    REDUCE_SCATTER,
    UPDATE,
    Action,
    Role,
    Workload,
    shard_length,
)


def roles(workload: Workload) -> list[Role]:
    everything, ranks = range(workload.depth), len(workload.flops)
    prefetch, recipe = workload.settings.schedule == "pipelined", workload.recipe
    kept = sum(shard_length(layer.parameters, ranks) for layer in workload.model.layers)
    order = _order(workload, prefetch)
    held = kept * recipe.parameter_bytes + _most_whole(workload, order) * recipe.item_bytes
    written = []

    @cache
    def actions(samples: int, rank: int) -> list[Action]:
        passes = [
            workload.work(each.kind, each.layers, samples, rank) if each.kind in (FORWARD, BACKWARD) else each
            for each in order
        ]
        return [*passes, Action(UPDATE, everything, seconds=workload.update_seconds(kept, rank))]

    for rank, share in enumerate(shares(workload, held)):
        own = actions(len(share), workload.like(rank))
        memory = held + workload.activation_bytes(everything, len(share))
        check_fits(workload, rank, len(share), memory, "more ranks")
        written.append(Role(own, everything, [share], 1, memory, workload.loading(len(share)), prefetch))
    return written


def _order(workload: Workload, prefetch: bool) -> list[Action]:
    """Both passes with their calls. With prefetch, the next layer is gathered while this one is computed."""
    ranks, last = len(workload.flops), workload.depth - 1

    def start(kind: str, number: int) -> Action:
        shard = shard_length(workload.model.layers[number].parameters, ranks)
        return Action(kind, range(number, number + 1), values=shard if kind == ALL_GATHER else ranks * shard)

    passes = [(FORWARD, n) for n in range(last + 1)] + [(BACKWARD, n) for n in range(last, -1, -1)]
    # The last layer's two passes follow each other, so one gather serves both.
    gathers = [[] if (kind, n) == (BACKWARD, last) else [start(ALL_GATHER, n)] for kind, n in passes]
    actions = [*gathers[0]]
    for (kind, number), following in zip(passes, [*gathers[1:], []], strict=True):
        actions.append(Action(COLLECT, only=ALL_GATHER if prefetch else None))
        actions += following * prefetch
        actions.append(Action(kind, range(number, number + 1)))
        if kind == BACKWARD:  # one scatter at a time, which bounds the memory that whole gradients take
            actions += [Action(COLLECT, only=REDUCE_SCATTER), start(REDUCE_SCATTER, number)]
        if not prefetch:
            actions += [Action(COLLECT), *following]
    actions.append(Action(COLLECT))
    return [each for each in actions if each.values or each.kind not in (ALL_GATHER, REDUCE_SCATTER)]


def _most_whole(workload: Workload, order: list[Action]) -> int:
    """The most values of whole weights and whole gradients that a rank holds at once."""
    weights = gradients = scattering = most = 0
    for action in order:
        size = workload.total("parameters", action.layers)
        if action.kind == ALL_GATHER:
            weights += size
        elif action.kind == BACKWARD:
            gradients += size
        elif action.kind == REDUCE_SCATTER:
            scattering += size
        elif action.kind == COLLECT and action.only != ALL_GATHER:
            gradients, scattering = gradients - scattering, 0
        most = max(most, weights + gradients)
        if action.kind == BACKWARD or (action.kind == FORWARD and action.layers.stop < workload.depth):
            weights -= size
    return most
