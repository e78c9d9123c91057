"""The checks that need more than one rank's view. They watch a job's ledger, and so run in emulated time."""

from __future__ import annotations

from collections.abc import Hashable
from math import inf
from typing import Any

from emu.errors import DeadlockError, MismatchError
from emu.ledger.accounts import Hold
from emu.ledger.calls import Call, Entry
from emu.ledger.traffic import Traffic
from emu.ledger.watcher import Watcher
from emu.machine.model import Machine
from emu.mistakes.libraries import IN_ORDER, judges
from emu.mistakes.order import Need, Replay, Step
from emu.mistakes.rule import Claim, Mistake, Verdicts
from emu.mistakes.terms import Tag, clash
from emu.mistakes.windows import Accessed, Accesses, Cleared, Completed
from emu.scenario.run import RunSettings

_MOST_CLAIMS = 10_000
_LONGEST_POLL = 1e-3  # seconds: a wait with a longer timeout is meant to succeed


class JobChecker(Watcher):
    wants_libraries = IN_ORDER

    def __init__(self, machine: Machine, run: RunSettings, warnings: dict[str, None]) -> None:
        self._judges = judges(machine.settings.installed.library, run.eager_limit)
        self._verdicts = Verdicts(run.strict, warnings)
        self._replay = Replay(self._judges, machine.layout.node_of.tolist(), self._verdicts)
        self._accesses = Accesses()
        self._claims: dict[Hashable, tuple[int, Claim]] = {}  # the first of each subject, with its rank

    def entered(self, entry: Entry, thread: int) -> None:
        self._replay.enter(entry, thread)
        self.wants_all = bool(self._replay.behind)

    def waited(self, rank: int, hold: Hold, entry: Entry | None, call: Call | None) -> None:
        if entry is None:
            if not (call and call.entries):
                return
            step, entry = Step.PROBE, call.entries[0]
        elif hold.ticket is None:
            step = Step.CHOICE if self._replay.has_choice(entry) else Step.WAIT
        elif len(hold.entries) > 1 or (inf if hold.timeout is None else hold.timeout) <= _LONGEST_POLL:
            step = Step.CHOICE
        else:  # a plain wait follows
            return
        self._replay.wait(rank, hold.thread, step, entry)
        self.wants_all = bool(self._replay.behind)

    def met(self, one: Entry, other: Entry) -> None:
        if one.terms and other.terms:
            compare = _compare_tags if isinstance(one.terms, Tag) else _compare_types
            if mistake := compare(one, other):
                self._verdicts.judge(other.rank, mistake)

    def heard(self, rank: int, said: Any) -> None:
        mistake = None
        if isinstance(said, Mistake):
            mistake = said
        elif isinstance(said, Claim):
            mistake = self._claim(rank, said)
        elif isinstance(said, Accessed):
            mistake = self._accesses.add(rank, said)
        elif isinstance(said, Completed):
            self._accesses.complete(rank, said)
        elif isinstance(said, Cleared):
            self._accesses.clear(rank, said)
        if mistake:
            self._verdicts.judge(rank, mistake)

    def finish(self, traffic: Traffic) -> None:
        """Once every rank has ended."""
        self._replay.finish()
        for inbox in traffic.inboxes.values():
            for message in (message for line in inbox.unmatched.values() for message in line):
                self._never_received(message.entries[0])

    def _never_received(self, send: Entry) -> None:
        allowed = self._judges.get(send.form.group.library)
        if not allowed or (send.form.buffered and not send.terms):  # it is `comm`'s, or the library's own
            return
        text, cure = f"sent a message at {send.site} that was never received", "Give every send its receive."
        if self._replay.real_need(send) is Need.EVERYONE and not send.abandoned:
            text += f". On {allowed.title} it would wait for ever in this {send}."
            self._verdicts.judge(send.rank, Mistake(text, cure, True, DeadlockError))
        else:
            self._verdicts.judge(send.rank, Mistake(f"{text}.", cure, False))

    def _claim(self, rank: int, claim: Claim) -> Mistake | None:
        first_rank, first = self._claims.setdefault(claim.subject, (rank, claim))
        if len(self._claims) > _MOST_CLAIMS:
            del self._claims[next(iter(self._claims))]
        if claim.value == first.value:
            return None
        return Mistake(
            f"gives {claim.value} to {claim.call} at {claim.site}, and rank {first_rank} gives "
            f"{first.value} to the same call at {first.site}.",
            claim.cure,
            True,
            MismatchError,
        )


def _compare_tags(send: Entry, receive: Entry) -> Mistake | None:
    if send.terms.number == receive.terms.number:
        return None
    return Mistake(
        f"asks for tag {receive.terms.number} at {receive.site}, and gets the message that rank {send.rank} "
        f"sent with tag {send.terms.number} at {send.site}: NCCL ignores tags.",
        "Post the receives in the order of the sends.",
        True,
        MismatchError,
    )


def _compare_types(one: Entry, other: Entry) -> Mistake | None:
    nbytes = one.form.elements * one.form.itemsize if other.pattern else 2**62
    if not (found := clash(one.terms, other.terms, nbytes)):
        return None
    whose = f"rank {one.rank}'s" if found.is_harmful else "its partner's"
    return Mistake(
        f"has {found.other} in its {other.form.name} at {other.site}, where {whose} {one.form.name} at "
        f"{one.site} has {found.one}. MPI moves the bytes, and converts nothing.",
        "Give both the same datatype.",
        found.is_harmful,
        MismatchError,
    )
