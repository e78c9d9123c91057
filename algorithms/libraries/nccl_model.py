"""NCCL's own estimates, by which it picks an algorithm, a protocol and a number of channels.

The constants are those of src/graph/tuning.cc and src/enqueue.cc in NCCL's source. The estimates only choose.
The time that is reported comes from the schedule, which `emu/software/` prices.
"""

from __future__ import annotations

from math import inf
from typing import NamedTuple

from emu.algorithms.libraries.nccl_graph import GB, GPUS, NETWORK_SHARE, NVLS, Graph
from emu.schedule.protocol import Protocol

PROTOCOLS = LL, LL128, SIMPLE = ("ll", "ll128", "simple")
ALGORITHMS = {
    "allreduce": ("tree", "ring", "nvls", "nvls_tree"),
    "barrier": ("tree", "ring"),  # NCCL has none, and its users reduce one element
    "all_gather": ("ring", "pat"),
    "reduce_scatter": ("ring", "pat"),
    "broadcast": ("ring",),
    "reduce": ("ring",),
    **dict.fromkeys(("all_to_all", "gather", "scatter"), ("p2p",)),
}
IN_SWITCH = ("nvls", "nvls_tree")  # for one node, and for several
US = 1e-6


class Latencies(NamedTuple):
    """In microseconds: to launch the kernel, and for one step over each kind of link."""

    launch: float
    nvlink: float
    pcie: float
    network: float


