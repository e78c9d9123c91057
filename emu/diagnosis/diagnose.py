"""From a scenario and benchmark logs to a diagnosis."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from emu.calibration.fit.rows import Counts, Options
from emu.common.progress import doing, showing_progress
from emu.diagnosis.causes import causes_of, verdict
from emu.diagnosis.expected import Expected
from emu.diagnosis.findings import findings, short_runs
from emu.diagnosis.subject import Subject
from emu.reports.results import Results
from emu.scenario.model import Scenario, Source

File = str | os.PathLike[str]


def diagnose(
    scenario: Source,
    files: File | Sequence[File],
    overrides: Mapping[str, Any] | None = None,
    *,
    algorithm: str | None = None,
    assume_algorithm: str | None = None,
    nodes: Counts = None,
    ranks_per_node: Counts = None,
    buffer: str | None = None,
) -> Results:
    """Hold benchmark logs against a scenario's machine. The arguments are as in `emu diagnose`.

    Each row has `measured_s` beside its expected `time_s`. The result also has `findings` and `causes`.
    """
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [Path(file) for file in files]
    options = Options.of(algorithm, assume_algorithm, nodes, ranks_per_node, buffer)
    return diagnosis(Scenario.load(scenario, overrides, "diagnose"), paths, options)


@showing_progress("the logs")
def diagnosis(scenario: Scenario, paths: list[Path], options: Options) -> Results:
    subject = Subject.of(scenario, paths, options)
    expected = Expected(subject, doing)
    short = short_runs(expected.results)
    for row in (row for run in short for row in run):
        expected.results[row].status = "unmet"
    explanations = causes_of(subject, expected, short, doing)

    results = Results(expected.results.values(), scenario.filled(), "diagnose")
    results.inputs = [path.absolute() for path in (*scenario.files, *paths)]
    results.heading = subject.setting(max(subject.rows)).machine.heading()
    results.findings = [*expected.notes, *findings(short, expected.results), *verdict(short, explanations)]
    results.causes = [each.cause() for each in explanations]
    for run in results:
        run.warnings += subject.warnings
    return results
