"""Rows of plain messages: each is sent from rank 0 to a rank as far away as its scope says."""

from __future__ import annotations

from collections import defaultdict
from statistics import median

import numpy as np

from emu.calibration.fit.description import Description
from emu.calibration.fit.timings import Call, Timing
from emu.calibration.readers.measurements import BETWEEN_NODES, Probe
from emu.calibration.readers.mixtures import refuse_unlike_messages
from emu.common.names import plain
from emu.errors import ScenarioError
from emu.machine.build import build
from emu.scenario.levels import totals

_SHORT = 1024  # a ping-pong's longer messages stay in their reader's cache, unlike a collective's
# In a stream, tiny messages follow one another after the sender's overhead, and long ones at the link's rate.
# Between these sizes a real NIC overlaps the two, which ours does not.
_TINY, _LONG = 64, 2**16


def of_one_memory(probes: list[Probe], buffer: str | None, usual: str, notes: list[str]) -> list[Probe]:
    """`buffer` is the memory that the user asks for, and `usual` the one to take where there are both."""
    buffers = {probe.buffer for probe in probes}
    if buffer and buffer not in buffers:
        raise ScenarioError(f"--buffer: no latency or bandwidth row is of {buffer} memory. Leave it out.")
    if len(buffers) > 1 and not buffer:
        notes.append(f"Used the latency and bandwidth of {usual} memory. Pick the other with --buffer.")
    return [probe for probe in probes if len(buffers) == 1 or probe.buffer == (buffer or usual)]


def message_rows(probes: list[Probe], description: Description, notes: list[str]) -> list[Timing]:
    repeats: dict[tuple[str, bool, int], list[tuple[float, str]]] = defaultdict(list)
    for probe in probes:
        if probe.pairs > 1:
            notes.append("Left out the messages of several pairs at once.")
        elif probe.scope != BETWEEN_NODES and probe.size > _SHORT:
            notes.append(f"Of the messages inside a node, used only those up to {_SHORT:,} bytes.")
        else:
            if probe.seconds:
                repeats[probe.scope, False, probe.size].append((probe.seconds, probe.source))
            if probe.rate and probe.scope == BETWEEN_NODES and not _TINY < probe.size < _LONG:
                repeats[probe.scope, True, probe.size].append((probe.size / probe.rate, probe.source))
    refuse_unlike_messages(list(repeats.values()))
    quickest: dict[str, float] = {}
    for (scope, _, _), found in sorted(repeats.items()):
        quickest.setdefault(scope, min(found)[0])
    inside = [scope for scope in sorted(quickest, key=quickest.__getitem__) if scope != BETWEEN_NODES]
    places, rows = {BETWEEN_NODES: (2, 1, 1)} | _places(inside, description, notes), []
    for (scope, streamed, size), found in repeats.items():
        if scope in places:
            nodes, each, peer = places[scope]
            call, seconds = Call("broadcast", peer=peer, streamed=streamed), median(time for time, _ in found)
            rows.append(Timing(nodes, each, size, seconds, found[0][1], "slowest", call))
    return rows


def _places(scopes: list[str], description: Description, notes: list[str]) -> dict[str, tuple[int, int, int]]:
    """For scopes inside a node, quickest first: the nodes, the ranks in each, and the peer of rank 0."""
    if not scopes:
        return {}
    levels, shape = description.levels, description.settings
    in_a_part = (levels[-1].cores if levels else None) or (1 if description.has_gpus else 2)
    each = totals(levels)[-1] * in_a_part if levels else in_a_part
    layout = build(shape.model_copy(update={"nodes": 1, "ranks_per_node": [each], "fabric": None})).layout
    # How many levels each rank shares with rank 0, and the first rank for each such number.
    shared = sum((layout.part_of(level.name) == 0 for level in levels), np.zeros(each, int))
    peers = {int(depth): 1 + int(np.argmax(shared[1:] == depth)) for depth in np.unique(shared[1:])}
    depths = {"same_node": 0, "intra_node": 0}
    for at, level in enumerate(levels):
        depths |= {f"same_{level.name}": at + 1} | {
            f"{word}_{level.name}": at for word in ("other", "cross", "inter")
        }
    named = {scope: depths[plain(scope)] for scope in scopes if depths.get(plain(scope)) in peers}
    if len(named) < len(scopes) == len(peers):
        named = dict(zip(scopes, sorted(peers, reverse=True), strict=True))
        notes.append(f"Took {', '.join(scopes)} for the node's distances, from the nearest to the farthest.")
    known = ", ".join(name for name in depths if depths[name] in peers and name.startswith(("same", "other")))
    for scope in scopes:
        if scope not in named:
            notes.append(
                f"Left out the messages of the scope {scope}, which names no distance in this node. "
                f"These would: {known}."
            )
    return {scope: (1, each, peers[depth]) for scope, depth in named.items()}
