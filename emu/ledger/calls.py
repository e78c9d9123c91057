"""Makes calls out of what each rank enters, plans them, and shows both sides when ranks differ."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import count
from math import inf
from typing import Any
from weakref import WeakValueDictionary, ref

import cloudpickle
import numpy as np

from emu.errors import MismatchError
from emu.ledger.messages import MessagePlans
from emu.ledger.records import RECEIVE, SEND, Communicator, Form, Pattern
from emu.numerics.formats import FLOATS
from emu.numerics.precision import Precision
from emu.planning.plan import Plan
from emu.planning.planner import Planner
from emu.scenario.call_spec import BYTES, CallSpec
from emu.scenario.collectives import CallTables
from emu.schedule.collectives import Goal
from emu.timing.conditions import Conditions
from emu.timing.timeline import play
from emu.timing.timer import TimedCall

_COMPARED = ("name", "dtype", "op", "root", "shape", "key", "variant", "options")


@dataclass(eq=False, slots=True)
class Entry:
    """One rank's entry into a call. Times are the ledger's."""

    rank: int
    form: Form
    site: str
    call: Call | None = None  # a receive has none until a message matches it
    pattern: Pattern | None = None  # of a receive
    open: bool = False  # its message is chosen when that arrives, not when it is sent
    key: int = 0  # the rank's own names for the call
    use: int = 0
    terms: Any = None  # what it states about its bytes, for the watcher
    admitted: bool = False
    abandoned: bool = False
    came: float | None = None  # before any fault's delay
    entered: float | None = None
    ended: float | None = None
    flipped: Sequence[int] = ()  # operations of the schedule that a fault corrupts

    def __str__(self) -> str:
        form, details = self.form, []
        if form.dtype and form.name != "barrier":
            details.append(f"{form.elements} elements of {form.dtype}")
        if self.pattern:
            _, source, tag = self.pattern
            details.append("from any rank" if source is None else f"from rank {source}")
            details += [] if tag == 0 else ["any tag" if tag is None else f"tag {tag}"]
        elif self.call and form.name == SEND:
            details.append(
                f"to rank {form.target}, tag {self.call.tag}" if self.call.tag else f"to rank {form.target}"
            )
        else:
            named = {"op": form.op, "root": form.root, "counts": form.counts or None, "shape": form.shape}
            named["key"] = form.key and repr(form.key)
            details += [f"{name} {value}" for name, value in named.items() if value not in (None, "")]
            details += filter(None, [form.variant, form.options])
        return f"{form.name}({', '.join(details)}) at {self.site}"


@dataclass(eq=False, slots=True)
class Call:
    """A collective of a group, or a message with its send and its receive."""

    form: Form  # of the entry that says most about it
    members: Sequence[int]
    sequence: int  # in its group, or between its two ranks; from 1
    number: int  # the same in every run, for random draws
    tag: int = 0
    plan: Plan | None = None
    entries: list[Entry] = field(default_factory=list)
    unplanned: Sequence[Entry] = ()  # admitted before its counts were known
    disputed: bool = False  # its ranks disagree, so it goes no further
    timed: TimedCall | None = None  # while it is in the timer
    started: dict[int, Entry] = field(default_factory=dict)  # by rank, in the order of emulated time
    ended: int = 0  # of its members
    last_entered: float | None = None  # once all its members have

    def __str__(self) -> str:
        group = self.form.group
        named = f" of {group.name}" if group.name else ""
        if self.form.name == SEND:
            return f"message {self.sequence} between ranks {self.members[0]} and {self.members[-1]}{named}"
        return f"call {self.sequence}" + (f" of the group {list(group.members)}" if group.members else named)

    def latest_entry(self) -> float:
        """When the last of its ranks so far entered it."""
        if self.last_entered is not None:
            return self.last_entered
        latest, entered = 0.0, 0
        for entry in self.entries:
            if entry.entered is not None:
                latest, entered = entry.entered if entry.entered > latest else latest, entered + 1
        if entered == len(self.members):
            self.last_entered = latest
        return latest

    def is_known_from(self, entries: Sequence[Entry]) -> bool:
        """Whether the last of these entries makes its counts known."""
        form = entries[-1].form
        if form.counts is None:
            return True
        return len(entries) == len(self.members) if form.name == "all_to_all" else bool(form.counts)


@dataclass(eq=False, slots=True)
class Series:
    """One rank's collectives, or sends, of one form. What they have in common is worked out once."""

    form: Form  # one object for all ranks
    members: Sequence[int]
    sequence: Iterator[int]  # shared by all that the rank does in the group, or sends to the one rank there
    first_number: int
    incomplete: dict[int, Call] | None  # the group's collectives that some have yet to enter, by sequence
    plan: Callable[[], Plan | None] = lambda: None  # if it is the same at any time


