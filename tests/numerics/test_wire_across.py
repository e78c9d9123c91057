"""`wire_across`: where inside a node the wire's format applies."""

import numpy as np
import pytest

import emu

LEVELS = [
    {"name": "pair", "count": 2, "link_bandwidth": "1 GB/s", "switch_reduces": True},
    {"name": "gpu", "count": 2, "link_bandwidth": "1 GB/s"},
]
SERVER = {"nodes": 1, "ranks_per_node": 4, "levels": LEVELS, "binding": "spread", "library": "none"}


def predicted(cluster=SERVER, collective="allreduce", **table):
    (row,) = emu.predict({"cluster": cluster, collective: {"size": "1 MiB"} | table}, errors=True)
    return row


@pytest.mark.parametrize("algorithm", ["ring", "in_network"])
def test_nothing_inside_a_node_is_narrowed_by_default(algorithm):
    plain, narrow = (predicted(algorithm=algorithm, wire=wire) for wire in ("float32", "nvfp4"))
    assert (narrow.time_s, narrow.lower_bound_s) == pytest.approx((plain.time_s, plain.lower_bound_s))
    assert narrow.relative_error < 1e-6 and any('wire_across = "gpu"' in each for each in narrow.warnings)


@pytest.mark.parametrize(
    ("wire", "share"), [("bfloat16", 1 / 2), ("float8_e4m3", 1 / 4), ("mxfp4", 17 / 128)]
)
def test_a_link_between_gpus_carries_the_wires_bytes(wire, share):
    two = SERVER | {"ranks_per_node": 2, "levels": LEVELS[1:]}
    row = predicted(two, "broadcast", algorithm="binomial_tree", wire=wire, wire_across="gpu")
    assert row.time_s == pytest.approx(share * 2**20 / 1e9, rel=0.02) and row.time_s >= row.lower_bound_s
    assert row.busiest_link["bytes"] == pytest.approx(share * 2**20) and row.relative_error > 1e-3


def reads_its_peer(world, data):
    other, total = 1 - world.rank, world.scratch(len(data))
    world.copy(total, data)
    world.signal(other), world.wait(other)
    world.reduce(total, world.peer_view(other, data))
    world.signal(other), world.wait(other)
    world.copy(data, total)


def test_a_peers_memory_is_read_through_the_wire_but_only_across_that_level():
    tensors = [np.full(8, 1 + 2.0**-12, np.float32), np.full(8, 2 + 2.0**-12, np.float32)]
    one_pair = SERVER | {"ranks_per_node": 2, "levels": [LEVELS[0] | {"count": 1}, LEVELS[1]]}
    with emu.Cluster(clock="virtual", iterations=1, **one_pair) as cluster:
        for across, total in (("gpu", 3), ("pair", 3 + 2.0**-11)):
            result = cluster.allreduce(tensors, algorithm=reads_its_peer, wire="bfloat16", wire_across=across)
            assert result.correct and all((output == total).all() for output in result.outputs)


def test_real_ranks_agree_with_the_replay_at_every_level():
    with emu.Cluster(clock="virtual", iterations=1, **SERVER | {"nodes": 2}) as cluster:
        for algorithm in ("ring", "fmcc_rt", "dpml", "hierarchical", "in_network"):
            for wire in ("bfloat16", "nvfp4"):
                errors = []
                for across in ("node", "gpu"):
                    result = cluster.allreduce(count=1001, algorithm=algorithm, wire=wire, wire_across=across)
                    assert result.correct, (algorithm, wire, across, result.warnings)
                    errors.append(result.relative_error)
                assert errors[0] < errors[1], (algorithm, wire)


def test_an_unknown_level_gets_the_nearest_name():
    with pytest.raises(emu.ScenarioError, match=r'no level "gpus".*gpu'):
        predicted(wire_across="gpus")
