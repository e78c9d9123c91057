"""RCCL's own estimates, by which it picks an algorithm, a protocol and a number of channels.

The constants are those for the MI300X: tuning_model_5 of src/graph/tuning.cc in RCCL's source, and the ranges
of its tools/msccl-algorithms/.
"""

from __future__ import annotations

from emu.algorithms.libraries import nccl_model
from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.nccl_model import US, Method
from emu.schedule.protocol import LL, SIMPLE, Protocol

ALGORITHMS = {
    **dict.fromkeys(("all_gather", "reduce_scatter", "broadcast", "reduce"), ("ring",)),
    **dict.fromkeys(("all_to_all", "gather", "scatter"), ("p2p",)),
    "allreduce": ("tree", "ring", "allpairs"),
    "barrier": ("tree", "ring"),
}
# In microseconds: to launch the kernel, for a step inside a node, and for a step between nodes.
_LATENCIES = {
    ("tree", LL): (12, 0.9, 10.5),
    ("tree", SIMPLE): (17, 2.3, 25),
    ("ring", LL): (12, 0.8, 9.5),
    ("ring", SIMPLE): (17, 2.1, 320),
}
# The share of the links' rate that it expects, on up to two nodes and on more.
_SHARES = {("tree", LL): (0.06, 0.06), ("tree", SIMPLE): (0.11, 0.59), ("ring", LL): (0.08, 0.08)}
# The tenths of that which are left, from each power of two of bytes on. A ring in one node keeps all.
_TENTHS = {
    ("tree", LL): {0: 1, 12: 10, 17: 6, 18: 10, 19: 9, 20: 10, 22: 1},
    ("tree", SIMPLE): {0: 1, 21: 7, 22: 10, 32: 8},
    ("ring", LL): {0: 1, 16: 10, 17: 2, 18: 10, 19: 4, 21: 1, 22: 2, 24: 1},
    ("ring", SIMPLE): {0: 1, 29: 8, 30: 10},
}
_ALL_PAIRS = {LL: range(524288), SIMPLE: range(524288, 11534337)}  # bytes, on the eight GPUs of one node
_BYTES_A_CHANNEL, _CHANNELS_A_RAIL, _MOST_CHANNELS = {LL: 256 * 8, SIMPLE: 256 * 64}, 4, 64


def methods(graph: Graph, collective: str) -> list[Method]:
    one_node = graph.hosts.nodes == 1
    return [
        Method(algorithm, protocol)
        for algorithm in ALGORITHMS[collective]
        for protocol in (LL, SIMPLE)
        if algorithm != "allpairs" or (one_node and graph.hosts.ranks == 8)
        if (algorithm, protocol) != (("tree", SIMPLE) if one_node else ("p2p", LL))
    ]


def exists(algorithm: str, protocol: str) -> bool:
    return protocol in (LL, SIMPLE)


def best(graph: Graph, collective: str, usable: list[Method], size: int) -> Method:
    return min(usable, key=lambda method: _estimate(graph, collective, method, size))


def _estimate(graph: Graph, collective: str, method: Method, size: int) -> float:
    ranks, nodes = graph.hosts.ranks, graph.hosts.nodes
    if method.algorithm == "p2p":
        return nccl_model.estimate(graph, collective, method, size)
    if method.algorithm == "allpairs":  # it has no estimate, and is taken wherever it applies
        return 0 if size in _ALL_PAIRS[method.protocol] else 1e9 + (method.protocol == LL)
    launch, hop, network = _LATENCIES[method]
    rate = graph.inside if nodes == 1 else min(graph.inside, graph.network)
    rate *= _SHARES.get(method, (1, 1))[nodes > 2]
    if method.algorithm == "tree" or nodes > 1:
        tenths = _TENTHS[method]
        rate *= tenths[max(power for power in tenths if power < max(size.bit_length(), 1))] / 10
    if method.algorithm == "tree":
        latency = launch + 2 * ((ranks // nodes - 1) * hop + (nodes.bit_length() - 1) * network)
        return latency * US + 2 * size / rate
    if collective in ("broadcast", "reduce"):
        return (
            launch + ranks * (hop if nodes == 1 else _LATENCIES["tree", method.protocol][2])
        ) * US + size / rate
    laps = 1 if collective in ("all_gather", "reduce_scatter") else 2
    if nodes > 1:  # the CPU has to post every step
        hop = max(hop, 3.0 if method.protocol == SIMPLE else 1.0)
    latency = launch + laps * ((ranks - nodes) * hop + (nodes - 1) * network)
    return latency * US + size * laps * (ranks - 1) / ranks / rate


def channels_for(graph: Graph, method: Method, size: int) -> int:
    most = min(_CHANNELS_A_RAIL * len(graph.rails), _MOST_CHANNELS)
    if method.algorithm in ("p2p", "allpairs"):
        return most
    least = _BYTES_A_CHANNEL[method.protocol] * (graph.hosts.ranks if method == ("ring", LL) else 1)
    return max(1, min(size // least, most))


def chunk_bytes(graph: Graph, collective: str, method: Method, channels: int, size: int) -> int:
    """As in NCCL, but a tree's chunks are halved until there are enough to fill it (src/enqueue.cc)."""
    chunk = nccl_model.chunk_bytes(graph, collective, method, channels, size)
    if method == ("tree", SIMPLE):
        depth = graph.hosts.ranks // graph.hosts.nodes + graph.hosts.nodes.bit_length() - 2
        for fewest, shortest in ((8, 131072), (4, 65536), (1, 32768)):
            while size // chunk < depth * fewest and chunk > channels * shortest:
                chunk //= 2
    return chunk


def protocol_of(graph: Graph, method: Method, channels: int, rails: int) -> Protocol:
    """RCCL states no limit for a channel's rate."""
    return Protocol(method.protocol, method.algorithm, rails=rails)
