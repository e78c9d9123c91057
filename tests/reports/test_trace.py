import json
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest

from emu.reports.export import trace


def nanoseconds(microseconds):
    return round(microseconds * 1000)


def checked(events):
    """Hold events to the rules of Perfetto's JSON importer. Return slices by track, and arrows' ends."""
    named = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert len({tid for _, tid in named}) == len(named)
    assert {pid for pid, _ in named} <= {e["pid"] for e in events if e["name"] == "process_name"}
    tracks, ends = defaultdict(list), defaultdict(dict)
    for event in events:
        assert event["ph"] in "MXsf" and type(event["pid"]) is int
        if event["ph"] == "X":
            start, length = nanoseconds(event["ts"]), nanoseconds(event["dur"])
            assert start >= 0 and length > 0
            tracks[event["pid"], named[event["pid"], event["tid"]]].append((start, start + length, event))
        elif event["ph"] != "M":  # an arrow's end binds to the slice that is open on its track
            start, stop, around = tracks[event["pid"], named[event["pid"], event["tid"]]][-1]
            assert start < nanoseconds(event["ts"]) < stop
            assert event["ph"] == "s" or (event["bp"] == "e" and "s" in ends[event["id"]])
            assert event["ph"] not in ends[event["id"]]
            ends[event["id"]][event["ph"]] = around | {
                "rank": int(named[event["pid"], event["tid"]].split()[1])
            }
    assert all(before[1] <= after[0] for slices in tracks.values() for before, after in pairwise(slices))
    assert all(len(pair) == 2 for pair in ends.values())
    return tracks, [(pair["s"], pair["f"]) for pair in ends.values()]


@pytest.fixture
def traced(cli):
    def run(command, *words):
        Path("s.toml").write_text(
            '[cluster]\nnodes = 2\nranks_per_node = 2\n[run]\nclock = "virtual"\ncompute = "none"'
        )
        done = cli(command, "--json", "--trace", "t.json", "s.toml", *words)
        return done, json.loads(done.out)["runs"], json.loads(Path("t.json").read_text())["traceEvents"]

    return run


def test_a_real_run_has_a_track_per_lane_and_an_arrow_per_message(traced):
    _, runs, events = traced("run", "--set", "algorithm=[ring, fmcc_rt]", "--set", "size=128KiB")
    tracks, arrows = checked(events)
    assert sorted(name for pid, name in tracks if pid == 1) == [f"rank {rank} lane 0" for rank in range(4)]
    assert sum(pid == 2 for pid, _ in tracks) > 4
    for sender, receiver in arrows:
        assert (sender["args"]["peer"], receiver["args"]["peer"]) == (receiver["rank"], sender["rank"])
    for pid, run in enumerate(runs, 1):
        crossing = [s for s, r in arrows if s["pid"] == pid and s["rank"] // 2 != r["rank"] // 2]
        assert len(crossing) == run["network_messages"]
        assert 4 * sum(sender["args"]["elements"] for sender in crossing) == run["network_bytes"]
        last = max(slices[-1][1] for (owner, _), slices in tracks.items() if owner == pid)
        assert last == pytest.approx(run["time_s"] * 1e9, abs=20)


@pytest.mark.parametrize(
    ("phase", "fault"), [("X", {"dur": 1e6}), ("f", {"ts": 1e6}), ("f", {"id": -1}), ("s", {"ph": "M"})]
)
def test_the_check_catches_a_broken_trace(phase, fault, traced):
    *_, events = traced("predict")
    next(event for event in events if event["ph"] == phase).update(fault)
    with pytest.raises(AssertionError):
        checked(events)


def test_calls_in_flight_together_and_compute_have_their_own_tracks(traced):
    Path("job.py").write_text(
        "import emu, numpy as np\ncomm = emu.world()\n"
        "calls = [comm.allreduce(np.ones(9000, 'f'), wait=False) for _ in range(2)]\n"
        "comm.compute(2e-5)\n[call.wait() for call in calls]\n"
    )
    *_, events = traced("exec", "job.py")
    tracks, _ = checked(events)
    assert [piece[:2] for piece in tracks[1, "rank 3 compute"]] == [(0, 20_000)]
    assert len(tracks[1, "rank 3 lane 0"]) == len(tracks[1, "rank 3 lane 0, overlapping call 1"])


def test_a_large_trace_is_cut_and_says_so(traced, monkeypatch):
    monkeypatch.setattr(trace, "MAX_SLICES", 300)
    done, _, events = traced("predict", "--set", "sweep.cluster.nodes=[2, 8]")
    tracks, arrows = checked(events)
    assert 250 < sum(map(len, tracks.values())) <= 300
    assert sum(sender["pid"] == 1 for sender, _ in arrows) == 24
    assert "row 2 (ring, 8 nodes) has only the first" in done.err and "row 1" not in done.err


def test_a_failed_run_is_said_to_have_no_timeline(traced):
    done, _, events = traced("predict", "--set", 'faults=[{kind="kill", rank=1}]', "--html", "r.html")
    assert done.status == 3 and "has no timeline" in done.err
    assert checked(events) == ({}, [])
