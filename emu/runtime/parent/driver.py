"""The parent's side of one job: serves its ranks from start to end, and turns a hang into an error."""

from __future__ import annotations

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf
from typing import Any

from emu.errors import DeadlockError, EmuError, RankFailedError, RankLeftError
from emu.gpu.ledger import GpuLedger
from emu.ledger import failures
from emu.ledger.calls import Calls
from emu.ledger.records import Finish
from emu.ledger.statement import state_times
from emu.mistakes.job import JobChecker
from emu.results import Job, RankReport
from emu.runtime.parent.dispatch import Dispatch
from emu.runtime.parent.intake import Intake
from emu.runtime.parent.processes import RankProcesses
from emu.runtime.parent.wall import Pacer, strike
from emu.runtime.parent.watch import Reins, Sleepers, Watch, waiting_for
from emu.runtime.protocol import Abort, Answer, Exited, Fail, JobOrder, Join, Nap, Pacing, Script, Work
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions, Planted

_BACKLOG = 2000  # events that the ledger may lag behind the wall clock
_POLL, _AWAITED_POLL = 0.05, 0.002  # host seconds; the second while a rank waits for the ledger
_YOUNG_OBJECTS = 20_000
_PATIENCE = 1.0  # host seconds for which a failure waits to hear of one that is earlier in emulated time
_SHORT_SLEEP = 0.5  # host seconds for which a rank's sleep may hold up the timeouts and wildcards of others


