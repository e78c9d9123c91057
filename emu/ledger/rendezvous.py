"""Finds the deadlocks that eager sends hide: replays a job's order of events as if they were not eager."""

from __future__ import annotations

from collections import defaultdict, deque

from emu.ledger.calls import Entry
from emu.ledger.records import SEND

_NEED_EVERYONE = ("allreduce", "all_gather", "reduce_scatter", "all_to_all", "barrier")
_CHECK_EVERY = 4096


class Rendezvous:
    """It does nothing before the first send that a real library would hold, or after its one warning."""

    def __init__(self, warnings: dict[str, None]) -> None:
        self._warnings, self._warned = warnings, False
        self._steps: dict[int, deque[tuple[Entry, bool]]] = defaultdict(deque)  # not yet replayed, by rank
        self._unreached: set[Entry] = set()
        self.noted = 0

    def note(self, entry: Entry, waits: bool) -> None:
        if (self.noted or entry.form.should_be_held) and not self._warned:
            self._steps[entry.rank].append((entry, waits))
            if not waits:
                self._unreached.add(entry)
            self.noted += 1
            if not self.noted % _CHECK_EVERY:
                self.check()

    def check(self) -> None:
        while sum(map(self._replay, self._steps.values())):
            pass
        blockers = {rank: self._blocker(steps[0][0]) for rank, steps in self._steps.items() if steps}
        for rank in sorted(blockers):
            entry, seen = self._steps[rank][0][0], [rank]
            while (blocker := blockers.get(seen[-1])) and blocker.rank not in seen and blocker is not entry:
                seen.append(blocker.rank)
            closed = blocker and blocker.rank == rank and blocker is not entry
            if closed and entry.form.should_be_held and not self._warned:
                self._warned = True
                self._warnings[
                    f"rank {rank}'s {entry} would deadlock on a real library, where it waits for its "
                    f"receive: rank {entry.form.target} posts that only after this send has returned. "
                    "Post the receive first, or do not wait for the send. run.strict makes this an error."
                ] = None

    def _replay(self, steps: deque[tuple[Entry, bool]]) -> bool:
        before = len(steps)
        while steps and not (steps[0][1] and self._blocker(steps[0][0])):
            self._unreached.discard(steps.popleft()[0])
        return len(steps) < before

    def _blocker(self, entry: Entry) -> Entry | None:
        """Which entry this one's wait still needs. A send that nobody has matched yet gives itself."""
        form, call = entry.form, entry.call
        if not call or not (form.should_be_held or entry.pattern or form.name in _NEED_EVERYONE):
            return None
        if form.name == SEND and len(call.entries) == 1:
            return entry
        return next((other for other in call.entries if other in self._unreached), None)
