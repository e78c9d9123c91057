"""`emu.Results`: the rows of a command, with the ways to look at them from Python."""

from __future__ import annotations

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from emu.common.progress import showing_progress
from emu.common.textfiles import check_outputs
from emu.results import Runs

_NOTEBOOK_ROWS = 200


class Results(Runs):
    """The runs of a scenario, in order, with the scenario itself. It is a list."""

    inputs: Sequence[Path] = ()  # the files that the runs came from, which `write` never replaces

    def records(self) -> list[dict[str, Any]]:
        """A flat dictionary for each row, with the columns of the CSV: for `pandas.DataFrame`."""
        from emu.reports.export.spreadsheet import as_records

        return as_records(self.as_stored())

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the kind of file that the suffix names: .json, .csv, .html, .svg, .pdf, .png, .md or .tex."""
        from emu.reports.files import KINDS, check_kind, write_report

        kind = check_kind(Path(path), KINDS)
        check_outputs([Path(path)], self.inputs)
        with showing_progress(str(path)):
            notes = write_report(self.as_stored(), Path(path), kind)
        for note in notes:
            warnings.warn(f"{path}: {note}", stacklevel=2)

    def __str__(self) -> str:
        from emu.reports.text.table import as_text

        return as_text(self.as_stored())

    def _repr_html_(self) -> str:
        from emu.reports import columns, messages, sentences, winners
        from emu.reports.html.markup import html_table, text

        runs = self.as_stored()
        notes = [f"The first {_NOTEBOOK_ROWS} of {len(runs):,} rows."] if len(runs) > _NOTEBOOK_ROWS else []
        above, below = (
            "<br>".join(map(text, lines[:_NOTEBOOK_ROWS]))
            for lines in (sentences.preamble(runs), notes + messages.messages(runs))
        )
        tables = "".join(
            html_table(t, _NOTEBOOK_ROWS) for t in (columns.table(runs), winners.ranges(runs)) if t
        )
        # Notebooks would set what stands between two dollar signs as mathematics.
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{above}</p>{tables}<p>{below}</p></div>'
