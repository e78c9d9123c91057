"""`emu tune` for real libraries: a contest among each library's own algorithms, and then its file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from emu.algorithms.libraries.openmpi_numbers import COMMUTATIVE, SAME_TYPES
from emu.common.textfiles import write_text
from emu.errors import ScenarioError
from emu.reports.export.tuning_files import NCCL_COLLECTIVES, nccl_file, openmpi_file
from emu.results import Result, Runs
from emu.scenario.model import Point, Scenario
from emu.search.parameters import flag

_WRITERS = {"openmpi": openmpi_file, "nccl": nccl_file}


@dataclass(frozen=True)
class TuningFiles:
    paths: dict[str, Path]  # by library
    assumed: tuple[str, ...] = ()  # what the user promises of every call

    @classmethod
    def of(
        cls, *, commutative: bool = False, same_types: bool = False, **paths: str | Path | None
    ) -> TuningFiles:
        promises = {COMMUTATIVE: commutative, SAME_TYPES: same_types}
        assumed = tuple(name for name, given in promises.items() if flag(name, given))
        if assumed and paths.get("openmpi") is None:
            raise ScenarioError(
                f"--{assumed[0].replace('_', '-')} is for Open MPI's rules: add --openmpi FILE"
            )
        for library, path in paths.items():
            if not isinstance(path, str | Path | None):
                raise ScenarioError(f"{library} is the name of the file to write, not {path!r}")
        return cls({library: Path(path) for library, path in paths.items() if path is not None}, assumed)

    def contests(self, scenario: Scenario) -> Scenario:
        """With each point once for each library."""
        if "nccl" in self.paths and not any(p.collective in NCCL_COLLECTIVES for p in scenario.points):
            raise ScenarioError(
                f"{scenario.name}: NCCL asks a tuner only about {', '.join(NCCL_COLLECTIVES)}"
            )
        points = [self._for(library, point) for library in self.paths for point in scenario.points]
        return replace(scenario, points=points or scenario.points)

    def _for(self, library: str, point: Point) -> Point:
        variant = point.variant
        tables = variant.tables | {
            "tune": variant.tables["tune"] | {"library": library, "assumed": self.assumed}
        }
        swept = variant.swept | ({"library": library} if len(self.paths) > 1 else {})
        return replace(point, variant=replace(variant, tables=tables, swept=swept))

    def write(self, results: Runs) -> Iterable[str]:
        """Write all of them or none, and return how to load each."""
        rows = [row for row in results if isinstance(row, Result) and not row.error]
        files = {}
        for library, path in self.paths.items():
            try:
                if len(rows) < len(results):
                    raise ScenarioError("the search failed at some points, so the file would have gaps")
                own = [row for row in rows if row.point.get("library", library) == library]
                files[path] = _WRITERS[library](own, path, self.assumed)
            except ScenarioError as error:
                raise ScenarioError(f"did not write {path}: {error}") from None
        for path, file in files.items():
            write_text(path, file.text)
        return [f"Wrote {path}. {file.how_to_load}" for path, file in files.items()]
