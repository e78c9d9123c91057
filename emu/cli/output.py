"""Where a command's results go: the terminal, and the files that were asked for."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from emu.cli.options import Json, option
from emu.common.progress import showing_progress
from emu.common.textfiles import check_outputs, write_text
from emu.machine.build import build
from emu.reports.files import FIGURES, TABLES, check_kind, write_report
from emu.reports.messages import messages
from emu.reports.settings import SweptSettings
from emu.reports.text.table import as_text
from emu.results import Runs
from emu.scenario.model import Scenario, blame
from emu.sweeps.driver import refuse_if_all_bad

if TYPE_CHECKING:
    from emu.results.machine import MachineFacts

_MAX_MACHINES = 4  # on a report's page


@dataclass(frozen=True)
class Outputs:
    """The options that say where results go."""

    json: Json = False
    csv: Annotated[Path | None, option("--csv", "FILE", "Write every field of each row as CSV.")] = None
    html: Annotated[Path | None, option("--html", "FILE", "Write a web page with charts.")] = None
    plot: Annotated[Path | None, option("--plot", "FILE", "Write a figure: .svg, .pdf or .png.")] = None
    table: Annotated[Path | None, option("--table", "FILE", "Write a table of times: .md or .tex.")] = None
    trace: Annotated[Path | None, option("--trace", "FILE", "Write a timeline for Perfetto.")] = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.csv, self.html, self.plot, self.table, self.trace) if path]

    def check(self, *inputs: Path) -> None:
        check_outputs(self.paths, inputs)
        self.check_kinds()

    def check_kinds(self) -> None:
        """Each file's name ends as its kind of report needs."""
        self._reports()

    @property
    def need_timelines(self) -> bool:
        return bool(self.html or self.trace)

    def write(self, runs: Runs, scenario: Scenario, *, as_table: bool = True) -> None:
        """For rows that have just been worked out, and so may have timelines."""
        if runs and self.need_timelines:
            from emu.reports.activity import summarise

            with showing_progress("the timelines"):
                for run in runs:
                    summarise(run)
                if self.html:
                    runs.machines = machines_of(scenario, _MAX_MACHINES)[0]
        stored = runs.as_stored()
        try:
            if runs and self.trace:
                from emu.reports.export.trace import as_trace

                with showing_progress(str(self.trace)):
                    text, notes = as_trace(runs, SweptSettings.of(stored).names())
                write_text(self.trace, text)
                _note(self.trace, notes)
        finally:
            self.show(stored, as_table=as_table)

    def show(self, runs: Runs, *, as_table: bool = True) -> None:
        """All that a stored result is enough for. Files come first: a closed pipe must not lose them."""
        try:
            for path, kind in (
                self._reports() if runs else ()
            ):  # an empty report must not replace an earlier one
                with showing_progress(str(path)):
                    notes = write_report(runs, path, kind)
                _note(path, notes)
        finally:
            if self.json:
                print(runs.to_json(), flush=True)
            elif as_table and runs:
                print(as_text(runs), flush=True)
            for line in messages(runs):
                print(line, file=sys.stderr)

    def _reports(self) -> list[tuple[Path, str]]:
        reports = [(path, kind) for path, kind in ((self.csv, ".csv"), (self.html, ".html")) if path]
        by_suffix = ((self.table, TABLES), (self.plot, FIGURES))
        return reports + [(path, check_kind(path, kinds)) for path, kinds in by_suffix if path]


def _note(path: Path, notes: list[str]) -> None:
    for note in notes:
        print(f"note: {path}: {note}", file=sys.stderr)


def machines_of(scenario: Scenario, most: int) -> tuple[list[MachineFacts], int]:
    """The first few of the different machines in a sweep, and how many there are."""
    from emu.machine.description import describe

    clusters = list({repr(point.cluster): point.cluster for point in scenario.points}.values())
    with blame(scenario.name):
        return [describe(build(cluster)) for cluster in clusters[:most]], len(clusters)


def carry_out(
    scenario: Scenario,
    command: str,
    outputs: Outputs,
    work: Callable[[Runs], str],
    finish: Callable[[Runs], None] | None = None,
) -> None:
    """Let `work` fill in the results and return a heading; write what there is; exit with their status."""
    for note in scenario.notes():
        print(f"note: {note}", file=sys.stderr)
    results = Runs((), scenario.filled(), command)
    try:
        results.heading = work(results)
        refuse_if_all_bad(scenario, results)
    except KeyboardInterrupt:
        results.interrupted = True
        print(f"interrupted after {len(results)} of {len(scenario.points)} rows", file=sys.stderr)
    try:
        outputs.write(results, scenario)
    finally:
        if finish and not results.interrupted:
            finish(results)
    raise typer.Exit(results.exit_status)
