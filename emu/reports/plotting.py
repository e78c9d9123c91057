"""Draws charts with matplotlib, for the web page and for `--plot`."""

from __future__ import annotations

import io
import re
import warnings
from collections.abc import Callable
from math import log10
from typing import Any

from emu.reports.charts import Axis, Chart

# Mid tones, which stand out on white and on black. Markers tell the series apart without colour.
COLOURS = ("#3987e5", "#e8710a", "#1fa37a", "#d6489b", "#9a6fe0", "#b89500", "#17a2b8", "#e5484d")
MARKERS = {"o": "●", "s": "■", "^": "▲", "D": "◆", "v": "▼"}
MAX_SERIES = len(COLOURS) * len(MARKERS)
INK = "#7d8590"
_MAX_POINTS = 400  # in a series
_STYLE = {
    "text.parse_math": False,  # a label with dollar signs stays text
    "svg.hashsalt": "emu",
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 300,
}
# No date and no version, so that the same result gives the same file.
_UNSAID = {
    "svg": ("Creator", "Date", "Format", "Type"),
    "pdf": ("Creator", "Producer", "CreationDate"),
    "png": ("Software",),
}


def style(number: int) -> tuple[str, str]:
    return COLOURS[number % len(COLOURS)], list(MARKERS)[number % len(MARKERS)]


def typeset(text: str) -> str:
    return re.sub(r"(?<=\d) us\b", " µs", text)


def draw(
    chart: Chart, axes: Any, styles: dict[str, int], ink: str = INK, weight: float = 1.0
) -> dict[str, Any]:
    """Draw the series that have a style, and return their lines."""
    shown, lines = {name: points for name, points in chart.series.items() if name in styles}, {}
    for name, points in shown.items():
        colour, marker = style(styles[name])
        xs, ys = zip(*points[: -1 : -(-len(points) // _MAX_POINTS)], points[-1], strict=True)
        size, every = weight * (7 if len(xs) == 1 else 4), -(-len(xs) // 30)
        (lines[name],) = axes.plot(
            xs,
            ys,
            color=colour,
            marker=marker,
            ms=size,
            markevery=every,
            lw=1.6 * weight * (len(xs) > 1),
            label=name,
        )
    for at, axis in enumerate((chart.x, chart.y)):
        values = [point[at] for points in shown.values() for point in points] or [1.0]
        scale(axes, "xy"[at], axis, values, ink)
    axes.tick_params(colors=ink, length=0, pad=6 * weight)
    axes.grid(color=INK, alpha=0.25, lw=0.6)
    axes.spines[:].set_visible(False)
    return lines


def scale(axes: Any, direction: str, axis: Axis, values: list[float], ink: str) -> None:
    """Give one axis the scale, ticks and title that suit these values."""
    from matplotlib import ticker

    drawn, least, most = getattr(axes, f"{direction}axis"), min(values), max(values)
    if axis.base == 2 or (axis.base and log10(most / least) > (0.9 if direction == "x" else 1.2)):
        axes.set(**{f"{direction}scale": "log"})
        steps = (1, 3) if direction == "y" and most < 300 * least else (1,)  # in each power of ten
        drawn.set_major_locator(ticker.LogLocator(subs=steps, numticks=8 if direction == "y" else 5))
    else:
        if axis.from_zero:
            axes.set(**{f"{direction}lim": (0, 1.06 * most or 1)})
        whole = all(value == int(value) for value in values)
        drawn.set_major_locator(ticker.MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))
    if axis.swept and (
        axis.base or len(set(values)) <= 5
    ):  # the values that were asked for are the round ones
        drawn.set_major_locator(ticker.FixedLocator(_spaced(sorted(set(values)), axis, axes)))
    drawn.set_major_formatter(lambda value, _: typeset(axis.show(value)))
    drawn.set_minor_locator(ticker.NullLocator())
    drawn.set_label_text(axis.title + (f" ({axis.unit})" if axis.unit else ""), color=ink)


def _spaced(values: list[float], axis: Axis, axes: Any) -> list[float]:
    """As many of them as can be labelled without touching, from left to right."""
    from matplotlib import rcParams

    logarithmic = axes.get_xscale() == "log"
    places, kept = list(map(log10, values)) if logarithmic else values, [0]
    letters = axes.get_position().width * axes.figure.get_figwidth() * 72 / (0.6 * rcParams["font.size"])
    gap = (1.5 + max(len(axis.show(value)) for value in values)) / letters
    for at, place in enumerate(places):
        if place - places[kept[-1]] > gap * (places[-1] - (places[0] if logarithmic else 0)):
            kept.append(at)
    return [values[at] for at in kept]


def render(
    size: tuple[float, float], fill: Callable[[Any], object], kind: str, settings: dict[str, Any]
) -> bytes:
    """A figure of this size in inches, once `fill` has drawn on it, as the contents of a file."""
    import matplotlib
    from matplotlib.figure import Figure

    # The user's own matplotlibrc must not change a report, or call LaTeX.
    defaults: Any = {key: value for key, value in matplotlib.rcParamsDefault.items() if key != "backend"}
    with matplotlib.rc_context(defaults | _STYLE | settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the picture itself shows which letters its font lacks
        figure, file = Figure(size, layout="constrained"), io.BytesIO()
        fill(figure)
        figure.savefig(file, format=kind, metadata=dict.fromkeys(_UNSAID[kind]))
    return file.getvalue()


def as_svg(size: tuple[float, float], fill: Callable[[Any], object]) -> str:
    """For use inside a web page: transparent, and in the reader's font."""
    settings = {"svg.fonttype": "none", "font.size": 10, "savefig.transparent": True}
    svg = render(size, fill, "svg", settings).decode()
    svg = re.sub(r"'DejaVu Sans'[^;\"]*", "system-ui, sans-serif", svg[svg.index("<svg") :])
    svg = re.sub(r'<g id="\w+"', "<g", re.sub(r"<style.*?</style>", "", svg, flags=re.S))
    return re.sub(r"\s*\n\s*", " ", svg).replace("> <", "><").strip()
