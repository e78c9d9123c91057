"""What a report says in words: what all rows share, and what limits each."""

from __future__ import annotations

import json
import shlex
from typing import Any

from emu.common.units import show_size, show_time
from emu.reports.cells import percent, printable
from emu.results import Record, Runs, Training

# The parts of a job's or a training's time, in words.
SPLIT = {
    "compute_s": "compute",
    "communication_s": "communication",
    "waiting_s": "waiting for other ranks",
    "idle_s": "idle time",
}


def shared(runs: Runs, field: str) -> Any:
    """The value of a field, if all rows that have one agree."""
    values = {run.get(field) for run in runs} - {None}
    return values.pop() if len(values) == 1 else None


def preamble(runs: Runs) -> list[str]:
    """The lines above a table: the cluster, and then the call and where its figures come from."""
    lines = runs.heading, "; ".join(filter(None, (_call(runs), *_sources(runs))))
    return [printable(line) for line in lines if line]


def _call(runs: Runs) -> str:
    dtype, root = shared(runs, "dtype"), shared(runs, "root")
    sizes = {run.get("size_bytes") for run in runs if run.get("dtype")} - {None}
    vector = " of ".join(filter(None, (show_size(sizes.pop()) if len(sizes) == 1 else "", dtype)))
    parts = [
        shared(runs, "collective"),
        vector,
        shared(runs, "op"),
        f"root {root}" if root is not None else "",
    ]
    for field, words in (("wire", "sent as"), ("accumulate", "accumulated in")):
        if dtype and shared(runs, field) not in (None, dtype):
            parts.append(f"{words} {shared(runs, field)}")
    return ", ".join(filter(None, parts))


def _sources(runs: Runs) -> list[str]:
    clock, dilations = shared(runs, "clock"), sorted({run.dilation for run in runs if run.dilation})
    if runs.command in ("predict", "tune", "diagnose"):
        found = ["predicted without running any rank"]
    elif clock == "wall" and dilations:
        span = " to ".join(f"{value:g}" for value in dict.fromkeys((dilations[0], dilations[-1])))
        found = [f"measured on the wall clock, in {span} times slow motion"]
    else:
        found = [f"timed on the {clock} clock"] if clock else []
    if sampled := [run.get("errors_sampled") for run in runs if run.get("errors_sampled")]:
        least = "at least " if len(set(sampled)) > 1 else ""
        found.append(f"errors estimated from a sample of {least}{min(sampled):,} elements")
    return found


def diagnosis(runs: Runs) -> list[tuple[str, str]]:
    """Paragraphs: what was found, and then each cause. Each has the options that reproduce it, if any."""
    paragraphs = [(finding, "") for finding in runs.findings]
    for number, cause in enumerate(runs.causes, 1):
        text = f"{number}. {cause['text']} These options come within {percent(cause['misfit'])} of the log:"
        settings = (shlex.quote(f"{key}={as_setting(value)}") for key, value in cause["set"].items())
        paragraphs.append((text, " ".join(f"--set {setting}" for setting in settings)))
    return [(printable(text), printable(options)) for text, options in paragraphs]


def as_setting(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}={as_setting(item)}" for key, item in value.items()) + "}"
    return (
        f"[{','.join(map(as_setting, value))}]" if isinstance(value, list) else json.dumps(value).strip('"')
    )


def fault_notes(run: Record) -> list[str]:
    notes = []
    for fault in run.faults:
        target = f"node {fault['node']}" if fault["rank"] is None else f"rank {fault['rank']}"
        if "link" in fault:
            target = f"the link between {' and '.join(fault['link'])}"
        fired = fault["fired_at_s"]
        when = "never fired" if fired is None else f"fired at {show_time(fired)}"
        notes.append(f"The {fault['kind']} fault on {target} {when}.")
    return notes


def split(run: Record) -> dict[str, float]:
    return {part: run.get(part) for part in SPLIT if run.get(part) is not None}


def sentence(run: Record) -> str:
    """What limits a run. A collective brings its own, from its critical path."""
    if text := run.get("explanation"):
        computed = run.clock == "wall"  # the time was measured, but its parts were not
        return printable(
            text.replace("the critical path", "the predicted critical path") if computed else text
        )
    parts, ranks = split(run), run.per_rank if isinstance(run, Training) else []
    if unused := sum(rank["samples"] == 0 for rank in ranks) * ("idle_s" in parts):
        # A placement may leave ranks out. They are idle throughout, and hold nobody up.
        parts["idle_s"] = max(parts["idle_s"] - sum(parts.values()) * unused / len(ranks), 0.0)
    if not (total := sum(parts.values())) or run.error:
        return ""
    ordered = sorted(parts, key=lambda part: -parts[part])
    shares = [f"{percent(parts[part] / total)} {SPLIT[part]}" for part in ordered if parts[part]]
    whose = "the average rank's"
    if unused:
        whose = f"{len(ranks) - unused} of the {len(ranks)} ranks got layers, and their"
    limit = SPLIT[ordered[0]]
    if ordered[0] == "idle_s" and (run.get("loading_s") or 0.0) > parts["idle_s"] / 2:
        limit = "loading samples (train.load_bandwidth)"
    return f"Limited by {limit}: {whose} time is {', '.join(shares)}."