class Calls:
    """The n-th collective of each member of a group is one call."""

    def __init__(self, planner: Planner, tables: CallTables, conditions: Conditions, proved: bool) -> None:
        self._planner, self._tables, self._proved = planner, tables, proved
        self._everyone, self._first_number = range(len(conditions.calls)), conditions.calls[0]
        self._series: dict[tuple[int, Form], Series] = {}
        self._forms: dict[Form, Form] = {}
        self._sequences: dict[Hashable, Iterator[int]] = {}
        self.spec = lru_cache(maxsize=1024)(self._make_spec)
        self._messages = MessagePlans(planner, conditions)
        self._plans = WeakValueDictionary[Hashable, Plan]()  # quicker than the planner for calls that repeat
        self.incomplete: dict[Communicator, dict[int, Call]] = {}
        self.warnings: dict[str, None] = {}
        self.disputes: list[MismatchError] = []  # in the order of the host

    def series(self, rank: int, form: Form) -> Series:
        if (series := self._series.get((rank, form))) is None:
            form, group = self._forms.setdefault(form, form), form.group
            line = (form.source, form.target) if form.name == SEND else None
            series = self._series[rank, form] = Series(
                form,
                sorted(set(line)) if line else group.members or self._everyone,
                self._sequences.setdefault((rank, group, line), count(1)),
                _first_number(group, line) + self._first_number,
                None if line else self.incomplete.setdefault(group, {}),
            )
        return series

    def enter(self, entry: Entry, tag: int = 0, series: Series | None = None) -> Entry:
        """Give a rank's next collective or send its call. If that is a repeat, it is admitted too."""
        series = series or self.series(entry.rank, entry.form)
        form, sequence, incomplete, plan = (
            series.form,
            next(series.sequence),
            series.incomplete,
            series.plan(),
        )
        call = incomplete.get(sequence) if incomplete else None
        if call is None:
            call = Call(form, series.members, sequence, series.first_number + sequence, tag, plan, [entry])
            if incomplete is not None and len(call.members) > 1:
                incomplete[sequence] = call
        else:
            call.entries.append(entry)
            if form is not call.form:
                self._compare(call, entry)
            if incomplete and len(call.entries) == len(call.members):
                del incomplete[sequence]
        entry.form = form
        entry.call, entry.admitted = call, plan is not None and call.plan is plan and not call.disputed
        return entry

    def _compare(self, call: Call, entry: Entry) -> None:
        others = [next(other for other in call.entries if other.form == call.form)]
        if call.form.counts == () and entry.form.counts:
            call.form, others = entry.form, call.entries[:-1]
        for other in others:
            if not _agree(call, entry, other):
                call.disputed = True
                self.disputes.append(mismatch(call, entry, other))

    def admit(self, entry: Entry, conditions: Conditions, time: float) -> Sequence[Entry]:
        """A rank has come to a call at this time. Plan it if possible, and return who may now run it."""
        call, entry.admitted = entry.call, True
        assert call
        if call.disputed or (entry.form.name == SEND and len(call.members) == 1):  # nothing moves
            return ()
        ready = call.unplanned = [*call.unplanned, entry]
        if call.plan is None:
            if not call.is_known_from(ready):
                return ()
            counts = call.form.counts
            if counts is not None and call.form.name == "all_to_all":
                counts = tuple(each.form.counts for each in sorted(call.entries, key=lambda each: each.rank))  # type: ignore[misc]
            call.plan = self._plans.get((call.form, counts)) or self._plan(
                call.form, counts, conditions.before_entry(entry.rank, time)
            )
        call.unplanned = ()
        if conditions.steady and entry.form is call.form and call.form.counts is None:
            self._series[entry.rank, entry.form].plan = ref(call.plan)
        for each in ready if conditions.faults else ():
            _corrupt(each, call.plan, conditions, time)
        return ready

    def _plan(self, form: Form, counts: Any, moment: Conditions) -> Plan:
        if form.name == SEND:
            one_byte = Form(SEND, form.group, elements=1, source=form.source, target=form.target)
            return self._messages.plan(self.spec(one_byte, None), form.elements * form.itemsize)
        plan = self._planner.plan(self.spec(form, counts), moment, proved=self._proved)
        self.warnings |= dict.fromkeys(plan.choice.warnings)
        if moment.steady:
            self._plans[form, counts] = plan
        return plan

    def _make_spec(self, form: Form, counts: Any) -> CallSpec:
        if form.name == SEND:  # even an empty message takes its time
            spec = CallSpec.message(form.source, form.target, max(form.elements * form.itemsize, 1))
            return self._tables.for_library(spec, form.group.library)
        tables = self._tables
        if form.packed_options:  # from our own ranks
            tables = tables.changed(form.name, cloudpickle.loads(form.packed_options))
        spec = self._collective(form, counts, tables[form.name])
        return tables.for_library(spec, form.group.library, form.variant)

    def _collective(self, form: Form, counts: Any, settings: Any) -> CallSpec:
        members = form.group.members or self._everyone
        if form.name == "barrier":
            return settings.spec(members)
        collective, scale = settings.collective, 1
        dtype = {"bool": "uint8", "float8_e4m3fn": "float8_e4m3"}.get(form.dtype, form.dtype)
        if collective.reduces:
            precision = Precision.of(dtype, form.op)
            if dtype in FLOATS and precision.op in ("sum", "avg"):
                precision = settings.precision(dtype, form.op)
        elif dtype in FLOATS and settings.wire is not None:
            precision = settings.precision(dtype)
        else:
            precision, scale = BYTES, form.itemsize
        if counts is None:
            count = form.elements * scale * (len(members) if collective.before == "block" else 1)
            goal = Goal(collective, len(members), count, form.root or 0)
        else:
            goal = Goal.uneven(collective, np.array(counts, np.int64) * scale, form.root or 0)
        return CallSpec(goal, precision, settings.algorithm, members)


