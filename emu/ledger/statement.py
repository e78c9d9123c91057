"""Writes a ledger's accounts into the job's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean

from emu.ledger.ledger import Ledger
from emu.results import Job


def state_times(
    job: Job, ledger: Ledger, ranks: Sequence[int], measured: Mapping[int, float] | None = None
) -> None:
    """On the wall clock each rank has a `measured` time. What it has beyond its account is communication."""
    reports = [job.ranks[rank] for rank in ranks]
    for report in reports:
        account = ledger.accounts[report.rank]
        report.time_s, report.compute_s = account.clock - ledger.start, account.compute
        report.communication_s, report.waiting_s = account.communication, account.waiting
        if measured:
            report.time_s = measured[report.rank]
            report.communication_s = max(report.time_s - account.compute - account.waiting, 0.0)
    job.time_s = max(report.time_s or 0.0 for report in reports)
    if not ledger.unfinished:
        job.predicted_s = max(ledger.accounts[rank].clock for rank in ranks) - ledger.start
    for part in ("compute_s", "communication_s", "waiting_s"):
        setattr(job, part, fmean(getattr(report, part) for report in reports))
    job.timelines, job.spans = ledger.timelines, sorted(ledger.spans)
    job.profile = ledger.profile.rows(len(reports))
