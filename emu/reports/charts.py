"""Chooses a result's charts from what was swept. plotting.py draws them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from emu.common.units import show_size, show_time
from emu.reports.cells import counted, show
from emu.reports.settings import Setting, SweptSettings, grouped, phrases
from emu.results import Runs

MAX_AXES = 3  # swept quantities that get charts
_TANGLE = 8  # more lines than this are spread over panels
_MAX_PANELS = 12

Line = list[tuple[float, float]]


@dataclass(frozen=True)
class Axis:
    title: str
    show: Callable[[float], str]
    base: int = 0  # of a logarithmic scale
    from_zero: bool = True  # on a linear one
    unit: str = ""
    swept: bool = False


@dataclass(frozen=True)
class Chart:
    x: Axis
    y: Axis
    series: dict[str, Line]
    panel: str = ""  # which rows it shows, if they are spread over several charts
    note: str = ""

    @property
    def title(self) -> str:
        return f"{self.y.title.capitalize()} against {self.x.title}" + (
            f", {self.panel}" if self.panel else ""
        )


TIME = Axis("time", show_time, 10)
BUS_BANDWIDTH = Axis("bus bandwidth", "{:g}".format, unit="GB/s")
ERROR = Axis("relative error", lambda error: f"{error:.1e}".replace(".0e", "e") if error else "0", 10)


def charts(runs: Runs) -> list[Chart]:
    """All that the result has."""
    if runs.command == "diagnose":
        return _measured(runs)
    settings = SweptSettings.of(runs)
    swept = [chart for family in _swept(runs, settings)[:MAX_AXES] for chart in family]
    return swept + _errors(runs, settings) + _curves(runs, settings)


def main_charts(runs: Runs) -> list[Chart]:
    """Those that make one figure. There are none if no quantity was swept or followed over time."""
    if runs.command == "diagnose":
        return _measured(runs)[:_MAX_PANELS]
    settings = SweptSettings.of(runs)
    if not (families := _swept(runs, settings)):
        return _curves(runs, settings) or _errors(runs, settings)
    times = [chart for chart in families[0] if chart.y == TIME]
    return times if len(times) > 1 else sorted(families[0], key=lambda chart: chart.y != TIME)


def _swept(runs: Runs, settings: SweptSettings) -> list[list[Chart]]:
    """The charts along each swept quantity. The one with most values comes first, and sizes win a draw."""
    quantities = [each for each in settings.independent if each.numbers]
    quantities.sort(key=lambda each: (-len(set(each.cells)), each.title != "size"))
    return list(filter(None, (_along(runs, settings, each) for each in quantities)))


def _along(runs: Runs, settings: SweptSettings, setting: Setting) -> list[Chart]:
    assert setting.numbers
    known = [number for number in setting.numbers if number is not None]
    wide = 0 < 8 * min(known) <= max(known)
    base = 2 if setting.title in ("size", "nodes", "ranks") else 10 * wide
    x, panels = Axis(setting.title, setting.show, base, swept=True), _panels(settings, setting)
    names, found = settings.names([setting, *panels]), []
    for y, field in ((BUS_BANDWIDTH, "busbw_GBps"), (TIME, "time_s")):
        for rows in grouped(range(len(runs)), panels):
            sound = [row for row in rows if not runs[row].host_bound]
            series = _series(
                ((names[row], setting.numbers[row], runs[row].get(field)) for row in sound), x, y
            )
            if any(
                len({at for at, _ in line}) > 1 and any(value for _, value in line)
                for line in series.values()
            ):
                left_out = len(rows) - len(sound)
                note = (
                    f"It leaves out {counted(left_out, 'run')} in which the host fell behind."
                    if left_out
                    else ""
                )
                found.append(Chart(x, y, series, phrases(panels, rows[0]), note))
    return found


def _panels(settings: SweptSettings, x: Setting) -> list[Setting]:
    """Each collective gets a panel. So do the values of other settings, until few lines are left."""
    rows, panels = range(len(x.cells)), list(filter(None, [settings.named("collective")]))
    for setting in settings.independent:
        names = settings.names([x, *panels])
        tangled = any(len({names[row] for row in group}) > _TANGLE for group in grouped(rows, panels))
        if tangled and setting not in (x, *panels) and len(grouped(rows, [*panels, setting])) <= _MAX_PANELS:
            panels.append(setting)
    return panels


def _measured(runs: Runs) -> list[Chart]:
    """A panel for each sweep of a log."""
    sweeps: dict[str, list[tuple[str, Any, Any]]] = defaultdict(list)
    x = Axis("size", show_size, 2, swept=True)
    for run in runs:
        shape = f"{run.nodes} × {(run.ranks or 0) // (run.nodes or 1)}"
        sweeps[f"{show(run.get('collective'))} by {show(run.label)} on {shape}"] += [
            ("measured", run.get("size_bytes"), run.get("measured_s")),
            ("expected", run.get("size_bytes"), run.time_s),
            ("most to expect", run.get("size_bytes"), run.range_s and run.range_s[1]),
        ]
    found = [Chart(x, TIME, _series(points, x, TIME), panel) for panel, points in sweeps.items()]
    return [chart for chart in found if chart.series]


def _errors(runs: Runs, settings: SweptSettings) -> list[Chart]:
    precisions = {repr((run.get("precision"), run.get("dtype"), run.get("wire"))) for run in runs}
    points = zip(settings.names(), runs, strict=True)
    series = _series(((name, run.time_s, run.get("relative_error")) for name, run in points), TIME, ERROR)
    exact = sum(run.get("relative_error") == 0 for run in runs)
    note = f"It leaves out {counted(exact, 'run')} with no error at all." if exact else ""
    return [Chart(TIME, ERROR, series, note=note)] if series and len(precisions) > 1 else []


def _curves(runs: Runs, settings: SweptSettings) -> list[Chart]:
    found, elapsed = [], Axis("time", show_time)
    curves = [(name, run.get("curve") or ()) for name, run in zip(settings.names(), runs, strict=True)]
    for key, y in (
        ("accuracy", Axis("test accuracy", lambda share: f"{100 * share:.4g}%", from_zero=False)),
        ("loss", Axis("test loss", "{:g}".format, 10)),
    ):
        if series := _series(
            ((name, at["time_s"], at[key]) for name, curve in curves for at in curve), elapsed, y
        ):
            found.append(Chart(elapsed, y, series))
    return found


def _series(points: Iterable[tuple[str, Any, Any]], x: Axis, y: Axis) -> dict[str, Line]:
    def fits(value: float | None, axis: Axis) -> bool:
        return value is not None and (1e-30 if axis.base else 0) <= value <= 1e30

    series: dict[str, Line] = defaultdict(list)
    for name, across, up in points:
        if fits(across, x) and fits(up, y):
            series[name].append((float(across), float(up)))
    return {name: sorted(line) for name, line in series.items()}
