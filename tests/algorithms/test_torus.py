"""The algorithms that are made for a torus or a dragonfly."""

from math import prod

import pytest

import emu
from tests.algorithms.plans import plan, traffic

FREE_NODES = {"core_bandwidth": "1e6 GB/s", "memory_bandwidth": "1e6 GB/s", "message_overhead": "1 ns"}


def times(shape, algorithms, size, **cluster):
    fabric = {"name": "torus", "shape": list(shape)}
    nodes = prod(shape)
    scenario = {"cluster": {"nodes": nodes, "fabric": fabric, **FREE_NODES, **cluster}}
    return [
        run.time_s for run in emu.predict(scenario | {"allreduce": {"algorithm": algorithms, "size": size}})
    ]


@pytest.mark.parametrize("shape", [[16], [12], [4, 8], [3, 6], [2, 1, 4, 2], [5, 3]], ids=str)
@pytest.mark.parametrize("name", ["swing", "torus"])
def test_any_shape_is_proved_and_sends_the_fewest_bytes(name, shape):
    nodes = prod(shape)
    count = nodes * 2 * sum(size > 1 for size in shape)
    planned = plan({"name": name, "shape": shape}, [1] * nodes, count)
    assert planned.proof.same_order_everywhere
    assert traffic(planned)[1] == [2 * 4 * count * (nodes - 1) // nodes] * nodes


def test_bines_partners_swing_from_side_to_side():
    schedule = plan("bine", [1] * 64, 64).schedule
    sends = schedule.network_sends
    assert schedule.peer[sends[schedule.rank[sends] == 0]][:6].tolist() == [1, 63, 3, 59, 11, 43]


def test_a_shape_that_does_not_hold_the_nodes_is_refused():
    with pytest.raises(emu.ScenarioError, match=r"shape \[2, 2\] holds 4 nodes, but the call has 6"):
        plan({"name": "swing", "shape": [2, 2]}, [1] * 6, 8)


@pytest.mark.parametrize("shape", [[8], [4, 4], [3, 3, 3]], ids=str)
def test_all_ports_take_a_one_port_rings_time_over_2k(shape):
    nodes, size = prod(shape), 27 * 2**22
    one_port = 2 * size * (nodes - 1) / nodes / 1.25e9
    assert times(shape, "torus", size, latency="1 ns") == [
        pytest.approx(one_port / (2 * len(shape)), rel=1e-3)
    ]


def test_swing_wins_at_a_middle_size():
    swing, *rivals = times(
        [8, 8], ["swing", "torus", "ring", "rabenseifner", "recursive_doubling"], "256 KiB"
    )
    assert swing < min(rivals)


def test_swing_fills_both_directions_of_every_link():
    """A port's quarter is halved in steps of 1, 1, 1, 1, 3 and 3 hops, and a link carries that many flows."""
    size, hops = 2**28, (1, 1, 1, 1, 3, 3)
    seconds = 2 * sum(size / 4 / 2 ** (step + 1) * flows for step, flows in enumerate(hops)) / 1.25e9
    assert times([8, 8], "swing", size, latency="1 ns") == [pytest.approx(seconds, rel=1e-3)]


def test_bine_sends_less_between_groups_unless_they_are_powers_of_two():
    def crossing(name, group):
        schedule = plan(name, [1] * 64, 6400, False).schedule
        sends = schedule.network_sends
        return schedule.count[sends][schedule.rank[sends] // group != schedule.peer[sends] // group].sum()

    assert crossing("bine", 9) < crossing("rabenseifner", 9)
    assert crossing("bine", 8) > crossing("rabenseifner", 8)


@pytest.mark.parametrize(("shape", "per_node"), [([8, 4], 1), ([6, 3], 2)], ids=str)
@pytest.mark.parametrize("name", ["swing", "torus"])
def test_their_symmetry_holds_on_a_torus(name, shape, per_node, monkeypatch):
    monkeypatch.setattr("emu.planning.choosing._FOLDED_ROW", 0)
    cluster = {"nodes": prod(shape), "ranks_per_node": per_node, "fabric": {"name": "torus", "shape": shape}}
    scenario = {"cluster": cluster, "allreduce": {"algorithm": name, "count": 4608 * 8}}
    folded, whole = emu.predict(scenario | {"sweep": {"run.symmetry": ["auto", "off"]}})
    assert folded.symmetry.startswith("folded") and folded.time_s == pytest.approx(whole.time_s, rel=1e-4)
