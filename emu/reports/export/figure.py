"""The figure of `--plot`, sized and lettered for a paper."""

from __future__ import annotations

from collections.abc import Callable
from math import ceil
from textwrap import fill
from typing import Any, NamedTuple

from emu.common.units import show_time
from emu.reports import charts, plotting, winners
from emu.reports.cells import show
from emu.reports.charts import Chart
from emu.reports.plotting import MAX_SERIES, typeset
from emu.reports.settings import SweptSettings
from emu.reports.winners import WinnerMap
from emu.results import Runs

MAX_BARS, MAX_MAPS = 40, 12
_COLUMN, _PAGE = 3.5, 7.16  # inches, in a paper of two columns
_LETTER, _LINE = 0.068, 0.17  # inches that a letter and a line of the legend take
_INK = "#1f2328"
_HATCHES = ("", "...", "xxx")  # for more algorithms than there are colours


class Drawing(NamedTuple):
    size: tuple[float, float]
    fill: Callable[[Any], None]
    left_out: list[str]


def as_figure(runs: Runs, suffix: str) -> tuple[bytes | None, list[str]]:
    """The file's contents if there is anything to draw, and what it leaves out."""
    if all(run.time_s is None for run in runs):
        return None, ["It was not written: no row has a time to plot."]
    if maps := winners.maps(runs):
        drawing = _maps(maps)
    elif found := charts.main_charts(runs):
        drawing = _lines(found)
    else:
        drawing = _bars(runs)
    settings = {
        "font.size": 8,
        "axes.titlesize": 8,
        "legend.frameon": False,
        "legend.handlelength": 1.5,
        "legend.columnspacing": 1.2,
        "hatch.linewidth": 0.5,
    }
    return plotting.render(drawing.size, drawing.fill, suffix[1:], settings), drawing.left_out


def _first(shown: int, total: int, things: str) -> list[str]:
    return [f"It shows the first {shown} of {total:,} {things}."] if shown < total else []


def _short(name: str) -> str:
    return name if len(name) <= 48 else f"{name[:30]}…{name[-17:]}"


def _legend_shape(names: list[str], width: float) -> tuple[int, float]:
    """Its columns, and its height in inches."""
    widths = [0.42 + 0.063 * len(_short(name)) for name in names]
    most = len(names) if sum(widths) < width else max(int(width / max(widths)), 1)
    rows = ceil(len(names) / most)
    return ceil(len(names) / rows), _LINE * rows + 0.1


def _lines(found: list[Chart]) -> Drawing:
    names = list(dict.fromkeys(name for chart in found for name in chart.series))
    styles = {name: number for number, name in enumerate(names[:MAX_SERIES])}
    across = 2 if len(found) == 4 else min(len(found), 3)
    down, width = ceil(len(found) / across), _COLUMN if across == 1 else _PAGE
    legend_columns, legend_height = _legend_shape(list(styles), width)

    def draw(figure: Any) -> None:
        lines, panels = (
            dict[str, Any](),
            [figure.add_subplot(down, across, at + 1) for at in range(len(found))],
        )
        for chart, axes in zip(found, panels, strict=True):
            lines |= plotting.draw(chart, axes, styles, _INK, 0.8)
            axes.set_title(fill(chart.panel, 36))
            axes.spines[["left", "bottom"]].set(visible=True, linewidth=0.6)
        if len(found) > 1 and len({chart.y for chart in found}) == 1:  # so that panels can be compared by eye
            heights = [y for chart in found for line in chart.series.values() for _, y in line]
            for at, axes in enumerate(panels):
                axes.update_datalim([(axes.dataLim.x0, min(heights)), (axes.dataLim.x0, max(heights))])
                axes.set_autoscaley_on(True)
                axes.set_yscale("linear")
                plotting.scale(axes, "y", found[0].y, heights, _INK)
                axes.tick_params(labelleft=not at % across)
                axes.yaxis.label.set_visible(not at % across)
        shown = [name for name in styles if name in lines]
        handles, labels = [lines[name] for name in shown], list(map(_short, shown))
        figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)

    notes = _first(len(styles), len(names), "series") + list(dict.fromkeys(c.note for c in found if c.note))
    return Drawing((width, down * (2.0 if across == 3 else 2.4) + legend_height), draw, notes)


