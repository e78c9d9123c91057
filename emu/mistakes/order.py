"""Finds the deadlocks that buffering hides. Here a send returns early, and so may the root of a broadcast.

The job's calls are replayed in their order, as if every one of them waited for all its partners. A rank that
has got past a wait too early falls behind in the replay, and what it does next is not reached until its
partner has come. Ranks that hold each other back in a circle would hang. While nobody is behind, this costs
nothing.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from emu.errors import DeadlockError
from emu.ledger.calls import Entry
from emu.ledger.records import SEND
from emu.mistakes.libraries import Allowed
from emu.mistakes.rule import Mistake, Verdicts
from emu.mistakes.terms import is_batched

_FROM_ROOT, _TO_ROOT = ("broadcast", "scatter"), ("reduce", "gather")
_COLLECTIVES = -1
_LONGEST_LAG = 20_000  # steps. A rank that is further behind is let go, so that memory stays flat
_TRIALS = (
    256  # of one line, after which only what really hangs is of interest there, unless the run is strict
)
_SHOWN = 8


class Step(Enum):
    ENTER = auto()
    WAIT = auto()
    CHOICE = auto()  # a poll, a wildcard or a wait for any of several: with other timing it ends otherwise
    PROBE = auto()  # a choice too, whose entry is the send that it found


class Need(Enum):
    """Whom a call waits for."""

    NOBODY = auto()
    ROOT = auto()
    EVERYONE = auto()


class Actor(NamedTuple):
    """A thread of a rank; or one of the queues in which its library runs calls one at a time."""

    rank: int
    thread: int
    queue: object = None


class Held(NamedTuple):
    actor: Actor
    step: Step
    entry: Entry
    by: Entry


class Replay:
    def __init__(
        self, judges: Mapping[str | None, Allowed], node_of: Sequence[int], verdicts: Verdicts
    ) -> None:
        self._judges, self._node_of, self._verdicts = judges, node_of, verdicts
        self.behind: dict[Actor, deque[tuple[Step, Entry]]] = {}
        self._unreached: dict[Entry, list[Actor]] = {}  # with the actors that have yet to come to each
        self._late: dict[object, dict[Entry, None]] = {}  # the same entries, by their collective
        self._forgiven: set[Entry] = set()
        self._has_warned = False  # from then on, only what really hangs is of interest
        self._trials: Counter[str] = Counter()
        self._fresh = 0

    def enter(self, entry: Entry, thread: int) -> None:
        actors = [actor] if (actor := Actor(entry.rank, thread)) in self.behind else []
        if actors:
            self.behind[actor].append((Step.ENTER, entry))
        if (queue := self._queue_of(entry)) is not None:
            actors.append(actor := Actor(entry.rank, thread, queue))
            self.behind.setdefault(actor, deque()).extend([(Step.ENTER, entry), (Step.WAIT, entry)])
        if actors:
            self._unreached[entry] = actors
            if not _is_message(entry):
                self._late.setdefault(entry.call, {})[entry] = None
        self._count()

    def wait(self, rank: int, thread: int, step: Step, entry: Entry) -> None:
        if self._need(entry) is Need.NOBODY and step is not Step.PROBE:
            return
        actor = Actor(rank, thread)
        if actor in self.behind or self._blocker(step, entry):
            self.behind.setdefault(actor, deque()).append((step, entry))
            self._trials[entry.site] += 1
            self._count()

    def finish(self) -> None:
        """At the job's end. A partner that has not come by now never will, which is another mistake."""
        self._settle()
        while self.behind:
            for actor in [actor for actor, steps in self.behind.items() if self._blocker(*steps[0]) is True]:
                self._forgive(actor)
            self._settle()

    def has_choice(self, entry: Entry) -> bool:
        """Whether it is a receive that might take another rank's message."""
        return entry.open and len(entry.form.group.members or self._node_of) > 2

    def real_need(self, entry: Entry) -> Need:
        """On the program's own library."""
        form = entry.form
        if form.name == SEND:
            return (
                Need.EVERYONE if form.held or (not form.buffered and self._is_large(entry)) else Need.NOBODY
            )
        if form.name not in _FROM_ROOT + _TO_ROOT:
            return Need.EVERYONE
        is_root = entry.rank == _root(entry)
        if is_root == (form.name in _FROM_ROOT) and not self._is_large(entry):  # it only gives
            return Need.NOBODY
        return Need.EVERYONE if is_root else Need.ROOT

    def _is_large(self, entry: Entry) -> bool:
        form = entry.form
        if not (allowed := self._judges.get(form.group.library)):
            return False
        if form.name != SEND or self._node_of[form.source] != self._node_of[form.target]:
            limit = allowed.eager_between_nodes
        else:
            limit = allowed.eager_to_itself if form.source == form.target else allowed.eager_in_node
        return form.elements * form.itemsize > limit

    def _need(self, entry: Entry) -> Need:
        """In the replay. `comm` promises its buffering, unless the run is strict."""
        is_settled = self._has_warned or self._trials.get(entry.site, 0) > _TRIALS
        if not self._verdicts.strict and (is_settled or not entry.form.group.library):
            return self.real_need(entry)
        return Need.NOBODY if entry.form.buffered else Need.EVERYONE

    def _queue_of(self, entry: Entry) -> object:
        form, allowed = entry.form, self._judges.get(entry.form.group.library)
        if not (allowed and allowed.in_order):
            return None
        if not _is_message(entry):
            return _COLLECTIVES
        if not entry.terms or is_batched(entry.terms):
            return None
        return form.group, entry.pattern.source if entry.pattern else form.target

    def _blocker(self, step: Step, entry: Entry) -> Entry | bool:
        """The entry that a step still needs. True if that has not even been made; False if it needs none."""
        if step is Step.ENTER or entry in self._forgiven:
            return False
        if entry in self._unreached:
            return entry
        if step is Step.PROBE or (need := self._need(entry)) is Need.NOBODY:
            return False
        if not (call := entry.call):
            return True
        if _is_message(entry):
            return next((each for each in call.entries if each in self._unreached), len(call.entries) == 1)
        late = self._late.get(call, ())
        if need is Need.ROOT:
            return next((each for each in late if each.rank == _root(entry)), False)
        if late:
            return next(iter(late))
        call.latest_entry()
        return call.last_entered is None

    def _count(self) -> None:
        self._fresh += 1
        if self._fresh > 32 + 4 * len(self.behind):
            self._settle()

    def _settle(self) -> None:
        self._fresh = 0
        while circle := self._circle(self._advance()):
            self._judge(circle)

    def _advance(self) -> dict[Actor, Held]:
        """Replay all that can be. Return the actors that another holds back."""
        ready, held = list(self.behind), dict[Actor, Held]()
        waiting: dict[Entry, list[Actor]] = defaultdict(list)
        while ready:
            steps = self.behind[actor := ready.pop()]
            held.pop(actor, None)
            while steps and (not (by := self._blocker(*steps[0])) or len(steps) > _LONGEST_LAG):
                step, entry = steps.popleft()
                if step is Step.ENTER and self._reach(actor, entry):
                    ready += waiting.pop(entry, ())
                elif step is Step.WAIT:
                    self._forgiven.discard(entry)
            if not steps:
                del self.behind[actor]
            elif isinstance(by, Entry):
                waiting[by].append(actor)
                held[actor] = Held(actor, *steps[0], by)
        return held

    def _reach(self, actor: Actor, entry: Entry) -> bool:
        actors = self._unreached[entry]
        actors.remove(actor)
        if actors:
            return False
        del self._unreached[entry]
        if not _is_message(entry):
            del self._late[entry.call][entry]
            if not self._late[entry.call]:
                del self._late[entry.call]
        return True

    def _circle(self, held: dict[Actor, Held]) -> list[Held]:
        while held:
            actor, path = next(iter(held)), dict[Actor, Held]()
            while actor in held:
                path[actor] = link = held.pop(actor)
                actor = self._unreached[link.by][0]
            if actor in path:
                circle = list(path.values())[list(path).index(actor) :]
                first = min(range(len(circle)), key=lambda at: circle[at].actor.rank)
                return circle[first:] + circle[:first]
        return []

    def _judge(self, circle: list[Held]) -> None:
        """Report it, and break it where the library could."""
        soft = [link for link in circle if not self._really_holds(link)]
        if not self._is_in_doubt(circle):
            self._verdicts.judge(circle[0].actor.rank, self._described(circle, is_harmful=not soft))
            self._has_warned = True
        sends = [link for link in circle if link.entry.form.name == SEND and link.step is not Step.PROBE]
        self._forgive((soft or sends or circle)[0].actor)

    def _forgive(self, actor: Actor) -> None:
        self._forgiven.add(self.behind[actor][0][1])

    def _really_holds(self, link: Held) -> bool:
        need = Need.EVERYONE if link.by is link.entry else self.real_need(link.entry)
        return need is Need.EVERYONE or (need is Need.ROOT and link.by.rank == _root(link.entry))

    def _is_in_doubt(self, circle: list[Held]) -> bool:
        """Whether one of its ranks would have found another message, or have done something else."""
        if any(link.step is not Step.WAIT for link in circle):
            return True
        ranks = {link.actor.rank for link in circle}
        sends = (each for each in self._unreached if each.form.name == SEND and each.form.target in ranks)
        receives = (each for send in sends if send.call for each in send.call.entries[1:])
        return any(self.has_choice(receive) and receive not in self._unreached for receive in receives)

    def _described(self, circle: list[Held], is_harmful: bool) -> Mistake:
        links = [link for link in circle if link.by is not link.entry]
        allowed = self._judges.get(links[0].entry.form.group.library)
        if is_harmful and allowed:
            heading = f"would deadlock on {allowed.title}:"
        else:
            heading = "would deadlock where sends are not buffered and collectives wait for all their ranks:"
        lines = [
            f"  rank {link.actor.rank}'s {link.entry} waits for rank {link.by.rank}'s {link.by}, "
            "which comes only later"
            for link in links[:_SHOWN]
        ]
        if len(links) > _SHOWN:
            lines.append(f"  and {len(links) - _SHOWN} more")
        return Mistake(
            "\n".join([heading, *lines]) + ".\n ", _cure(links, allowed), is_harmful, DeadlockError
        )


def _cure(links: list[Held], allowed: Allowed | None) -> str:
    has_messages = any(_is_message(link.entry) for link in links)
    if allowed and allowed.in_order and has_messages:
        return (
            f"{allowed.title} runs the messages of two ranks in the order of their posting. "
            "Post them together with batch_isend_irecv, or let one rank receive first."
        )
    if has_messages:
        return "Post the receive first, or wait for the send only afterwards."
    return "Start the collectives in one order on all ranks, even those of different groups."


def _is_message(entry: Entry) -> bool:
    return entry.pattern is not None or entry.form.name == SEND


def _root(entry: Entry) -> int:
    assert entry.call
    return entry.call.members[entry.form.root or 0]
