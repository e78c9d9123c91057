"""Says why a job cannot go on, from what its ledger knows."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from emu.errors import DeadlockError, EmuError, RankLeftError
from emu.ledger.accounts import Hold
from emu.ledger.calls import Entry
from emu.ledger.ledger import Ledger
from emu.ledger.records import SEND, Communicator
from emu.planning.stopped import failure
from emu.timing.conditions import Conditions, Planted

_SHOWN = 8


def current_entry(ledger: Ledger, rank: int) -> Entry | None:
    """The call that a rank is in, as far as the ledger has come."""
    account = ledger.accounts[rank]
    held = [entry for hold in account.holds.values() for entry in hold.entries]
    coming = [event for event in list(account.events)[:2] if isinstance(event, Entry)]
    return next((entry for entry in (*held, account.last, *coming) if entry and entry.ended is None), None)


def doing(ledger: Ledger, rank: int) -> str:
    if entry := current_entry(ledger, rank):
        return f"in {entry}"
    site = ledger.accounts[rank].polled_at
    return f"after polling at {site}" if site else "outside any call"


def blocking_fault(conditions: Conditions, time: float) -> Planted | None:
    """One that has begun by then and never ends. A kill says more than a freeze, and that more than a cut."""
    blocking = [planted for planted in conditions.blocked_for_good(time) if planted.fired is not None]
    return min(blocking, key=lambda planted: (planted.fault.kind != "kill", not planted.fatal), default=None)


def fault_error(ledger: Ledger, planted: Planted, where: str | None = None) -> EmuError:
    entry = current_entry(ledger, planted.ranks[0])
    timeline = ledger.traffic.timeline(entry.call) if entry and entry.call else None
    return failure(planted, ledger.conditions.machine, where or doing(ledger, planted.ranks[0]), timeline)


def why_stuck(ledger: Ledger) -> EmuError:
    """For a ledger that no fault holds up."""
    holds = [(account.rank, hold) for account in ledger.accounts for hold in account.holds.values()]
    for _, hold in holds:
        gone = [
            [rank for rank in _missing(entry) if ledger.accounts[rank].finished] for entry in hold.entries
        ]
        if gone and all(gone):
            return _left(ledger, gone[0][0], hold.entries[0])
    lines = [f"  rank {rank} is in {_explained(hold)}" for rank, hold in holds[:_SHOWN]]
    lines += [f"  and {len(holds) - _SHOWN} more"] if len(holds) > _SHOWN else []
    return DeadlockError(
        "\n".join(["deadlock: every rank that is left waits for another:", *lines]), holds[0][0]
    )


def who_waits(ledger: Ledger, entry: Entry) -> str:
    """For a rank whose wait for this entry has timed out: that wait, and what the others are doing."""
    lines = [f"  rank {entry.rank} is in {_explained(Hold([entry]))}"]
    for rank in list(_missing(entry))[:_SHOWN]:
        account = ledger.accounts[rank]
        state = "has ended" if account.finished else f"is {doing(ledger, rank)}"
        holds = [f"  rank {rank} is in {_explained(hold)}" for hold in account.holds.values()]
        lines += holds or [f"  rank {rank} {state}"]
    return "\n".join(lines)


def never_joined(ranks: int) -> RankLeftError:
    return RankLeftError(
        f"the script ran on {ranks:,} ranks and never joined them, so each worked alone. Call "
        "torch.distributed.init_process_group, MPI_Init or emu.world(), or give [cluster] one rank.",
        0,
    )


def check_nothing_is_left(ledger: Ledger, freed: Collection[tuple[Communicator, int]]) -> None:
    """At a job's end: raise if some rank made a call that another never did, and has not excused it."""
    messages = [
        call
        for inbox in ledger.traffic.inboxes.values()
        for line in inbox.unmatched.values()
        for call in line
    ]
    collectives = [call for group in ledger.calls.incomplete.values() for call in group.values()]
    for call in (*collectives, *messages):
        excused = call.form.name == SEND and any((call.form.group, rank) in freed for rank in call.members)
        for entry in call.entries:
            if not (excused or entry.abandoned):
                raise _left(ledger, next(_missing(entry)), entry)


def _missing(entry: Entry) -> Iterator[int]:
    if entry.call and entry.form.name == SEND:
        yield from [entry.form.target] if len(entry.call.entries) == 1 else []
    elif entry.call:
        present = {other.rank for other in entry.call.entries if other.entered is not None}
        yield from (rank for rank in entry.call.members if rank not in present)
    elif entry.pattern and entry.pattern.source is not None:
        yield entry.pattern.source


def _explained(hold: Hold) -> str:
    if not hold.entries:
        return f"a probe at {hold.site}, and no message comes"
    entry = hold.entries[0]
    if entry.pattern:
        return f"{entry}, and no message comes"
    if entry.form.name == SEND:
        return f"{entry}, which waits for its receive: it is synchronous, or above the eager limit"
    if not (missing := list(_missing(entry))):
        return f"{entry}, which all its ranks have entered"
    who = "ranks" if len(missing) > 1 else "rank"
    return f"{entry}, which {who} {', '.join(map(str, missing[:_SHOWN]))} did not enter"


def _left(ledger: Ledger, rank: int, other: Entry) -> RankLeftError:
    place, last = f", which is {other.call}" if other.call else "", ledger.accounts[rank].last
    before = f"Its last call was {last}." if last else "It made no call."
    return RankLeftError(
        f"rank {rank} returned early: it has no match for rank {other.rank}'s {other}{place}. {before}", rank
    )
