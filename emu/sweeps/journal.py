"""The file behind `--resume`: a line of JSON for each finished point."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

from emu.common.textfiles import read_text, write_text
from emu.errors import ScenarioError
from emu.reports.stored import read_row
from emu.results import Record, to_json
from emu.scenario.model import Point
from emu.sweeps.points import Task
from emu.version import VERSION

_HEADER = json.dumps({"emu_journal": 1})
_MAX_BYTES = 2**30


class Journal:
    """A point counts as finished if its settings, its files and our version are the same."""

    def __init__(self, path: Path, task: Task, points: list[Point]) -> None:
        self._path = path
        self._keys = [_fingerprint(task, point) for point in points]
        lines = (
            read_text(path, _MAX_BYTES).split("\n")
            if path.exists() and path.stat().st_size
            else [_HEADER, ""]
        )
        if lines[0].strip() != _HEADER:
            raise ScenarioError(f"--resume: {path} is not a file that --resume wrote. Name a new one.")
        self._lines = lines[1:-1]  # what follows the last line's end was cut off
        write_text(path, "\n".join([_HEADER, *self._lines, ""]))

    def finished(self) -> dict[int, Record]:
        rows = {}
        for number, line in enumerate(self._lines, 2):
            if not line.strip():  # as an editor leaves it when a damaged line is deleted
                continue
            try:
                entry = json.loads(line)
                rows[entry["key"]] = read_row(entry["row"])
            except (ValueError, KeyError, TypeError):
                raise ScenarioError(
                    f"--resume: line {number} of {self._path} is damaged. Delete that line."
                ) from None
        return {number: rows[key] for number, key in enumerate(self._keys) if key in rows}

    def add(self, number: int, record: Record) -> None:
        if record.status == "failed":  # worth another try
            return
        entry = {"key": self._keys[number], "kind": type(record).__name__, "row": record.as_dict()}
        try:
            with self._path.open("a", encoding="utf-8") as file:
                file.write(json.dumps(entry) + "\n")
        except OSError as error:
            raise ScenarioError(f"cannot write {self._path}: {error.strerror}") from None


def _fingerprint(task: Task, point: Point) -> str:
    files = [
        (str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in [*point.files, *task.files]
    ]
    asked = [task.command, task.errors, task.budget, task.script]
    key = json.dumps([VERSION, asked, to_json(vars(point.variant)), sorted(files)], sort_keys=True)
    return hashlib.sha256(key.encode()).hexdigest()
