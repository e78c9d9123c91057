"""Data parallelism: every rank has all the layers and a share of the batch."""

from __future__ import annotations

import heapq
from functools import cache

from emu.common.units import show_size
from emu.errors import ScenarioError
from emu.training.roles import (
    ALLREDUCE,
    BACKWARD,
    COLLECT,
    FORWARD,
    UPDATE,
    Action,
    Role,
    Workload,
    cut,
    even_sizes,
)

_LARGEST_BUCKET = 25 << 20  # as PyTorch's DistributedDataParallel


def roles(workload: Workload) -> list[Role]:
    """Both schedules reduce the same buckets, so they give the same bits."""
    everything, pipelined = range(workload.depth), workload.settings.schedule == "pipelined"
    buckets, written = _buckets(workload), []

    @cache
    def actions(samples: int, rank: int) -> list[Action]:
        early, late = [workload.work(FORWARD, everything, samples, rank)], list[Action]()
        for bucket in buckets:
            early.append(workload.work(BACKWARD, bucket, samples, rank))
            if (count := workload.total("parameters", bucket)) and len(workload.flops) > 1:
                (early if pipelined else late).append(Action(ALLREDUCE, bucket, values=count))
        return [*early, *late, Action(COLLECT), workload.work(UPDATE, everything, samples, rank)]

    for rank, share in enumerate(shares(workload, workload.memory(everything, 0))):
        samples = len(share)
        own = actions(samples, workload.like(rank))
        memory = workload.memory(everything, samples)
        check_fits(workload, rank, samples, memory, 'parallelism = "sharded" or "model"')
        written.append(Role(own, everything, [share], 1, memory, workload.loading(samples), pipelined))
    return written


def check_fits(workload: Workload, rank: int, samples: int, memory: int, remedy: str) -> None:
    if memory > workload.limits[rank]:
        raise ScenarioError(
            f"the model does not fit rank {rank}: with {samples} samples it needs {show_size(memory)}, "
            f"and cluster.memory is {show_size(workload.limits[rank])}. Try a smaller train.batch_size, "
            f'precision = "bfloat16", or {remedy}.'
        )


def shares(workload: Workload, held: int) -> list[range]:
    """Each rank's places in the batch, if it holds this many bytes besides its samples' activations."""
    batch, speeds = workload.settings.batch_size, workload.flops
    if batch < len(speeds):
        raise ScenarioError(
            f"train.batch_size: a batch of {batch} is too small for {len(speeds)} ranks, which need a sample "
            f"each. It counts all ranks' samples: set it to {len(speeds)} or more."
        )
    if workload.settings.batches == "equal":
        return cut(even_sizes(batch, len(speeds)))
    # Each sample goes to the rank that would finish it first, of those that have memory for it.
    rooms = [workload.room(range(workload.depth), rank, held) for rank in range(len(speeds))]
    sizes = [1] * len(speeds)
    queue = sorted((rooms[rank] < 2, 2 / speed, rank) for rank, speed in enumerate(speeds))
    for _ in range(batch - len(speeds)):
        rank = queue[0][2]
        sizes[rank] += 1
        heapq.heapreplace(queue, (sizes[rank] >= rooms[rank], (sizes[rank] + 1) / speeds[rank], rank))
    return cut(sizes)


def _buckets(workload: Workload) -> list[range]:
    """Whole layers, in the order in which the backward pass finishes them."""
    item, stop = workload.recipe.item_bytes, workload.depth
    quarter = workload.total("parameters", range(stop)) * item / 4
    size, buckets = workload.settings.bucket_size or min(quarter, _LARGEST_BUCKET), []
    for start in reversed(range(stop)):
        if not start or workload.total("parameters", range(start, stop)) * item >= size:
            buckets.append(range(start, stop))
            stop = start
    return buckets
