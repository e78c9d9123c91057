"""How well a calibration on a machine's small shapes predicts its larger ones, on published measurements.

    python benchmarks/calibrated.py FOLDER [--only NAME...]

published_machines.py describes FOLDER. Each fit starts from the machine's data sheet.
Exits with 1 if a target is missed. Machines that look defective are shown, and left out of the means.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from published_machines import machines

import emu
from emu.calibration.fit.rows import algorithm_of

MOST_ERROR, LEAST_HELD, WIDEST = 0.15, 0.9, 2.5


def split(machine):
    """The rows that the fit sees, and those that it is judged on."""
    is_small = machine.rows.nodes * machine.rows.ranks_per_node <= machine.fit_ranks
    return machine.rows[is_small], machine.rows[~is_small]


def calibrated(machine, rows):
    with tempfile.TemporaryDirectory() as folder:
        rows.to_csv(path := Path(folder, "seen.csv"), index=False)
        return emu.calibrate(path, machine={"cluster": machine.cluster}).scenario


def predicted(scenario, row):
    library = scenario["cluster"]["library"]
    name, parameters = algorithm_of(
        row.collective, library if row.algorithm == "auto" else row.algorithm, library
    )
    tables = {
        "cluster": scenario["cluster"] | {"nodes": row.nodes, "ranks_per_node": row.ranks_per_node},
        row.collective: {"algorithm": {"name": name, **parameters}, "size": row.bytes, "dtype": row.dtype},
        "calibration": scenario["calibration"],
    }
    (run,) = emu.predict(tables)
    return [1e6 * seconds for seconds in (run.time_s, *run.range_s)]


def judged(machine, every):
    seen, unseen = split(machine)
    scenario, rows = calibrated(machine, seen), unseen[::every].assign(machine=machine.name)
    rows[["ours_us", "low_us", "high_us"]] = [predicted(scenario, row) for row in rows.itertuples()]
    rows["error"], rows["width"] = (rows.ours_us / rows.time_us - 1).abs(), rows.high_us / rows.low_us
    rows["held"] = rows.time_us.between(rows.low_us, rows.high_us)
    shapes = [
        ", ".join(f"{a}×{b}" for a, b in sorted({*zip(each.nodes, each.ranks_per_node, strict=True)}))
        for each in (seen, unseen)
    ]
    show(
        machine.name,
        *shapes,
        f"{rows.error.median():.0%}",
        f"{rows.held.mean():.0%}",
        f"{rows.width.median():.1f}",
    )
    return rows.assign(defective=machine.defective)


def show(*cells):
    print(f"| {' | '.join(cells)} |".replace("%", " %"), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="judge only every Nth row")
    parser.add_argument("--rows", type=Path, metavar="FILE", help="write every judged row to this CSV file")
    arguments = parser.parse_args()
    show("Machine", "Fitted on", "Judged on", "Median error", "In range", "Top over bottom")
    chosen = [each for each in machines(arguments.folder) if each.name in (arguments.only or [each.name])]
    rows = pd.concat(judged(each, arguments.every) for each in chosen if all(map(len, split(each))))
    if arguments.rows:
        rows.to_csv(arguments.rows, index=False)
    sound = rows[~rows.defective]
    error, held, width = (
        sound.groupby("machine").error.median().mean(),
        sound.held.mean(),
        sound.width.median(),
    )
    show("**Mean; all rows**", "", "", f"**{error:.1%}**", f"**{held:.0%}**", f"**{width:.2f}**")
    return int(error > MOST_ERROR or held < LEAST_HELD or width > WIDEST)


if __name__ == "__main__":
    sys.exit(main())
