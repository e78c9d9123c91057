"""`emu.assert_correct`, for any test runner."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from emu.results import Job, Record
from emu.scenario.expect import ExpectSettings, describe

_STDERR_LINES = 10


def assert_correct(
    result: Record | Iterable[Record],
    *,
    max_time: str | None = None,
    min_time: str | None = None,
    max_relative_error: float | None = None,
    max_abs_error: float | None = None,
) -> None:
    """Raise AssertionError, with the reasons, unless a result, a job or each of a list of them is right.

    The limits are those of `[expect]`. What was not measured does not pass.
    """
    __tracebackhide__ = True
    records = list(result) if isinstance(result, Iterable) else [result]
    if not records or not all(isinstance(record, Record) for record in records):
        raise TypeError(
            "assert_correct takes what a collective of a Cluster, cluster.exec or emu.run returns. "
            "After cluster.run, pass cluster.last_job."
        )
    given = {"max_time": max_time, "min_time": min_time}
    given_errors = {"max_relative_error": max_relative_error, "max_abs_error": max_abs_error}
    limits = {key: value for key, value in {**given, **given_errors}.items() if value is not None}
    expect, lines = ExpectSettings.read(limits, "expect"), []
    for record in records:
        found = problems(record)
        outcomes = expect.judge(vars(record), ran=True)
        found += [
            describe(outcome).removeprefix("expect.") for outcome in outcomes if outcome["status"] != "met"
        ]
        if record.host_bound and any(given.values()):
            found.append(
                "its time measures this host, not the cluster: use the virtual clock, or more dilation"
            )
        if found:
            lines += [
                f"{_heading(record)}:",
                *(f"  {line}".replace("\n", "\n  ") for line in found + record.warnings),
            ]
    if lines:
        raise AssertionError("\n".join(lines))


def problems(record: Record) -> list[str]:
    """What is wrong with a run, by its own account."""
    if record.status == "expected_failure":
        return []
    found = []
    correct, diverged = getattr(record, "correct", True), getattr(record, "diverged", False)
    if record.error:
        found += [record.error["message"], *_endings(record)]
    elif None in (correct, diverged) and not isinstance(record, Job):  # a job is verified on request
        found.append("nothing was verified: this is only a prediction")
    elif diverged:
        found.append("the training diverged")
    elif correct is False:
        found.append(_wrong(vars(record)))
    found += [describe(outcome) for outcome in record.expectations if outcome["status"] == "unmet"]
    for fault in record.faults if not record.error else ():
        if fault["fired_at_s"] is None:
            found.append(f"the {fault['kind']} fault has not fired")
    return found


def _heading(record: Record) -> str:
    fields = vars(record)
    collective = fields.get("collective") if fields.get("collective") != "allreduce" else None
    parts = [
        collective,
        record.label or fields.get("algorithm"),
        *(f"{k} = {v}" for k, v in record.point.items()),
    ]
    if fields.get("count") is not None and fields["dtype"]:
        parts.append(f"{fields['count']:,} elements of {fields['dtype']} on {record.ranks} ranks")
    if fields.get("wire") != fields.get("dtype"):
        parts.append(f"wire {fields['wire']}")
    return ", ".join(filter(None, parts))


def _wrong(fields: dict[str, Any]) -> str:
    facts = ["the ranks hold different values"] if fields.get("ranks_identical") is False else []
    facts += [f"{fields[key]:,} elements {key}" for key in ("overflowed", "flushed") if fields.get(key)]
    for key in ("max_abs_error", "error_bound", "relative_error"):
        if fields.get(key) is not None:
            facts.append(f"{key} is {fields[key]:.3g}")
    return f"the result is wrong: {', '.join(facts) or 'a call gave other values than it should'}"


def _endings(record: Record) -> list[str]:
    """For a job: who had to be stopped, and the last words of the rank at fault."""
    reports: Any = record.ranks
    if not isinstance(reports, list) or not record.error:
        return []
    lines = []
    if stuck := [report.rank for report in reports if report.ended_by == "emu" and report.exit_code]:
        lines.append(f"ranks {stuck} did not end by themselves within run.grace")
    for report in reports:
        if report.rank == record.error["rank"] and report.stderr and not report.traceback:
            lines += [f"[rank {report.rank}] {line}" for line in report.stderr.splitlines()[-_STDERR_LINES:]]
    return lines
