"""Rewrites what is generated in the manual: the schema, the reference tables and the README's picture."""

import json
import sys
from pathlib import Path

import emu
from docs.generate.algorithm_tables import with_algorithm_tables
from docs.generate.commands_page import commands_page
from docs.generate.field_tables import with_field_tables
from docs.generate.key_tables import with_key_tables
from emu.reports import charts, plotting
from emu.scenario.schema import json_schema

DOCS = Path(__file__).parents[1]


def picture() -> str:
    """The quickstart's five algorithms, timed from 1 KiB to 64 MiB."""
    sizes = [2**power for power in range(10, 27)]
    results = emu.predict(DOCS.parent / "scenarios" / "quickstart.toml", {"allreduce.size": sizes})
    chart, last = charts.charts(results)[0], results[-1]
    bound = last.busbw_GBps * last.time_s / last.lower_bound_s

    def fill(figure):
        figure.get_layout_engine().set(w_pad=0.12, h_pad=0.1)
        axes = figure.subplots()
        plotting.draw(chart, axes, {name: number for number, name in enumerate(chart.series)})
        axes.axhline(bound, color=plotting.INK, linestyle="--", linewidth=1, label="the links' limit")
        axes.set_ylim(0, 1.05 * bound)
        axes.set_title(f"Predicted on {results.heading}", color=plotting.INK, fontsize=10, loc="left")
        figure.legend(loc="outside right center", frameon=False, labelcolor=plotting.INK)

    return plotting.as_svg((7.8, 3.1), fill) + "\n"


if __name__ == "__main__":
    page = DOCS / "reference" / "scenarios.md"
    page.write_text(with_key_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    page = DOCS / "reference" / "results.md"
    page.write_text(with_field_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    page = DOCS / "reference" / "algorithms.md"
    page.write_text(with_algorithm_tables(page.read_text(encoding="utf-8")), encoding="utf-8")
    (DOCS / "reference" / "commands.md").write_text(commands_page(), encoding="utf-8")
    (DOCS / "scenario.schema.json").write_text(json.dumps(json_schema(), indent=2) + "\n", encoding="utf-8")
    if "--no-picture" not in sys.argv:
        (DOCS / "quickstart.svg").write_text(picture(), encoding="utf-8")