def receive(rank: int, pattern: Pattern, site: str, like: Form | None = None, open: bool = False) -> Entry:
    return Entry(rank, like or Form(RECEIVE, pattern.group), site, None, pattern, open)


def mismatch(call: Call, *entries: Entry) -> MismatchError:
    sides = sorted(entries, key=lambda entry: entry.rank)
    lines = [f"  rank {entry.rank}: {entry}" for entry in sides]
    return MismatchError("\n".join([f"ranks disagree on {call}:", *lines]), sides[1].rank)


def check_agreement(call: Call, entry: Entry) -> None:
    """With those that entered before it in emulated time, so that every run names the same two ranks."""
    for other in sorted(call.entries, key=lambda each: each.rank):
        if other.entered is not None and not _agree(call, entry, other):
            raise mismatch(call, entry, other)


def _agree(call: Call, one: Entry, other: Entry) -> bool:
    ours, theirs = one.form, other.form
    if any(getattr(ours, name) != getattr(theirs, name) for name in _COMPARED):
        return False
    if ours.counts is None or theirs.counts is None:
        return (ours.counts, ours.elements) == (theirs.counts, theirs.elements)
    for unaware, counts in ((one, theirs.counts), (other, ours.counts)):
        if counts and not unaware.form.counts:
            return unaware.form.elements == counts[call.members.index(unaware.rank)]
    return ours.counts == theirs.counts or ours.name == "all_to_all"


def _first_number(group: Communicator, line: tuple[int, int] | None) -> int:
    """Jitter and stochastic rounding are drawn by it, so its spelling is part of a result's bits."""
    members = group.members and list(group.members)
    name = repr([sorted(line), line[0], 0, members] if line else [members])
    return zlib.crc32((name + group.name).encode()) << 24


def _corrupt(entry: Entry, plan: Plan, conditions: Conditions, time: float) -> None:
    """A `corrupt` fault hits its target's first message from its start on.

    Bytes move before they are timed, so the message is found by timing the call alone, from now.
    """
    due = [p for p in conditions.faults if p.fault.kind == "corrupt" and p.fired is None and p.start < inf]
    for planted in (planted for planted in due if entry.rank in planted.ranks):
        ahead = conditions.before_entry(entry.rank, time)
        twin = ahead.faults[conditions.faults.index(planted)]
        ahead.faults = [other for other in ahead.faults if other is twin or other.fault.kind != "corrupt"]
        for op in play(plan.costs, ahead).corrupted:
            if plan.costs.rank[op] == entry.rank:
                planted.fired, entry.flipped = twin.fired, [*entry.flipped, op]
