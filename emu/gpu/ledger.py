"""The ledger of a job with GPUs. A rank's account is its host's, and its streams run behind it."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import pairwise
from math import inf

from emu.gpu import launches
from emu.gpu.streams import Await, Reach, Run, StepEnd, Streams
from emu.ledger.accounts import Account, Hold
from emu.ledger.calls import Call, Entry
from emu.ledger.ledger import Ledger
from emu.ledger.records import SEND, Communicator, Finding, Finish, Queued
from emu.results import Job
from emu.timing import slowdowns


@dataclass(eq=False)
class _Host:
    """A rank that has used its GPU."""

    streams: Streams
    route: int = launches.NO_STREAM
    calls: list[Entry] = field(default_factory=list)  # launched, and not ended
    sync: Hold | None = None
    awaited: tuple[tuple[int, int], ...] = ()  # the marks of `sync`
    held_since: float = inf
    charged_until: float = 0.0
    peak_allocated: int = 0
    peak_memory: int = 0


class GpuLedger(Ledger):
    """To wait for a call on a stream only holds up the stream. But a real rank needs the call's values to
    go on, so its host waits until all the call's ranks have launched it.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        self._players[Queued] = self._play
        self._hosts: dict[int, _Host] = {}
        self._unlaunched: dict[Entry, bool] = {}  # entries on streams: whether some rank has yet to launch
        self._launchers: dict[Call, list[Entry]] = defaultdict(list)
        self._unpaired: dict[tuple[Communicator, int, int], deque[Entry]] = defaultdict(deque)
        # Where a call's plan depends on the time, its values move only once it has started.
        conditions = self.conditions
        self._waits_block = bool(conditions.faults or conditions.machine.settings.variation_period)

    def describe(self, job: Job) -> None:
        if not self._hosts:
            return
        for rank, host in self._hosts.items():
            job.ranks[rank].peak_memory_bytes = host.peak_memory
        job.peak_memory_bytes = max(host.peak_memory for host in self._hosts.values())
        job.peak_allocated_bytes = max(host.peak_allocated for host in self._hosts.values())
        ends = [host.streams.step_ends for host in self._hosts.values() if host.streams.step_ends]
        latest = [self.start, *map(max, zip(*ends, strict=False))] if ends else []
        job.step_times_s = [end - before for before, end in pairwise(latest)]
        job.step_time_s = job.step_times_s[-1] if ends else None

    # The host

    def _play(self, account: Account, queued: Queued) -> None:
        if account.rank not in self._hosts:
            self._hosts[account.rank] = _Host(Streams(self, account.rank))
        host = self._hosts[account.rank]
        add = host.streams.add
        for kind, *order in queued.orders:
            clock = account.clock
            if kind == launches.RUN:
                stream, first, launching, work, least, least_seconds = order
                add(stream, clock + first, Run(work, clock + least, least_seconds))
                account.clock += launching
            elif kind == launches.HOST:
                account.clock += order[0]
            elif kind == launches.MARK:
                add(order[0], clock, Reach(*order[1:]))
            elif kind == launches.WAIT:
                add(order[0], clock, Await(*order[1:]))
            elif kind == launches.STEP:
                add(order[0], clock, StepEnd())
            elif kind == launches.ROUTE:
                host.route = order[0]
            elif kind == launches.MEMORY:
                host.peak_allocated, host.peak_memory = order
            elif kind == launches.SYNC:
                host.sync, host.awaited = Hold(host.calls, thread=account.thread), order[0]
                account.holds[account.thread], host.held_since = host.sync, clock
            else:
                assert queued.ticket is not None
                self.answer(account.rank, queued.ticket, self._query(account, host, *order))
        host.streams.advance()

    def _query(self, account: Account, host: _Host, stream: int, number: int) -> Finding:
        if host.streams.reached[stream] < number:
            return Finding(0.0, 0.0, None, None)
        return Finding(host.streams.times[stream].get(number, account.clock) - self.start, 0.0, 0, None)

    def _come(self, account: Account, entry: Entry) -> None:
        host = self._hosts.get(account.rank)
        if not host or host.route == launches.NO_STREAM:
            if host and entry.came is None:
                self._count_compute(account, account.clock)
            super()._come(account, entry)
            return
        account.last, self._unlaunched[entry] = entry, True
        self.watcher.entered(entry, account.thread)
        host.calls.append(entry)
        self._note_launch(entry)
        host.streams.add(host.route, account.clock, entry)
        host.streams.advance()

    def _note_launch(self, entry: Entry) -> None:
        form, together = entry.form, []
        if self._waits_block:
            return
        if entry.pattern or form.name == SEND:
            together = self._pair(entry)
        elif entry.call:
            self._launchers[entry.call].append(entry)
            if len(self._launchers[entry.call]) == self._ranks_in(entry.call):
                together = self._launchers.pop(entry.call)
        for each in together:
            if each in self._unlaunched:  # else its wait is over
                self._unlaunched[each] = False
                self._wake(each.rank)

    def _pair(self, entry: Entry) -> list[Entry]:
        """The messages between two ranks meet their receives in order. Most sends need none to go on."""
        form, pattern = entry.form, entry.pattern
        if pattern and pattern.source is None:
            return []
        line = (
            (form.group, pattern.source or 0, entry.rank)
            if pattern
            else (form.group, entry.rank, form.target)
        )
        earlier = self._unpaired[line]
        if earlier and bool(earlier[0].pattern) != bool(pattern):
            return [earlier.popleft(), entry]
        earlier.append(entry)
        return [] if pattern or form.held else [entry]

    def _ranks_in(self, call: Call) -> int:
        return len(call.members)

    def _try(self, account: Account, hold: Hold) -> bool:
        host = self._hosts.get(account.rank)
        if host and hold is host.sync:
            if all(host.streams.reached[stream] >= number for stream, number in host.awaited):
                host.sync = None
                self._let_go(account, host, hold)
            return hold.over
        if not (host and hold.entries and hold.entries[0] in self._unlaunched):
            return super()._try(account, hold)
        entry, host.held_since = hold.entries[0], min(host.held_since, account.clock)
        if hold.ticket is not None:  # a test, or a wait with a timeout
            return super()._try(account, hold)
        if entry.ended is not None or not self._unlaunched[entry]:
            del self._unlaunched[entry]
            self.watcher.waited(account.rank, hold, entry, entry.call)
            if self.now > account.clock and not host.streams.queued:
                self._charge(account, host, entry, self.now)
            self._let_go(account, host, hold)
        return hold.over

    def _let_go(self, account: Account, host: _Host, hold: Hold) -> None:
        hold.over, host.held_since = True, inf
        del account.holds[hold.thread]
        account.clock = max(account.clock, self.now)
        self._resume(account)

    def _release(self, account: Account, hold: Hold, first: int | None, call: Call | None = None) -> None:
        if host := self._hosts.get(account.rank):
            if any(entry in self._unlaunched for entry in hold.entries):  # `_charge` accounts for these
                account.clock, host.held_since = max(account.clock, self.now), inf
            else:
                host.charged_until = self.now
        super()._release(account, hold, first, call)

    def _finish(self, account: Account, finish: Finish) -> None:
        if account.rank in self._hosts:
            account.compute = account.clock - self.start - account.communication - account.waiting
        super()._finish(account, finish)

    # What the streams ask for

    @property
    def now(self) -> float:
        return self.timer.now

    def slowed(self, rank: int, seconds: float) -> float:
        if not self.conditions.faults:
            return seconds
        end = slowdowns.finish(self.conditions.slowdowns(rank), self.now, seconds)
        return end - self.now if end < inf else seconds

    def ran(self, rank: int, began: float) -> None:
        if self.keep:
            self.spans.append((rank, began, self.now))

    def enter(self, entry: Entry) -> None:
        """A stream has come to a call."""
        time = self._delay(entry, self.now) if entry.came is None else self.now
        if time > self.now:
            self.at(time, entry.rank, lambda: self.enter(entry))
        elif entry.rank not in self.struck:
            self._enter(entry, self.now)

    def advanced(self, rank: int) -> None:
        if hold := self._hosts[rank].sync:
            self._try(self.accounts[rank], hold)

    def _wake(self, rank: int) -> None:
        host = self._hosts.get(rank)
        if host and (ended := host.streams.take_ended_calls()):
            for entry in ended:
                host.calls.remove(entry)
                last = entry.call.latest_entry() if entry.call else 0.0
                self._charge(self.accounts[rank], host, entry, last)
                self.profile.call(self.accounts[rank], entry.site, entry.form.name)
            host.streams.advance()
        super()._wake(rank)

    def _charge(self, account: Account, host: _Host, entry: Entry, complete: float) -> None:
        """A call has been exposed for as long as the GPU has stood idle, with its work or its host held up.

        Until it was `complete`, the rank was waiting for others to come to it.
        """
        streams, since = host.streams, self.now
        if not streams.running:
            wanted = streams.idle_since if streams.queued else max(streams.idle_since, host.held_since)
            since = min(max(wanted, host.charged_until), since)
        self._count_compute(account, since)
        spent, host.charged_until = self.now - since, self.now
        self.profile.wait(account, entry.site, entry.form.name, spent, min(max(complete - since, 0.0), spent))

    def _count_compute(self, account: Account, until: float) -> None:
        """Host and GPU work side by side, so compute is whatever time no call has been charged."""
        account.compute = max(account.compute, until - self.start - account.communication - account.waiting)
