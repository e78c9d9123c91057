"""FMCC-RT's settings, and a closed-form guess at their time. It only ranks them: it is never reported."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from emu.search.context import Context

_SAMPLED_PEERS = 8


class Settings(NamedTuple):
    shape: tuple[int, int, int]  # nodes in the first ring, in the second, and in the tree
    radix: int
    slice_count: int  # elements in a slice
    slices_per_chunk: int
    leaders: int
    window: int  # chunks that a leader keeps in flight
    rotate: bool
    move_root: bool
    overlap: bool

    @property
    def copies(self) -> int:
        """How many nodes are alike: those of the two rings. A tree tells its nodes apart."""
        return self.shape[0] * self.shape[1]


class Journey(NamedTuple):
    """One chunk's way through the network. Shares are of the chunk."""

    delay: float  # seconds of latency and overhead, end to end
    link: float  # seconds per byte on the links, end to end
    load: float  # seconds per byte that the average node's link is busy
    root_load: float  # what a tree's root adds to that
    added: float  # the share that is reduced on the way, end to end
    messages: float  # that the average node sends
    root_messages: float


class Estimate:
    def __init__(self, context: Context) -> None:
        self.context, network, layout = context, context.network, context.layout
        self.nodes = nodes = np.asarray(layout.cluster_nodes)
        self.ranks = max(layout.sizes)
        self.overhead = float(network.message_overhead[nodes].max())
        self.sync = float(network.sync_overhead[nodes].max()) if self.ranks > 1 else 0.0
        passes = network.memory_bandwidth[nodes] / 2.5  # a copy loads it twice, and a reduction three times
        rate = np.minimum(network.core_bandwidth[nodes], passes / layout.sizes)
        self.pass_time = context.item_bytes / float(rate.min())  # per element, with all cores at work
        self.add_time = context.item_bytes / float(network.core_bandwidth[nodes].min())
        self.level, self.journey = cache(self._level), cache(self._journey)

    def _level(self, stride: int, size: int, step: int, peers: int) -> tuple[float, float, float]:
        """While each node sends 1 to `peers` steps on: latency, and an element's time in one chunk or many.

        The nearest alone would not do: it is often in the same rack, and the others are not.
        """
        at, network = np.arange(len(self.nodes)), self.context.network
        position = at // stride % size
        distances = step * np.linspace(1, peers, min(peers, _SAMPLED_PEERS)).round().astype(int)
        to = at + ((position + distances[:, None]) % size - position) * stride
        links, latency = network.routes(np.tile(self.nodes, len(to)), self.nodes[to.ravel()])
        flows = np.bincount(links[links >= 0], minlength=len(network.capacity)) / len(to)
        # A link that carries one node's flows at most is its NIC's, and chunks go round all its NICs.
        spread = np.where(flows <= 1, flows / self.context.layout.parts.nics, flows)
        one, many = (float((load / network.capacity).max(initial=0)) for load in (flows, spread))
        return float(latency.mean()), one * self.context.wire_bytes, many * self.context.wire_bytes

    def _journey(self, shape: tuple[int, int, int], radix: int) -> Journey:
        a, b, c = shape
        delay = link = load = added = messages = 0.0
        for stride, size in ((1, a), (a, b)):
            if size > 1:
                latency, slowness, spread = self.level(stride, size, 1, 1)
                delay += 2 * (size - 1) * (latency + self.overhead)
                link += 2 * (size - 1) / size / stride * slowness
                load += 2 * (size - 1) / size / stride * spread
                added += (size - 1) / size / stride
                messages += 2 * (size - 1)
        root_load, children, step, piece = 0.0, 0, 1, 1 / (a * b)
        while step < c:
            here = min(radix, -(-c // step)) - 1
            latency, slowness, spread = self.level(a * b, c, step, here)
            # The last, partial level of a tree is shallower than the others.
            delay += 2 * latency * min(1, (c - step) / step) + (here + 1) * self.overhead
            link += 2 * here * piece * slowness
            load += 2 * (-(-c // step) - -(-c // (step * radix))) / c * piece * spread
            root_load += here * piece * spread
            children, step = children + here, step * radix
        return Journey(
            delay, link, load, root_load, added + children * piece, messages + 2 * (c - 1) / c, children
        )

    def operations(self, settings: Settings) -> int:
        """About how long the schedule is."""
        layout, slices = self.context.layout, -(-self.context.count // settings.slice_count)
        chunks = -(-slices // settings.slices_per_chunk)
        network = 2 * layout.nodes * chunks * self.journey(settings.shape, settings.radix).messages
        inside = 4 * slices + 2 * chunks + 4 if self.ranks > 1 else 0
        lanes = 4 * layout.nodes * min(chunks, settings.leaders * settings.window)
        return round(network + lanes + layout.ranks * (inside + 3))

    def seconds(self, settings: Settings) -> float:
        count, ranks, way = (
            max(self.context.count, 1),
            self.ranks,
            self.journey(settings.shape, settings.radix),
        )
        slices = -(-count // settings.slice_count)
        per_chunk = min(settings.slices_per_chunk, slices)
        chunks = -(-slices // per_chunk)
        chunk, leaders = min(count, per_chunk * settings.slice_count), min(settings.leaders, chunks)
        full_chunks = count / chunk

        # Inside the node: when the first and the last chunk are reduced, and what copying out takes.
        step = settings.slice_count * self.pass_time + self.sync if ranks > 1 else 0.0
        if settings.rotate:
            first, last = (-(-done // ranks) * ranks * step for done in (per_chunk, slices))
        else:
            first, last = ((done + ranks - 1) * step for done in (per_chunk, slices))
        copy = count * self.pass_time if ranks > 1 else 0.0

        # Chunks that set out together share the links, and so arrive together.
        in_flight = min(chunks, leaders * settings.window)
        together = min(in_flight, max(1, ranks // per_chunk) if settings.rotate else 1)
        own = way.messages * self.overhead + chunk * way.added * self.add_time
        queued = 1 + min(settings.window - 1, (together - 1) // leaders) / 2
        trip = way.delay + chunk * (way.link + queued * way.added * self.add_time) + ranks * self.sync
        trip += (together - 1) * chunk * way.load
        roots = min(chunks, settings.shape[2]) if settings.move_root else 1
        busy = count * (way.load + way.root_load * (1 / roots - 1 / settings.shape[2]))
        tail = copy * together / full_chunks if settings.overlap else copy
        leading = -(-chunks // leaders) * (
            own + way.root_messages / roots * self.overhead + ranks * self.sync
        )

        # Each of these could be the bottleneck. They hinder each other too, so the sum is softly the largest.
        steady = (
            last - first,
            busy * (1 - together / chunks),
            (-(-chunks // in_flight) - 1) * trip,
            max(0.0, last + leading + copy - first - tail - own - way.delay / 2),
        )
        return first + trip + tail + sum(part**4 for part in steady) ** 0.25
