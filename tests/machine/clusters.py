"""A hypothesis strategy for `[cluster]` tables. Each new feature of the machine belongs in it.

Rates are written in B/s and times in ns, so that `scaled` can find them.
"""

import re

import numpy as np
from hypothesis import strategies as st

rates = st.integers(1, 64).map(lambda n: f"{n * 10**9} B/s")
few_links = st.sampled_from([0, 0, 1, 2])
times = st.integers(1, 5000).map(lambda n: f"{n} ns")


def per_node(values, nodes):
    return values | st.lists(values, min_size=nodes, max_size=nodes)


@st.composite
def wired_levels(draw):
    """GPUs in uneven numbers and rates: on wires, in a PCIe tree, or on a switch for several nodes."""
    slow = st.integers(1, 32).map(lambda n: f"{n * 10**9} B/s")  # PCIe, even when they are scaled
    drawn, total = [], 1
    for name in draw(st.sampled_from([["gpu"], ["pair", "gpu"], ["socket", "switch", "gpu"]])):
        count = draw(per_node(st.integers(1, 4 if total == 1 else 2), total))
        total = sum(count) if isinstance(count, list) else count * total
        level = {"name": name, "count": count, "link_bandwidth": draw(per_node(slow, total))}
        kind = draw(st.sampled_from(["switch", "mesh", "matrix"]))
        if kind == "matrix":
            links = np.triu(
                np.reshape(draw(st.lists(few_links, min_size=total**2, max_size=total**2)), (total, -1)), 1
            )
            if not drawn or "wiring" in drawn[-1]:  # nothing above can stand in for a missing link
                links += np.eye(total, k=1, dtype=int)
            level["wiring"] = (links + links.T).tolist()
        elif kind == "mesh":
            level["wiring"] = kind
        elif not drawn:
            level["nodes_per_switch"] = draw(st.integers(1, 3))
        drawn.append(level)
    drawn[-1] |= {"cores": 6, "memory_bandwidth": draw(per_node(rates, total))}
    return drawn


@st.composite
def nic_slots(draw, nics):
    slots = [{"nics": list(range(nics)), "link_bandwidth": draw(rates), "crosses_cpu": draw(st.booleans())}]
    return [*slots, {"nics": [nics - 1], "link_bandwidth": draw(rates), "beside": [0]}]


@st.composite
def levels(draw):
    drawn = []
    for name in draw(st.sampled_from([["gpu"], ["socket"], ["socket", "l3"], ["socket", "numa", "core"]])):
        optional = {"link_bandwidth": rates, "sync_overhead": times}
        level = draw(
            st.fixed_dictionaries({"name": st.just(name), "count": st.integers(1, 3)}, optional=optional)
        )
        if draw(st.booleans()):
            level |= {
                "cache_size": draw(st.sampled_from([2**12, 2**16, 2**20])),
                "cache_bandwidth": draw(rates),
            }
        drawn.append(level)
    if draw(st.booleans()) or name == "gpu":
        draw(st.sampled_from(drawn))["memory_bandwidth"] = draw(rates)
    drawn[-1]["cores"] = 6
    return drawn


@st.composite
def networks(draw, nodes):
    """The keys that say what joins this many nodes."""
    kind = draw(st.sampled_from(["switch", "table", "racks", "links", "fat_tree", "dragonfly", "torus"]))
    if kind == "table":
        return {"message_time": {"8 B": draw(times), "64 KiB": f"{draw(st.integers(5000, 90000))} ns"}}
    if kind == "racks":
        return {"nodes_per_rack": draw(st.integers(1, 3)), "uplink_bandwidth": draw(rates)}
    if kind == "links" and nodes > 1:
        ends = [(node, draw(st.integers(0, node - 1))) for node in range(1, nodes)]
        return {
            "links": [{"a": a, "b": b, "bandwidth": draw(rates), "latency": draw(times)} for a, b in ends]
        }
    if kind == "torus":
        return {
            "fabric": draw(fabrics(kind, nodes)),
            "nics": 1,
            "bandwidth": draw(rates),
            "latency": draw(times),
        }
    return {"fabric": draw(fabrics(kind, nodes))} if kind in ("fat_tree", "dragonfly") else {}


@st.composite
def fabrics(draw, name, nodes):
    few = st.integers(1, 3)
    keys = {"other_traffic": st.sampled_from([0, 0.3]), "seed": few}
    keys["placement"] = st.sampled_from(["packed", "scattered", "shuffled"])
    if name == "torus":
        keys["shape"] = st.sampled_from([[5], [6], [2, 3], [4, 2], [2, 2, 2]])
    else:
        keys |= {
            "nodes": st.integers(nodes + 1, 9),
            "nodes_per_switch": st.integers(1, 2),
            "hop_latency": times,
        }
        keys["routing"] = st.sampled_from(["adaptive", "ecmp", "destination"])
    if name == "fat_tree":
        keys |= {"oversubscription": st.sampled_from([1, 1.5, 4]), "rails": st.booleans()}
        keys |= {"tiers": st.just(3), "core_oversubscription": few} if draw(st.booleans()) else {}
    if name == "dragonfly":
        keys |= {"switches_per_group": few, "global_links": few, "global_latency": times}
        keys |= {"local_bandwidth": rates, "global_bandwidth": rates}
    return {"name": name, **draw(st.fixed_dictionaries(keys))}


@st.composite
def clusters(draw, fewest_nodes=1):
    nodes = draw(st.integers(fewest_nodes, 4))
    cluster = {"nodes": nodes, "ranks_per_node": draw(per_node(st.integers(1, 4), nodes))}
    cluster |= {"nics": draw(st.integers(1, 3)), "call_overhead": draw(st.just("0 ns") | times)}
    for key in ("bandwidth", "core_bandwidth", "memory_bandwidth"):
        cluster[key] = draw(per_node(rates, nodes))
    for key in ("latency", "message_overhead", "sync_overhead"):
        cluster[key] = draw(per_node(times, nodes))
    if draw(st.integers(0, 3)):
        cluster |= {
            "levels": draw(levels() | wired_levels()),
            "binding": draw(st.sampled_from(["spread", "packed", "cyclic"])),
        }
    cluster |= draw(networks(nodes))
    if not draw(st.integers(0, 3)):
        cluster["nic_slots"] = draw(nic_slots(cluster["nics"]))
    return cluster


def scaled(value, factor):
    """A table, or any part of one, that many times faster in every rate and every time."""
    if isinstance(value, dict):
        return {key: scaled(item, factor) for key, item in value.items()}
    if isinstance(value, list):
        return [scaled(item, factor) for item in value]
    if isinstance(value, str) and (found := re.fullmatch(r"([\d.]+) (B/s|ns)", value)):
        return f"{float(found[1]) * (factor if found[2] == 'B/s' else 1 / factor)} {found[2]}"
    return value