_LATENCIES = {
    ("ring", LL): Latencies(6.6, 0.6, 1.0, 2.7),
    ("ring", LL128): Latencies(14.0, 1.9, 2.5, 4.0),
    ("ring", SIMPLE): Latencies(8.4, 3.4, 5.7, 14.0),
    ("tree", LL): Latencies(6.8, 0.6, 1.0, 5.0),
    ("tree", LL128): Latencies(14.0, 1.25, 1.9, 8.5),
    ("tree", SIMPLE): Latencies(8.4, 4.0, 4.0, 14.0),
    ("pat", SIMPLE): Latencies(8.0, 4.0, 4.0, 14.0),
    # NCCL has one figure for the launch and the way through the switch together.
    **{(algorithm, SIMPLE): Latencies(25.0, 0.0, 0.0, 20.9) for algorithm in IN_SWITCH},
}
_LATENCIES |= {("p2p", protocol): _LATENCIES["ring", protocol] for protocol in (LL, SIMPLE)}
# The tenths of its rate that NCCL expects of a tree, for each power of two from 64 bytes to 256 MiB.
_TREE_TENTHS = {
    LL: (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
    LL128: (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10),
    SIMPLE: (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
}
_BYTES_A_CHANNEL = {LL: 512 * 8, LL128: 640 * 8, SIMPLE: 512 * 64}  # threads, times the least for each
_STEP_BYTES = {LL: 32768, LL128: 576000, SIMPLE: 524288}  # of data, in one slot of a channel's buffer
# In a chain, a GPU passes a slot on while it comes in, and only a NIC waits for all of it. These shorter
# chunks, which wait at every GPU, stand for that. A long vector, which fills whole slots, gets the second.
_CHAIN_BYTES = {LL: (4096, 16384), LL128: (32768, 131072), SIMPLE: (131072, 524288)}
_LARGEST_P2P_LL = 16384


class Method(NamedTuple):
    algorithm: str
    protocol: str


def methods(graph: Graph, collective: str) -> list[Method]:
    """Those that NCCL considers on this machine, unless it is told otherwise."""
    return [
        Method(algorithm, protocol)
        for algorithm in ALGORITHMS[collective]
        for protocol in PROTOCOLS
        if exists(algorithm, protocol)
        if not (algorithm == "p2p" and protocol == LL and graph.hosts.nodes > 1)
        if not (graph.shares_hosts and (algorithm == "pat" or (protocol == LL128 and not graph.nvlink)))
        if algorithm not in IN_SWITCH or (graph.has_nvls and algorithm == IN_SWITCH[graph.hosts.nodes > 1])
    ]


def best(graph: Graph, collective: str, usable: list[Method], size: int) -> Method:
    # A ring adds its terms one by one, which 8-bit floats bear only for a few ranks.
    avoided = "ring" if graph.dtype.startswith("float8") and graph.hosts.ranks > 8 else None
    return min(usable, key=lambda each: (each.algorithm == avoided, estimate(graph, collective, each, size)))


def exists(algorithm: str, protocol: str) -> bool:
    return (algorithm, protocol) in _LATENCIES


def estimate(graph: Graph, collective: str, method: Method, size: int) -> float:
    """The seconds that NCCL expects. Sends and receives have no estimate, but a threshold."""
    (algorithm, protocol), ranks, nodes = method, graph.hosts.ranks, graph.hosts.nodes
    if algorithm == "p2p":
        return float((protocol == LL) != (size <= _LARGEST_P2P_LL * ranks))
    launch, hop, network = _latencies(graph, method)
    if algorithm in IN_SWITCH:
        latency = launch + 2 * (nodes.bit_length() - 1) * network
        return latency * US + size * 2 * (ranks - 1) / ranks / _nvls_bus_rate(graph)
    raw = graph.inside if graph.shares_hosts or nodes == 1 else inf
    if algorithm == "ring" and nodes > 1 and (rails := len(graph.rails)) >= max(*graph.hosts.sizes, 2):
        raw *= rails / (rails - 1)  # one of the rings leaves each GPU by its NIC, and spares its link
    if nodes > 1:  # between two nodes, a tree sends each byte once in each direction
        raw = min(raw, graph.network * (2 if algorithm == "tree" and nodes == 2 else 1))
    rate, height = _rate(graph, method, raw), nodes.bit_length() - 1
    if algorithm == "pat":
        return (launch + height * network / 3.5 + ranks * 2.8) * US + size / rate
    if algorithm == "tree":  # NCCL allows for a tree's waits, which our schedule has by itself
        rate = _rate(graph, method, 0.92 * raw) * (0.85 if graph.gpu in ("hopper", "blackwell") else 1)
        tenths = _TREE_TENTHS[protocol][size.bit_length() - 7] if 64 <= size < 2**29 else 10
        latency = launch + 2 * ((ranks // nodes - 1) * hop + height * network)
        return latency * US + 2 * size / (rate * tenths / 10)
    if collective in ("broadcast", "reduce"):
        step = hop if nodes == 1 else network
        return (launch + step * (1 if len(graph.rails) == 1 else ranks)) * US + size / rate
    laps = 1 if collective in ("all_gather", "reduce_scatter") else 2
    if nodes > 1:  # the CPU has to post every step
        hop = max(hop, 3.0 if protocol == SIMPLE else 1.0)
    latency = launch + laps * ((ranks - nodes) * hop + (nodes - 1) * network)
    if laps == 2 and protocol == SIMPLE and nodes > 1 and size >= 64 * graph.channels * ranks:
        latency *= 1.9 if graph.gpu == "volta" else 1.4
    return latency * US + size * laps * (ranks - 1) / ranks / rate


def _nvls_bus_rate(graph: Graph) -> float:
    """A GPU's link carries a block for every head, and a head's own block once more."""
    nvls, heads, nodes = NVLS[graph.gpu], len(graph.heads), graph.hosts.nodes
    nic = graph.nic * NETWORK_SHARE
    searched = min(graph.inside / (heads + 1), nvls.fastest * GB, nic)
    between = min(nic * (2 if nodes == 2 else 1), nvls.tree[nodes > 2] * GB) if nodes > 1 else inf
    return min(2 * searched * nvls.efficiency * (heads - 1), between * heads)


def channels_for(graph: Graph, method: Method, size: int) -> int:
    """A short vector gets fewer, so that every thread has enough to do."""
    ranks = graph.hosts.ranks
    if method.algorithm == "p2p":
        return graph.channels if method.protocol == SIMPLE else max(1, min(ranks - 1, graph.channels))
    if method.algorithm in IN_SWITCH:
        return NVLS[graph.gpu].channels[graph.hosts.nodes > 1]
    least = _BYTES_A_CHANNEL[method.protocol] * (ranks if method == ("ring", LL) else 1)
    return max(1, min(size // least, graph.channels))


def chunk_bytes(graph: Graph, collective: str, method: Method, channels: int, size: int) -> int:
    """What all channels together take in before they pass it on."""
    if method.algorithm in IN_SWITCH:
        return _nvls_chunk_bytes(graph, channels, size)
    chunk = _STEP_BYTES[method.protocol]
    if collective in ("broadcast", "reduce"):
        shortest, longest = _CHAIN_BYTES[method.protocol]
        return min(max(size // 256, channels * shortest), channels * longest)
    if method.algorithm != "tree":  # a ring that speaks `simple` takes four steps at once
        return channels * chunk * (4 if method.protocol == SIMPLE else 1)
    if method.protocol == LL128:  # it is halved until there are enough to fill the tree
        each = graph.hosts.ranks / graph.hosts.nodes
        depth = graph.hosts.nodes.bit_length() + 0.1 * each
        for fewest, shortest in ((64, 131072), (16, 32768)):
            while size // (channels * chunk) < depth * fewest / each and chunk > shortest:
                chunk //= 2
    return channels * chunk


def _nvls_chunk_bytes(graph: Graph, channels: int, size: int) -> int:
    """What all heads' channels take in at once. It is less for a vector that would make few such chunks."""
    at_once, nodes = channels * len(graph.heads), graph.hosts.nodes
    # By the KiB that one channel takes: the fewest chunks that the vector must make.
    fewest = {128: 64, 64: 8, 32: 2, 16: 0} if nodes == 1 else {128: 4 if nodes < 4 else inf, 64: 1, 32: 0}
    return next(at_once * kib * 1024 for kib in fewest if size >= fewest[kib] * at_once * kib * 1024)


def protocol_of(graph: Graph, method: Method, channels: int, rails: int) -> Protocol:
    """With the most that these channels can push."""
    gpu = GPUS[graph.gpu]
    each = {LL: gpu.ll[0] / gpu.channels, LL128: gpu.ring_ll128, SIMPLE: gpu.tree[0]}[method.protocol]
    rate = min(channels * each * GB, _rate(graph, method, inf))
    if method.algorithm == "nvls":
        rate = graph.inside * NVLS[graph.gpu].efficiency
    return Protocol(
        method.protocol, method.algorithm, rate, rails, graph.link * graph.rails.link_share(rails)
    )


def _latencies(graph: Graph, method: Method) -> tuple[float, float, float]:
    """To launch, for a step inside a node, and for a step between nodes."""
    own = _LATENCIES[method]
    # With one GPU in each node, no other step hides the network's.
    exposed = own if graph.shares_hosts else _LATENCIES["tree", method.protocol]
    return own.launch, own.nvlink if graph.nvlink else own.pcie, exposed.network


def _rate(graph: Graph, method: Method, raw: float) -> float:
    """What is left of a raw rate after the protocol's flags, and within what the channels can push."""
    gpu, nodes, rings = GPUS[graph.gpu], min(graph.hosts.nodes, 3) - 1, graph.rings * GB
    if method.algorithm != "tree":
        rate = {LL: min(raw / 2, gpu.ll[nodes] * GB), LL128: min(raw * 0.92, rings * gpu.ring_ll128)}
        return rate.get(method.protocol, raw) * (0.75 if method.algorithm == "pat" else 1)
    raw = min(raw, rings * gpu.tree[nodes])
    ll128 = min(raw * (120 / 128 if nodes else 7 / 9), rings * gpu.tree_ll128[nodes])
    return {LL: min(raw / 3.8, gpu.ll[nodes] * GB), LL128: ll128}.get(method.protocol, raw)
