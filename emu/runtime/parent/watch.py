"""Waits for ranks, and when one dies or all stall, finds out whom to name."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from operator import itemgetter

import psutil

from emu.common.units import show_time
from emu.errors import RankFailedError, RankTimeoutError
from emu.ledger.ledger import Ledger
from emu.ledger.records import Compute, Switch
from emu.runtime.parent.processes import RankProcesses, Report
from emu.runtime.parent.wall import Pacer
from emu.runtime.protocol import Ask, Nap, Pause, Ping, Pong

_BUSY_ALLOWANCE = 3  # ranks that compute but say nothing get this many timeouts
_GLANCE = 0.1  # seconds between looks at ranks that may be asleep
_MOST_AHEAD = 30_000  # events of one rank that the ledger has yet to play
_PAUSE, _STANDSTILL = 0.02, 1.0  # seconds


class Watch:
    def __init__(self, processes: RankProcesses, timeout: float, pacer: Pacer | None = None) -> None:
        self.processes, self.timeout, self.pacer = processes, timeout, pacer
        self.progress()

    def progress(self) -> None:
        self._since: float | None = None
        self._cpu: dict[int, float] | None = None
        self._periods = 0

    def poll(self, longest: float = 0.25) -> list[Report]:
        """The ranks' next reports, with the pacer served."""
        if self._since is None:  # only from here: the parent's own work is no stall of the ranks
            self._since = time.monotonic()
        wait = min(longest, self.timeout / 4, self.pacer.patience() if self.pacer else longest)
        reports = self.processes.poll(wait)
        if self.pacer:
            self.pacer.serve(reports)
        # Asking does not move anything, and neither does the compute of a loop that polls.
        kinds = set(map(type, map(itemgetter(1), reports)))
        polls = Ask in kinds and any(type(said) is Ask and said.is_poll for _, said in reports)
        if kinds - ({Ask, Switch, Compute} if polls else {Ask, Switch}) or (
            self.pacer and self.pacer.waiting
        ):
            self.progress()
        return reports

    @property
    def quiet(self) -> bool:
        """Whether the last poll brought no progress."""
        return self._since is not None

    @property
    def expired(self) -> bool:
        if self._since is None:
            return False
        quiet = time.monotonic() - self._since
        if self._cpu is None and quiet > self.timeout / 2:
            self._cpu = self._cpu_times()
        if self._cpu is None or quiet < self.timeout:
            return False
        busy = any(now - self._cpu.get(rank, now) > 0.02 for rank, now in self._cpu_times().items())
        if busy and self._periods + 1 < _BUSY_ALLOWANCE:
            self._since, self._cpu, self._periods = time.monotonic(), None, self._periods + 1
            return False
        return True

    def _cpu_times(self) -> dict[int, float]:
        times = {}
        for rank, pid in self.processes.pids.items():
            with suppress(psutil.Error):
                if rank not in self.processes.exits:
                    times[rank] = sum(psutil.Process(pid).cpu_times()[:2])
        return times

    def death(self, rank: int, when: str) -> RankFailedError:
        return RankFailedError(f"{self.processes.death(rank, when)}{waiting_for(rank, self.survey())}", rank)

    def stall(self, when: str, unfinished: list[int]) -> RankTimeoutError:
        waits = self.survey()
        silent = [
            rank for rank in self.processes.pids if rank not in waits and rank not in self.processes.exits
        ]
        stopped = [rank for rank in sorted(silent) if self._is_stopped(rank)]
        idle = [
            rank for rank in unfinished if rank not in waits or not waits[rank].awaited
        ]  # so it is the cause
        rank = (stopped or sorted(silent) or idle or unfinished)[0]
        state = "is stopped" if stopped else "does not answer" if silent else "made no progress"
        return RankTimeoutError(
            f"timeout: {self.processes.name(rank)} {state} {when}, and nothing has moved for "
            f"{show_time(self.timeout * (self._periods + 1))} (run.timeout).{waiting_for(rank, waits)}",
            rank,
        )

    def _is_stopped(self, rank: int) -> bool:
        try:
            return psutil.Process(self.processes.pids[rank]).status() == psutil.STATUS_STOPPED
        except psutil.Error:
            return False

    def survey(self) -> dict[int, Pong]:
        """What each rank that still answers is waiting for."""
        processes, waits, others = self.processes, dict[int, Pong](), list[Report]()
        asked = [
            rank for rank in processes.pids if rank not in processes.exits and not self._is_stopped(rank)
        ]
        for rank in asked:
            processes.send(rank, Ping())
        deadline = time.monotonic() + 0.3
        while set(asked) - waits.keys() - processes.exits.keys() and time.monotonic() < deadline:
            for rank, said in processes.poll(0.02):
                if type(said) is Pong:
                    waits[rank] = said
                else:
                    others.append((rank, said))
        processes.put_back(others)
        return waits


class Sleepers:
    """Finds ranks that sleep in their own code. They may be waiting for others, unseen by us."""

    def __init__(self, processes: RankProcesses) -> None:
        self._processes, self._due = processes, 0.0
        self.since: dict[
            int, tuple[float, float]
        ] = {}  # by rank: when it fell asleep, and its CPU time lately
        self._excused: dict[int, float] = {}  # by rank: until when

    def excuse(self, rank: int, nap: Nap) -> None:
        self._excused[rank] = time.monotonic() + nap.seconds

    def among(self, ranks: Iterable[int], longer_than: float) -> Iterator[tuple[int, float]]:
        """Those that have slept for so many seconds, and for how long."""
        if (now := time.monotonic()) < self._due:
            return
        self._due, before, self.since = now + _GLANCE, self.since, {}
        for rank in (rank for rank in ranks if self._excused.get(rank, 0.0) < now):
            with suppress(psutil.Error):
                process = psutil.Process(self._processes.pids[rank])
                cpu, (since, lately) = sum(process.cpu_times()[:2]), before.get(rank, (now, -inf))
                asleep = cpu - lately < _GLANCE / 4 and process.status() == psutil.STATUS_SLEEPING
                self.since[rank] = (since if asleep else now, cpu)
                if asleep and now - since > longer_than:
                    yield rank, now - since


class Reins:
    """Holds back the ranks that run far ahead of the ledger, since their reports and messages pile up.

    While the ledger stands still they go on: those behind may be waiting for them, unseen by us.
    """

    def __init__(self, processes: RankProcesses) -> None:
        self._processes, self._due = processes, 0.0
        self._played, self._moved = 0.0, -inf  # the ledger's time, and when it was last seen to change

    def pull(self, ledger: Ledger) -> None:
        if (now := time.monotonic()) < self._due:
            return
        self._due = now + _PAUSE
        if ledger.timer.now != self._played:
            self._played, self._moved = ledger.timer.now, now
        for account in ledger.accounts if now < self._moved + _STANDSTILL else ():
            if len(account.events) > _MOST_AHEAD:
                self._processes.send(account.rank, Pause(0.95 * _PAUSE))


def waiting_for(rank: int, waits: dict[int, Pong]) -> str:
    waiting = sorted(other for other, pong in waits.items() if rank in pong.awaited)
    if not waiting:
        return ""
    if len(waiting) == 1:
        return f" Rank {waiting[0]} was waiting for it."
    last = waiting[-1] if len(waiting) <= 8 else f"{len(waiting) - 7} more"
    return f" Ranks {', '.join(map(str, waiting[:-1][:7]))} and {last} were waiting for it."