@contextmanager
def _collecting_rarely() -> Iterator[None]:
    """Thousands of reports are alive at any time, and the collector would search them again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _YOUNG_OBJECTS))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def new_job(conditions: Conditions, run: RunSettings) -> Job:
    layout = conditions.machine.layout
    reports = [RankReport(rank, node) for rank, node in enumerate(layout.node_of.tolist())]
    return Job(nodes=layout.nodes, seed=run.seed, clock=run.program_clock, ranks=reports)


def plain_order(processes: RankProcesses, conditions: Conditions, work: Work) -> JobOrder:
    return JobOrder(
        next(processes.numbers), work, processes.layout.sizes, conditions.seed, bool(conditions.faults)
    )


@dataclass(eq=False)
class Driver:
    """Fills in `job`, and moves `conditions` on. The clock is the wall's if the job has a dilation."""

    job: Job
    calls: Calls
    dispatch: Dispatch
    conditions: Conditions
    run: RunSettings
    keep: bool = False  # timelines and spans
    slack: float = 0.02  # host seconds by which a rank may run late on the wall clock and still catch up
    where: str | None = None  # for errors, if the job is one call
    on_join: Callable[[], None] = lambda: None
    tick: Callable[[], None] = lambda: None
    known_s: float | None = (
        None  # of a job of one call that is repeated: only a failure needs the ledger then
    )

    def __post_init__(self) -> None:
        self._processes = processes = self.dispatch.processes
        wall = bool(self.job.dilation)
        self._checker = JobChecker(self.conditions.machine, self.run, self.calls.warnings)
        self._intake = Intake(
            self.calls, self.dispatch, self.conditions, wall, self.keep, self.run.race_window, self._checker
        )
        self.ledger, self._ranks = self._intake.ledger, range(processes.layout.ranks)
        self._watch, self._sleepers = Watch(processes, self.run.timeout), Sleepers(processes)
        self._reins = Reins(processes)
        self._handlers: dict[type, Callable[[int, Any], None]] = self._intake.handlers | {
            Join: self._join,
            Finish: self._finish,
            Exited: self._exited,
            Abort: self._abort,
            Nap: self._sleepers.excuse,
        }
        self._pacer: Pacer | None = None
        self._scripted = False  # the ranks' processes end with their code
        self._joining: dict[int, int] = {}
        self._origin = inf  # when all had joined, on the host's clock
        self._failures: dict[int, EmuError] = {}  # of ranks' own code
        self._patient_until = inf
        self.ends: dict[int, Finish] = {}
        self.late = 0.0  # the share of the job that is the host's lateness
        self.elapsed = 0.0  # emulated time, up to the end or to a failure

    def drive(self, orders: list[JobOrder]) -> None:
        """After a failure, which is raised, the ranks have had their grace."""
        self._scripted = scripted = isinstance(orders[0].work, Script)
        for rank, order in enumerate(orders):
            self._processes.send(rank, order)
        try:
            with _collecting_rarely():
                self._serve(lambda: len(self.ends) == len(self._ranks))
            self._close_books()
            for rank, end in self.ends.items() if scripted else ():
                self._processes.send(rank, Answer(end.ticket, True))
            self._serve(lambda: not scripted or len(self._processes.exits) == len(self._ranks))
        except EmuError as error:
            reached = (
                self._pacer.emulated(self._processes.clock.now()) if self._pacer else self.ledger.timer.now
            )
            self.elapsed = max(reached - (self.conditions.now if self._pacer else self.ledger.start), 0.0)
            self._give_grace(error, self._processes.exits if scripted else self.ends)
            raise
        finally:
            self.conditions.now += self.elapsed
            for name in ("calls", "network_messages", "network_bytes"):
                setattr(self.job, name, getattr(self.job, name) + getattr(self.ledger.traffic, name))
            self.job.warnings += [text for text in self.calls.warnings if text not in self.job.warnings]
        if not self.dispatch.end():
            self.dispatch.session.stop()

    def _serve(self, over: Callable[[], bool]) -> None:
        while not over():
            awaited = self._intake.owes and not (self._pacer or self.ledger.stuck)
            reports, at = self._watch.poll(_AWAITED_POLL if awaited else _POLL), 0
            try:
                for at, (rank, said) in enumerate(reports, 1):  # noqa: B007
                    if handler := self._handlers.get(type(said)):
                        handler(rank, said)
            finally:
                self._processes.put_back(reports[at:])
            for rank, _ in reports if self._sleepers.since else ():
                self._sleepers.since.pop(rank, None)
            if self._origin < inf and self.known_s is None:
                self._keep_books()
                self._processes.nudge(anyway=awaited and not reports)
            self._blame()
            self.tick()
            if self._watch.expired:
                raise self._stall()

    def _keep_books(self) -> None:
        ledger, owed, quiet = self.ledger, self._intake.owed, self._watch.quiet
        if self._intake.owes and not (self._pacer and self._pacer.waiting):
            silent = (
                each.rank for each in ledger.accounts if not (each.events or each.holds or each.finished)
            )
            for rank, seconds in self._sleepers.among(silent, _SHORT_SLEEP if owed else self.run.timeout / 2):
                ledger.pass_by(rank, seconds)
        if not self._pacer:
            ledger.run()
            self._reins.pull(ledger)
        elif owed or ledger.backlog > (0 if quiet else _BACKLOG):
            with self._processes.clock.paused():
                ledger.run()
        if not (ledger.stuck or ledger.killed):
            return
        self._blame(at_once=True)
        if failures.blocking_fault(ledger.conditions, ledger.timer.now):
            if not self._pacer:  # on the wall clock the ranks find out in their own time
                raise self._stall()
        elif not isinstance(error := failures.why_stuck(ledger), DeadlockError) or (
            quiet and self._all_have_spoken()
        ):
            raise error

    def _blame(self, at_once: bool = False) -> None:
        """Raise the failure that is first in emulated time. The ledger itself raises a mismatch."""
        if not (failed := self._failures) and not self.calls.disputes:
            return
        self._patient_until = min(self._patient_until, time.monotonic() + _PATIENCE)
        if self._origin == inf:
            at_once |= all(rank in self.ends or rank in self._joining for rank in range(min(failed)))
        if self.ledger.failed is not None:
            raise failed[self.ledger.failed]
        if at_once or self._pacer or time.monotonic() > self._patient_until:
            raise failed[min(failed)] if failed else self.calls.disputes[0]

    def _all_have_spoken(self) -> bool:
        """Whether no rank has another thread, which might still make the call that others wait for."""
        answers = self._watch.survey()
        self._processes.put_back(more := self._processes.poll(0))
        return not more and all(
            rank in self.ends or (rank in answers and not answers[rank].has_threads) for rank in self._ranks
        )

    def _close_books(self) -> None:
        ledger, job = self.ledger, self.job
        if self._origin == inf:
            if self._scripted and len(self._ranks) > 1:
                raise failures.never_joined(len(self._ranks))
            job.warnings.append("no rank joined the cluster, so nothing was emulated and nothing was timed")
            return
        last = max(end.now for end in self.ends.values())
        job.host_s = max(last - self._origin, 0.0)
        if self.known_s is not None:
            for rank in self._ranks:
                self.conditions.enter(rank, self.conditions.now)
            job.time_s = self.elapsed = self.known_s
            return
        ledger.run()
        if self._pacer:
            self._pacer.thaw()
        if self._struck():  # its code had ended, but its time had not
            raise self._stall()
        if ledger.stuck and not failures.blocking_fault(ledger.conditions, ledger.timer.now):
            raise failures.why_stuck(ledger)
        if not ledger.unfinished:
            self._checker.finish(ledger.traffic)
            failures.check_nothing_is_left(ledger, self._intake.freed)
        measured = None
        if job.dilation:
            measured = {
                rank: max(end.now - self._origin, 0.0) / job.dilation for rank, end in self.ends.items()
            }
        state_times(job, ledger, self._ranks, measured)
        self.elapsed = job.time_s or 0.0
        if isinstance(ledger, GpuLedger):
            ledger.describe(job)
        if job.dilation and job.host_s:
            self.late = (last - max(end.now - end.late for end in self.ends.values())) / job.host_s

    # The start and the end of a rank

    def _join(self, rank: int, said: Join) -> None:
        self._joining[rank] = said.ticket
        self._check_all_can_join()
        if len(self._joining) < len(self._ranks):
            return
        self.on_join()
        lead = 0.003 + 0.0002 * len(self._ranks)  # for the word to reach all ranks before the common start
        self._origin = self._processes.clock.now() + (lead if self.job.dilation else 0.0)
        overlap = self.conditions.machine.inside.copies_overlap
        pacing = Pacing(self._origin, self.job.dilation or 0.0, self.slack, copies_overlap=overlap)
        if self.job.dilation:
            self._pacer = Pacer(self._processes, self.conditions, pacing, self._intake.locate)
            self._watch.pacer = self._intake.pacer = self._pacer
        for rank, ticket in self._joining.items():
            own = self._pacer.pacing(rank, self.conditions.now) if self._pacer else pacing
            self._processes.send(rank, Answer(ticket, own))

    def _finish(self, rank: int, said: Finish) -> None:
        self._record(rank, said)
        if said.code:
            how = (
                f"raised an exception:\n{said.traceback}"
                if said.traceback
                else f"exited with status {said.code}."
            )
            self._failures[rank] = RankFailedError(f"{self._processes.name(rank)} {how}", rank)
        self.ledger.note(rank, said)
        self._check_all_can_join()

    def _exited(self, rank: int, said: Exited) -> None:
        if rank in self._struck():
            raise self._stall()
        self._record(rank, said)
        if self._scripted and not said.code and rank not in self.ends:  # it left behind Python's back
            self._finish(rank, Finish(0, None, None, 0, self._processes.clock.now(), 0.0))
        elif (said.code or not self._scripted) and rank not in self._failures:
            self._blame(at_once=True)
            if self._origin < inf:
                self.ledger.run()
            raise self._watch.death(rank, self.where or failures.doing(self.ledger, rank))

    def _abort(self, rank: int, said: Abort) -> None:
        self._blame(at_once=True)
        raise RankFailedError(f"{self._processes.name(rank)} {said.reason}", rank)

    def _record(self, rank: int, said: Any) -> None:
        report = self.job.ranks[rank]
        if type(said) is Finish:
            self.ends[rank], report.traceback = said, said.traceback
        if type(said) in (Finish, Exited):
            report.exit_code, report.ended_by = said.code, "self"

    def _check_all_can_join(self) -> None:
        starting = self._joining and self._origin == inf and not self._failures
        for rank in self.ends.keys() - self._joining.keys() if starting else ():
            raise RankLeftError(
                f"rank {rank} returned early: it never joined rank {min(self._joining)}.", rank
            )

    # Failures

    def _struck(self) -> dict[int, Planted]:
        return self._pacer.struck if self._pacer else self.ledger.struck

    def _stall(self) -> EmuError:
        self._blame(at_once=True)
        ledger, processes = self.ledger, self._processes
        if self._origin < inf:
            ledger.run()
        if planted := failures.blocking_fault(self.conditions, 1e300 if self._pacer else ledger.timer.now):
            error = failures.fault_error(ledger, planted, self.where)
            waits = self._watch.survey() if self._pacer and planted.fatal else {}
            return type(error)(f"{error}{waiting_for(planted.ranks[0], waits)}", error.rank)
        if ledger.stuck:
            return failures.why_stuck(ledger)
        # Ranks that are in no call are running their own code: the others wait for them.
        calling = {each.rank for each in ledger.accounts if each.events or each.holds or each.polled_at}
        calling |= self._joining.keys() if self._origin == inf else set()
        left = [rank for rank in self._ranks if rank not in processes.exits]
        left.sort(key=lambda rank: (rank in self.ends, rank in calling))
        return self._watch.stall(self.where or failures.doing(ledger, left[0]), left[:1])

    def _give_grace(self, error: EmuError, ended: dict[int, Any]) -> None:
        processes, struck = self._processes, self._struck()
        if self._pacer:
            self._pacer.thaw()
        for planted in set() if self._pacer else set(struck.values()):
            strike(processes, planted)
        for rank in set(self._ranks) - struck.keys():
            processes.send(rank, Fail(type(error)(str(error), error.rank)))
        deadline = time.monotonic() + (0 if self.where else self.run.grace)
        while (
            left := set(self._ranks) - ended.keys() - processes.exits.keys() - struck.keys()
        ) and time.monotonic() < deadline:
            for rank, said in processes.poll(0.02):
                self._record(rank, said)
            self.tick()
        for rank, said in processes.poll(0):
            self._record(rank, said)
        for rank in (*left, *struck):
            self.job.ranks[rank].exit_code, self.job.ranks[rank].ended_by = (
                -9,
                "fault" if rank in struck else "emu",
            )
