"""How well a machine is predicted from its data sheet, with no delay stated, if no fit has seen it.

    python benchmarks/published_accuracy.py FOLDER [--rows 60] [--shipped] [--csv FILE]

published_machines.py describes FOLDER. Each site is left out in turn: the figures of emu/software/ are fitted
to the other sites, and the timer then predicts its rows with those. Its ranges come from the other sites'
errors. Last come the figures of a fit to all sites, which are what emu/software/ should hold.
With --shipped nothing is fitted, which suits machines that are new. Exits with 1 if a target is missed.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from published_fit import FIGURES, Paths, fit_spreads
from published_machines import machines
from published_paths import timed

from emu.software import ranges

MOST_ERROR, LEAST_INSIDE, WIDEST = 0.22, 0.9, 3.5


def left_out(published, rows, most):
    """The rows again, each site's timed with figures that it had no part in."""
    paths, shipped, judged = Paths(rows), [figure.get() for figure in FIGURES], []
    for site in rows.site.unique():
        for figure, value in zip(FIGURES, paths.fit(~rows.defective & (rows.site != site)), strict=True):
            figure.set(value)
        judged += [timed(machine, most) for machine in published if machine.site == site]
    for figure, value in zip(FIGURES, shipped, strict=True):
        figure.set(value)
    return pd.concat(judged, ignore_index=True)


def with_ranges(rows, refit):
    sites = []
    for site, own in rows.groupby("site", sort=False):
        if refit:
            ranges.SPREADS.update(fit_spreads(rows[~rows.defective & (rows.site != site)]))
        low, high = np.transpose(
            [
                ranges.likely(
                    ranges.Spent(row.on_delays, row.on_links, row.on_work),
                    row.library,
                    row.transport,
                    row.nodes,
                    row.rooted,
                    row.bound,
                )
                for row in own.itertuples()
            ]
        )
        sites.append(own.assign(inside=own.measured.between(low, high), width=high / low))
    rows = pd.concat(sites)
    return rows.assign(ratio=rows.seconds / rows.measured, error=(rows.seconds / rows.measured - 1).abs())


def report(rows):
    print(
        "| Machine | Library | Rows | Median error | Nine in ten | Predicted / measured | In range | Width |"
    )
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for name, own in rows.groupby("machine", sort=False):
        shares = (f"{100 * share:.0f} %" for share in (own.error.median(), own.error.quantile(0.9)))
        cells = [
            name + (" (defective)" if own.defective.any() else ""),
            own.library.iloc[0],
            len(own),
            *shares,
        ]
        cells += [
            f"{own.ratio.median():.2f}",
            f"{100 * own.inside.mean():.0f} %",
            f"{own.width.median():.1f}",
        ]
        print(f"| {' | '.join(map(str, cells))} |")
    sound = rows[~rows.defective]
    error, inside, width = (
        sound.groupby("machine").error.median().mean(),
        sound.inside.mean(),
        sound.width.median(),
    )
    print(f"\nThe mean of the sound machines' median errors is {error:.1%}; the target is {MOST_ERROR:.0%}.")
    print(
        f"range_s holds {inside:.1%} of their rows. Its top is {width:.2f} times its bottom, in the median."
    )
    for kind, own in sound.groupby(list(map(ranges.kind_of, sound.library, sound.nodes))):
        print(f"  {kind}: {own.inside.mean():.0%} of {len(own)} rows, and {own.width.median():.1f} times")
    return error <= MOST_ERROR and inside >= LEAST_INSIDE and width <= WIDEST


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=60, help="about how many rows of each machine to time")
    parser.add_argument("--shipped", action="store_true", help="judge the figures as they are")
    parser.add_argument("--csv", type=Path, metavar="FILE", help="write every judged row to this file")
    arguments = parser.parse_args()
    published = machines(arguments.folder)
    rows = pd.concat([timed(machine, arguments.rows) for machine in published], ignore_index=True)
    judged = rows if arguments.shipped else left_out(published, rows, arguments.rows)
    judged = with_ranges(judged, refit=not arguments.shipped)
    met = report(judged)
    if arguments.csv:
        judged.to_csv(arguments.csv, index=False)
    if not arguments.shipped:
        print("\nFitted to all sound machines:")
        for figure, value in zip(FIGURES, Paths(rows).fit(~rows.defective), strict=True):
            print(f"  {figure}: {value:.3g}, where {figure.get():.3g} is shipped")
        for kind, spread in fit_spreads(judged[~judged.defective]).items():
            print(f"  {kind}: {spread}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
