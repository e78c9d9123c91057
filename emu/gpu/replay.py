"""Plays traced ranks' tapes through the ledger, as if they were running, and fills in the job's row."""

from __future__ import annotations

from collections.abc import Mapping

from emu.gpu.ledger import GpuLedger
from emu.gpu.stand_ins import CallCost, StandInLedger
from emu.gpu.tapes import Began, Listened, Tape, Waited
from emu.ledger import failures
from emu.ledger.accounts import Hold
from emu.ledger.calls import Calls, Entry, receive
from emu.ledger.records import SEND, Finish
from emu.ledger.statement import state_times
from emu.mistakes.job import JobChecker
from emu.planning.planner import Planner
from emu.results import Job
from emu.scenario.collectives import CallTables
from emu.scenario.run import RunSettings
from emu.timing.conditions import Conditions


def replay(
    job: Job,
    tapes: Mapping[int, Tape],
    conditions: Conditions,
    tables: CallTables,
    run: RunSettings,
    keep: bool,
) -> None:
    """Raises what the job would fail with."""
    ranks, calls = len(job.ranks), Calls(Planner(), tables, conditions, proved=False)
    checker = JobChecker(conditions.machine, run, calls.warnings)
    ledger = (GpuLedger if len(tapes) == ranks else StandInLedger)(
        calls, conditions, lambda *_: None, keep=keep, watcher=checker
    )
    if isinstance(ledger, StandInLedger):
        ledger.traced = tapes.keys()
    entries = [entry for rank in range(ranks) for entry in _feed(ledger, rank, tapes.get(rank, Tape()))]
    try:
        ledger.run()
        if not ledger.unfinished:
            checker.finish(ledger.traffic)
    finally:
        job.warnings += [text for text in calls.warnings if text not in job.warnings]
    if planted := (ledger.unfinished or ledger.struck) and failures.blocking_fault(conditions, ledger.now):
        raise failures.fault_error(ledger, planted)
    if ledger.unfinished:
        raise failures.why_stuck(ledger)
    state_times(job, ledger, list(tapes))
    ledger.describe(job)
    _count(job, ledger, entries, ranks / len(tapes))


def _feed(ledger: GpuLedger, rank: int, tape: Tape) -> list[Entry]:
    entries: list[Entry] = []
    for event in tape.events:
        if isinstance(event, Began):
            entries.append(
                ledger.calls.enter(Entry(rank, event.form, event.site, terms=event.terms), event.tag)
            )
            ledger.note(rank, entries[-1])
        elif isinstance(event, Listened):
            entries.append(receive(rank, event.pattern, event.site))
            entries[-1].terms = event.terms
            ledger.note(rank, entries[-1])
        elif isinstance(event, Waited):
            ledger.note(rank, Hold([entries[event.call]]))
        else:
            ledger.note(rank, event)
    ledger.note(rank, Finish(0, None, None, 0, 0.0, 0.0))
    return entries


def _count(job: Job, ledger: GpuLedger, entries: list[Entry], weight: float) -> None:
    """Each traced rank counts for `weight` ranks, and has its share of each of its calls."""
    calls = messages = size = 0.0
    for entry in entries:
        if entry.call and not entry.pattern:
            share = weight if entry.form.name == SEND else weight / len(entry.call.members)
            if isinstance(ledger, StandInLedger):
                cost = ledger.cost(entry.call)
            else:
                cost = CallCost(0.0, *(entry.call.plan.costs.network_traffic if entry.call.plan else (0, 0)))
            calls += share
            messages, size = messages + share * cost.network_messages, size + share * cost.network_bytes
    job.calls, job.network_messages, job.network_bytes = round(calls), round(messages), round(size)
    for site in job.profile:
        site["calls"] = round(site["calls"] * weight)
