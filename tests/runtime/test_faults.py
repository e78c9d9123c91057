"""Every kind of fault, on both clocks, for a plain all-reduce and for users' code."""

import os
import time

import numpy as np
import pytest

import emu

pytestmark = pytest.mark.parametrize("clock", ["virtual", "wall"])
COUNT = 25_000  # a ring of two at 1 MB/s then takes 0.1 s


def cluster_with(clock, *faults, nodes=2, **more):
    settings = {"bandwidth": "1 MB/s", "compute": "none", "iterations": 1, "dilation": 1} | more
    return emu.Cluster(nodes, clock=clock, faults=faults, **settings)


def survive(comm, folder):
    """Count the calls that succeed, and see that later ones fail too."""
    for done in range(3):
        try:
            comm.allreduce(np.ones(COUNT, np.float32))
        except emu.RankFailedError as error:
            with pytest.raises(emu.RankFailedError):
                comm.barrier()
            return done, error.rank
        # On the wall clock the victim could die while a slow survivor is still in the call before.
        (folder / str(comm.rank)).touch()
        while not (folder / "0").exists():
            time.sleep(0.001)
    return None


def test_a_killed_rank(clock):
    with cluster_with(clock, {"kind": "kill", "rank": 5, "at": "50 ms"}, nodes=8) as cluster:
        with pytest.raises(emu.RankFailedError, match=r"rank 5 \(node 5\) was killed by SIGKILL at 50 ms"):
            cluster.allreduce(count=COUNT)
        assert cluster.allreduce(count=8).correct  # on new ranks


@pytest.mark.parametrize(("kind", "error"), [("kill", emu.RankFailedError), ("freeze", emu.RankTimeoutError)])
def test_survivors_hear_of_it(clock, kind, error, tmp_path):
    with cluster_with(clock, {"kind": kind, "rank": 1, "at_call": 2}, timeout="1 s") as cluster:
        with pytest.raises(error) as caught:
            cluster.run(survive, tmp_path)
        survivor, victim = cluster.last_job.ranks
    assert caught.value.rank == 1 and victim.ended_by == "fault"
    assert (survivor.ended_by, survivor.value) == ("self", (1, 1))
    assert cluster.last_job.faults[0]["fired_at_s"] > 0.1


def test_a_link_that_stays_cut(clock):
    with cluster_with(clock, {"kind": "cut", "node": 1, "at": "10 ms"}, timeout="1 s") as cluster:
        with pytest.raises(emu.RankTimeoutError, match="cut"):
            cluster.run(lambda comm: comm.allreduce(np.ones(COUNT)))
        with pytest.raises(emu.RankTimeoutError, match="cut"):
            cluster.allreduce(count=COUNT)


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ({"kind": "delay", "rank": 1, "by": "60 ms"}, 0.16),
        ({"kind": "slow", "what": "link", "node": 0, "factor": 2}, 0.2),
        ({"kind": "slow", "what": "compute", "node": 0, "factor": 10_000}, 0.17),
        ({"kind": "cut", "node": 0, "at": "20 ms", "until": "90 ms"}, 0.17),
        ({"kind": "freeze", "rank": 0, "at": "20 ms", "until": "120 ms"}, 0.17),
    ],
)
def test_faults_that_cost_time(clock, fault, seconds):
    with cluster_with(clock, fault) as cluster:
        result = cluster.allreduce(count=COUNT)
    with cluster_with(clock, fault) as cluster:
        cluster.run(lambda comm: comm.allreduce(np.ones(COUNT, np.float32)))
    for run in (result, cluster.last_job):
        assert run.predicted_s == pytest.approx(seconds, rel=0.002)
        assert run.faults[0]["fired_at_s"] is not None and run.time_s > 0.97 * seconds
        assert run.time_s < 1.1 * seconds or run.host_bound


def test_a_flipped_bit(clock):
    with cluster_with(clock, {"kind": "corrupt", "rank": 0, "at_call": 2}) as cluster:
        assert [cluster.allreduce(count=100).correct for _ in range(3)] == [True, False, True]
    with cluster_with(clock, {"kind": "corrupt", "rank": 0, "at_call": 2}) as cluster:
        wrong = cluster.run(lambda comm: [int((comm.allreduce(np.ones(4)) != 2).sum()) for _ in range(3)])
    assert wrong == [[0, 1, 0]] * 2


def test_expect_names_a_failure_and_a_fault_must_fire(clock):
    tables = {"cluster": {"nodes": 2}, "run": {"clock": clock, "iterations": 1}}
    cases = [
        {"faults": [{"kind": "kill", "rank": 1, "at": at}], "expect": expect}
        for at, expect in [
            ("100 us", {"failure": "rank_failed", "failed_rank": 1}),
            ("100 us", {"failure": "rank_failed", "failed_rank": 0}),
            ("100 s", {}),
        ]
    ]
    named, other, never = emu.run(tables | {"cases": cases})
    assert [run.exit_status for run in (named, other, never)] == [0, 1, 1]
    assert any("never fired" in warning for warning in never.warnings)


def test_a_delay_holds_up_calls_that_are_not_waited_for(clock):
    def overlapped(comm):
        for handle in [comm.allreduce(np.ones(8), wait=False) for _ in range(4)]:
            handle.wait()

    with cluster_with(clock, {"kind": "delay", "rank": 1, "by": "50 ms"}) as cluster:
        cluster.run(overlapped)
    assert cluster.last_job.time_s > 0.2 and cluster.last_job.predicted_s == pytest.approx(0.2, rel=0.01)


def test_a_killed_node_is_blamed_on_its_first_rank_and_a_restart_goes_on(clock):
    def resume(comm):
        for _ in range(3):
            comm.allreduce(np.ones(COUNT, np.float32))
        return os.environ["TORCHELASTIC_RESTART_COUNT"]

    kills = [{"kind": "kill", "node": 1, "at": at} for at in ("150 ms", "5 s")]
    with cluster_with(clock, *kills, ranks_per_node=[1, 3], max_restarts=1) as cluster:
        assert cluster.run(resume) == ["1"] * 4
    job = cluster.last_job
    assert (
        job.restarts == 1
        and "rank 1 (node 1) was killed by SIGKILL at 150 ms, in allreduce" in job.warnings[0]
    )
    assert job.time_s > 0.15 + 3 * 0.15 and {rank.ended_by for rank in job.ranks} == {"self"}
