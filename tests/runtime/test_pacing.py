"""The wall clock, with the real lanes and the real arbiter in one process, on a clock that the test moves."""

from math import inf
from types import SimpleNamespace

import numpy as np
import pytest

from emu.machine.build import build
from emu.planning.planner import Planner
from emu.results import Result
from emu.runtime.parent.dilation import dilation_for, judge_pace, until_on_time
from emu.runtime.parent.program import Program
from emu.runtime.parent.wall import Pacer
from emu.runtime.protocol import Grant, Pacing, Stamp
from emu.runtime.rank.lanes import Lanes
from emu.runtime.rank.pacing import after
from emu.runtime.rank.pending import Pending
from emu.runtime.rank.progress import Progress
from emu.scenario.model import Scenario
from emu.timing.conditions import Conditions
from emu.timing.timeline import play

DILATION, ORIGIN = 20, 100.0


class Host:
    """It needs no time for anything, but wakes `lag` late for each deadline."""

    def __init__(self, folder, tables, lag=0.0, slack=0.0):
        point = Scenario.load(tables).points[0]
        conditions = Conditions(machine := build(point.cluster), point.faults, 0)
        self.ranks, self.time, self.lag = range(machine.layout.ranks), ORIGIN, lag
        plan = Planner().plan(point.call.spec(self.ranks), conditions, proved=True)
        self.predicted = play(plan.costs, conditions.fork()).seconds
        self.clock, self.requests, self.ends = SimpleNamespace(now=lambda: self.time), [], []
        first, program = plan.schedule.first_op, Program(plan)
        self.pacer = Pacer(
            self,
            conditions,
            Pacing(ORIGIN, DILATION, slack),
            lambda rank, flow: (plan.costs, first[rank] + flow.step),
        )
        memory = [np.zeros(size, np.uint8) for size in program.sizes]
        self.loops = [self._loop(folder, rank) for rank in self.ranks]
        for rank, loop in enumerate(self.loops):
            loop.parts[0], loop.segments[""] = program.part(rank), memory[machine.layout.node_of[rank]]
            lanes = Lanes(loop, Grant(0, range(1), 0, 0, "", 0, 0), 0)
            lanes._end = lambda call, base, pending, stamp: self.ends.append((self.time, stamp))
            lanes.start(Pending(0, None, "", stamp=Stamp(ORIGIN, 0.0)), 0, self.pacer.pacing(rank, 0.0))

    def _loop(self, folder, rank):
        def carry(peer, call, step, flags, stamp, payload, lend):
            self.loops[peer].deliver((call, step), (payload and bytes(payload), flags, stamp))

        def report(*reports):
            self.requests += [(rank, said) for said in reports]

        wire = SimpleNamespace(inbox=0, pipes=(), fileno=int, send=report)
        loop = Progress(rank, len(self.ranks), folder, wire, wire, wire, wire)
        loop.clock, loop.send = self.clock, carry
        return loop

    def send(self, rank, message):
        self.loops[rank].handlers[type(message)](*message)

    def run(self):
        """Emulated seconds that the call took, and how many of them are put down to lateness."""
        while True:
            for loop in self.loops:
                loop._advance()
            requests, self.requests = self.requests, []
            self.pacer.serve(requests)
            if len(self.ends) == len(self.ranks):
                break
            if not any(loop._ready for loop in self.loops):
                deadlines = [loop._sleeping[0][0] for loop in self.loops if loop._sleeping]
                due = min([*deadlines, self.time + self.pacer.patience()])
                assert due < inf
                self.time = max(due + self.lag, np.nextafter(self.time, inf))
        last, punctual = (
            max(now for now, _ in self.ends),
            max(stamp.due - stamp.lost for _, stamp in self.ends),
        )
        return (last - ORIGIN) / DILATION, (last - punctual) / DILATION


def scenario(algorithm="ring", faults=(), **cluster):
    cluster = {"nodes": 3, "ranks_per_node": 2, "latency": "50 us", **cluster}
    return {
        "cluster": cluster,
        "allreduce": {"algorithm": algorithm, "size": "96 KiB"},
        "faults": list(faults),
    }


@pytest.mark.parametrize(
    "tables",
    [
        scenario(),
        scenario("direct", bandwidth=["10 Gbit/s", "4 Gbit/s", "1 Gbit/s"]),
        scenario("hierarchical", memory_bandwidth="3 GB/s", sync_overhead="20 us"),
        scenario(bandwidth_variation=0.5, variation_period="100 us", bandwidth="1 Gbit/s"),
        scenario(faults=[{"kind": "slow", "what": "compute", "rank": 1, "factor": 50, "until": "200 us"}]),
        scenario(faults=[{"kind": "cut", "node": 1, "at": "20 us", "until": "1 ms"}]),
    ],
)
def test_a_punctual_host_measures_the_prediction(tmp_path, tables):
    host = Host(tmp_path, tables)
    assert host.run() == pytest.approx((host.predicted, 0), rel=1e-6, abs=1e-9)


def test_lateness_within_the_slack_is_made_up(tmp_path):
    host = Host(tmp_path, scenario(ranks_per_node=1), lag=1e-4, slack=1e-3)
    assert host.run()[0] == pytest.approx(host.predicted, abs=2e-4 / DILATION)


@pytest.mark.parametrize(
    ("slack", "cluster"), [(1e-3, {}), (1.0, {"bandwidth_variation": 0.01, "variation_period": "100 us"})]
)
def test_all_other_lateness_is_owned_up_to(tmp_path, slack, cluster):
    """Where rates keep changing, the arbiter cannot date a late request back, whatever the slack."""
    host = Host(tmp_path, scenario(ranks_per_node=1, **cluster), lag=0.01, slack=slack)
    took, late = host.run()
    assert took > 3 * host.predicted and took - late == pytest.approx(host.predicted, rel=0.01)


def test_compute_is_dilated_and_slowed_by_faults():
    pacing = Pacing(0.0, 10, 0.0, [(5.0, 7.0, 0.5)])
    assert after(pacing, Stamp(1.0, 0.25), 0.6) == (8.0, 0.25)


def test_a_late_host_is_named_and_auto_slows_down_until_it_keeps_up():
    def attempt(factor):
        row = Result(dilation=factor * dilation_for(0.2, 0.1), time_s=1.0, predicted_s=1.0)
        judge_pace(row, 0.06 if row.dilation < 50 else 0.04, automatic=True)
        rows.append(row)
        return row

    rows = []
    assert until_on_time(attempt) is rows[-1]
    assert [(row.dilation, row.host_bound, len(row.warnings)) for row in rows] == [
        (10, True, 1),
        (25, True, 1),
        (62.5, False, 0),
    ]


@pytest.mark.parametrize(("times", "warnings"), [([1.2, 1.05], 0), ([1.2, 0.8], 1)])
def test_a_time_far_from_the_prediction_is_measured_once_more(times, warnings):
    def attempt(factor):
        row = Result(dilation=factor, time_s=next(measured), predicted_s=1.0)
        judge_pace(row, 0.0, automatic=True)
        return row

    measured = iter(times)
    row = until_on_time(attempt)
    assert (row.time_s, row.dilation, len(row.warnings)) == (times[1], 2.5, warnings)
