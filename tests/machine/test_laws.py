"""What any user assumes of a timing model, over every feature of the machine."""

from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import emu
from emu.algorithms.allreduce.rabenseifner import rabenseifner
from emu.machine.build import build
from emu.planning.bounds import lower_bound
from emu.planning.what_if import doubled, keys_of, twice_as_good
from emu.scenario.document import with_cluster_keys
from emu.timing.conditions import Conditions
from emu.timing.pricing import repriced
from emu.timing.timeline import play, time_at
from tests.algorithms.plans import plan_on
from tests.machine.clusters import clusters, scaled
from tests.machine.networks import machine
from tests.machine.timed import messages, seconds, timeline

CALLS = [
    ("allreduce", name) for name in ("ring", "rabenseifner", "direct", "binomial_tree", "parameter_server")
]
CALLS += [("all_gather", "ring"), ("reduce_scatter", "direct"), ("all_to_all", "pairwise")]
CALLS += [("broadcast", "binomial_tree"), ("gather", "direct")]
SHARING_MEMORY = [("allreduce", "dpml"), ("allreduce", "hierarchical"), ("all_gather", "hierarchical")]
counts = st.sampled_from([1, 1000, 100_003])


def timed(cluster, call, count, **table):
    built = machine(**cluster)
    plan = plan_on(built, call[1], count, collective=call[0], proved=False, **table)
    return play(plan.costs, Conditions(built, (), 0)).seconds, lower_bound(plan.spec, built)


@settings(max_examples=40)
@given(clusters(), st.sampled_from(CALLS + SHARING_MEMORY), counts)
def test_scaling_all_rates_and_times_scales_the_result(cluster, call, count):
    time, bound = timed(cluster, call, count)
    assert timed(scaled(cluster, 4), call, count) == pytest.approx((time / 4, bound / 4), rel=1e-6)


@settings(max_examples=120)
@given(clusters(), st.sampled_from(CALLS + SHARING_MEMORY), st.sampled_from([1000, 2**22]), st.booleans())
def test_no_time_is_below_the_lower_bound(cluster, call, count, narrow):
    fast = {"core_bandwidth": "1 PB/s", "memory_bandwidth": "1 PB/s"}  # so that links come near their limits
    time, bound = timed(cluster | fast, call, count, **{"wire": "bfloat16"} if narrow else {})
    assert time >= bound * (1 - 1e-9)


@settings(max_examples=40)
@given(clusters(fewest_nodes=2), counts, st.data())
def test_renumbering_the_nodes_changes_nothing(cluster, count, data):
    cluster = {key: value for key, value in cluster.items() if key not in ("links", "fabric")}
    cluster |= {"nodes_per_rack": 1} if "nodes_per_rack" in cluster else {}
    assume(cluster.get("levels", [{}])[0].get("nodes_per_switch", 1) == 1)
    order = data.draw(st.permutations(range(cluster["nodes"])))
    moved = {
        key: [value[node] for node in order]
        if isinstance(value, list) and key not in ("levels", "nic_slots")
        else value
        for key, value in cluster.items()
    }
    layout = machine(**moved).layout
    ranks = [rank for node in range(layout.nodes) for rank in layout.ranks_of(order.index(node))]
    renumbered = seconds(lambda world, vector: rabenseifner(world.subgroup(ranks), vector), 4 * count, moved)
    assert renumbered == pytest.approx(seconds(rabenseifner, 4 * count, cluster), rel=1e-9)


@settings(max_examples=60)
@given(clusters(), counts, st.data())
def test_nothing_faster_adds_to_a_messages_own_time(cluster, count, data):
    ranks = machine(**cluster).layout.ranks
    assume(ranks > 1)
    lone = messages(data.draw(st.lists(st.integers(0, ranks - 1), min_size=2, max_size=2, unique=True)))
    before = timeline(lone, 4 * count, cluster)
    built = machine(**cluster)
    # A table of message times states the sum of these, so what one of them gains goes to the flight.
    in_table = (
        {"latency", "message_overhead", "message_gap", "bandwidth"} if "message_time" in cluster else set()
    )
    for key in sorted(set(keys_of(built)) - in_table - {"links"}):
        with suppress(emu.ScenarioError):
            better = build(with_cluster_keys(built.settings, {key: twice_as_good(built, key)}))
            assert time_at(repriced(before.costs, better), better, better.capacity) <= before.seconds * (
                1 + 1e-9
            )
    node = data.draw(st.integers(0, cluster["nodes"] - 1))
    on_torus = cluster.get("fabric", {}).get("name") == "torus"  # whose links are all alike
    for key in ["message_overhead"] if on_torus else ["bandwidth", "latency", "message_overhead"]:
        values = cluster[key] if isinstance(cluster[key], list) else [cluster[key]] * cluster["nodes"]
        faster = [scaled(value, 8) if at == node else value for at, value in enumerate(values)]
        assert seconds(lone, 4 * count, cluster | {key: faster}) <= before.seconds * (1 + 1e-9)


GPUS = [{"name": "gpu", "count": 4, "link_bandwidth": "30000000000 B/s"}]
NUMA = [{"name": "numa", "count": 2, "memory_bandwidth": "9000000000 B/s"}]


@pytest.mark.parametrize(
    ("key", "size", "cluster"),
    [
        ("bandwidth", "4 MiB", {"nodes": 4, "bandwidth": "1000000000 B/s"}),
        ("latency", "64 B", {"nodes": 4, "latency": "50000 ns"}),
        ("message_overhead", "64 B", {"nodes": 4, "message_overhead": "90000 ns"}),
        ("sync_overhead", "64 B", {"ranks_per_node": 4, "sync_overhead": "900 ns"}),
        ("call_overhead", "64 B", {"nodes": 2, "call_overhead": "900000 ns"}),
        ("core_bandwidth", "4 MiB", {"ranks_per_node": 8, "core_bandwidth": "1000000000 B/s"}),
        ("memory_bandwidth", "4 MiB", {"ranks_per_node": 8, "memory_bandwidth": "45000000000 B/s"}),
        ("uplink_bandwidth", "4 MiB", {"nodes": 4, "nodes_per_rack": 2, "uplink_bandwidth": "200000000 B/s"}),
        ("gpu.link_bandwidth", "4 MiB", {"ranks_per_node": 4, "levels": GPUS}),
        ("numa.memory_bandwidth", "4 MiB", {"ranks_per_node": 8, "levels": NUMA}),
    ],
)
def test_doubling_what_the_explanation_names_gains_the_most(key, size, cluster):
    def predict(cluster):
        (run,) = emu.predict(
            {"cluster": {"nodes": 1, "library": "none"} | cluster, "allreduce": {"size": size}}
        )
        return run

    run, changed = predict(cluster), "levels" if "." in key else key
    assert run.explanation.partition(":")[0].rstrip(")").replace("(", "").split()[-1] == key
    built = machine(**{"nodes": 1} | cluster)
    times = doubled(plan_on(built, "ring", run.count), Conditions(built, (), 0), keys_of(built))
    assert min(times, key=times.get) == key
    assert times[key] == pytest.approx(predict(cluster | {changed: scaled(cluster[changed], 2)}).time_s)
    assert times[key] < 0.7 * run.time_s
    assert {"latency", "message_overhead", "sync_overhead", "call_overhead"} < set(times)