def _bars(runs: Runs) -> Drawing:
    """The time of each row; or, if there is one contest, of each rival."""
    if len(runs) == 1 and runs[0].get("rivals"):
        bars = [(show(rival["label"]), rival["time_s"], "") for rival in runs[0].get("rivals")]
    else:
        bars = [
            (
                name,
                run.time_s,
                " (host fell behind)"
                if run.host_bound
                else (f" ({show(run.status)})" if run.status != "ok" else ""),
            )
            for name, run in zip(SweptSettings.of(runs).names(), runs, strict=True)
            if run.time_s is not None
        ]
    names, times, doubts = zip(*bars[:MAX_BARS], strict=True)

    def draw(figure: Any) -> None:
        axes = figure.subplots()
        drawn = axes.barh(range(len(times)), times, 0.65, color=plotting.COLOURS[0])
        labels = [typeset(show_time(time)) + doubt for time, doubt in zip(times, doubts, strict=True)]
        axes.bar_label(drawn, labels, padding=3)
        axes.set_yticks(range(len(names)), map(_short, names))
        axes.set(xlim=(0, 1.35 * max(times) or 1), ylim=(len(times) - 0.5, -0.5), xticks=[], xlabel="time")
        axes.tick_params(length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)

    width = _COLUMN if max(map(len, names)) <= 22 else _PAGE
    return Drawing((width, 0.3 + 0.22 * len(times)), draw, _first(len(times), len(bars), "bars"))


def _maps(every: list[WinnerMap]) -> Drawing:
    from matplotlib.patches import Patch, Rectangle

    maps = every[:MAX_MAPS]
    algorithms = winners.algorithms_in(maps)
    looks: dict[str, Any] = {
        name: {"facecolor": plotting.style(at)[0], "edgecolor": "white", "hatch": _HATCHES[at // 8 % 3]}
        for at, name in enumerate(algorithms)
    }
    width = _COLUMN if max(len(each.across.cells) for each in maps) <= 5 else _PAGE
    heights = [0.22 * len(each.down.cells) for each in maps]
    legend_columns, legend_height = _legend_shape([*algorithms, "a tie"], width)

    def draw(figure: Any) -> None:
        ties = []
        for each, axes in zip(
            maps, figure.subplots(len(maps), squeeze=False, height_ratios=heights)[:, 0], strict=True
        ):
            for y, row in enumerate(each.squares):
                for x, square in enumerate(row):
                    if square:
                        axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, **looks[square.algorithm]))
                    if square and square.contest.tie:
                        ties += axes.plot(
                            x, y, "o", ms=4, color=_INK, markerfacecolor="white", markeredgewidth=0.6
                        )
            xs, ys = each.across.cells, each.down.cells
            step = ceil(len(xs) * _LETTER * (2 + max(map(len, xs))) / (width - 0.6))
            axes.set_xticks(range(0, len(xs), step), map(typeset, xs[::step]))
            axes.set_yticks(range(len(ys)), map(_short, map(typeset, ys)))
            axes.set(xlim=(-0.5, len(xs) - 0.5), ylim=(-0.5, len(ys) - 0.5), title=each.title)
            axes.set(xlabel=each.across.title, ylabel=each.down.title)
            axes.tick_params(left=False, length=2, width=0.5)
            axes.spines[:].set_visible(False)
        handles = [*(Patch(**look) for look in looks.values()), *ties[:1]]
        labels = [*map(_short, algorithms), "a tie"][: len(handles)]
        if handles:
            figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns)

    height = sum(heights) + sum(0.75 if each.title else 0.5 for each in maps) + legend_height
    return Drawing((width, height), draw, _first(len(maps), len(every), "maps"))
