"""Bruck: step s packs the blocks whose remaining way has bit s set, and sends them to rank + 2^s.

Thakur, Rabenseifner and Gropp, "Optimization of collective communication operations in MPICH", 2005.
The highest bit goes first here, so that the blocks to pack lie in P-1 runs in all.
Each rank sends lg P messages and n lg P/2 bytes, in lg P steps. It runs on any number of ranks.
"""

import numpy as np

from emu.schedule.group import Group
from emu.schedule.symmetry import Symmetry, shifts
from emu.schedule.views import Blocks, View
from emu.search.context import Context


def bruck(group: Group, data: View, counts: np.ndarray) -> None:
    me, size = group.rank, group.size
    ways = np.arange(size)  # a block is known by the length of its whole way
    hops = [1 << step for step in reversed(range((size - 1).bit_length()))]
    movers = [ways[ways & hop > 0] for hop in hops]
    origins = [(me - (moving & -hop)) % size for hop, moving in zip(hops, movers, strict=True)]
    arrivals = [
        counts[origin, (origin + moving) % size] for origin, moving in zip(origins, movers, strict=True)
    ]

    # The store holds this rank's own blocks, in the order of their ways, and then all that arrives.
    given, ahead = int(counts[me].sum()), int(counts[me, :me].sum())
    store = group.scratch(given + sum(int(lengths.sum()) for lengths in arrivals))
    group.stage(store[: given - ahead], data[ahead:given])
    group.stage(store[given - ahead : given], data[:ahead])
    held, free = store.split(np.roll(counts[me], -me)), store[given:]
    for hop, moving, lengths in zip(hops, movers, arrivals, strict=True):
        runs = held[moving].merged(np.arange(0, len(moving), hop))
        packed, arrived = group.scratch(int(runs.counts.sum())), free[: int(lengths.sum())]
        group.copy(packed.split(runs.counts), runs)
        group.exchange(packed, (me + hop) % size, arrived, (me - hop) % size)
        held = _with(held, moving, arrived.start + np.cumsum(lengths) - lengths, lengths)
        free = free[len(arrived) :]
    group.copy(data.split(counts[:, me]), held[(me - ways) % size])


def _with(blocks: Blocks, positions: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> Blocks:
    changed = Blocks(blocks.whole, blocks.starts.copy(), blocks.counts.copy())
    changed.starts[positions], changed.counts[positions] = starts, counts
    return changed


def symmetry(context: Context) -> Symmetry:
    return shifts(context.layout, granule=context.layout.ranks)
