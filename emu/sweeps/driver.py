"""Takes a scenario through all its points."""

from __future__ import annotations

from collections.abc import Callable

from emu.results import Results
from emu.scenario.model import Scenario, blame
from emu.sweeps.points import Worker

Progress = Callable[[int, int, str], None]  # points done, points in all, what is under way


def sweep(
    scenario: Scenario,
    command: str,
    results: Results,
    *,
    progress: Progress | None = None,
    keep_timelines: bool = False,
) -> None:
    """Append each point's row to `results` as it is finished, so that an interrupted sweep keeps them."""
    with Worker(command, keep_timelines) as worker:
        with blame(scenario.name):
            points = [worker.prepare(point) for point in scenario.points]
        for done, prepared in enumerate(points):
            if progress:
                progress(done, len(points), prepared.point.label)
            results.append(worker.work(prepared))
