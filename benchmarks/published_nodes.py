"""How well `emu calibrate --machine` predicts shapes that it has not seen, on published measurements.

    python benchmarks/published_nodes.py FOLDER... [--only NAME...]

The folders have the CSV files that MACHINES names, with the columns
collective,nodes,ranks_per_node,algorithm,dtype,bytes,time_us.
Each shape of a machine is held out in turn, and predicted by a fit to its other shapes.
Exits with 1 if a target is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

import emu
from emu.calibration.fit.rows import algorithm_of
from emu.schedule.collectives import usual_spelling

NVLINK = {
    "h100-node": "dgx_h100",
    "a100-node": "dgx_a100",
    "h100-cluster": "dgx_h100",
    "abci-a-nccl": "abci_a_gpu",
    "abci-v-nccl": "abci_v_gpu",
    "marenostrum5-nccl": "marenostrum5_gpu",
}
CPU = {
    "archer2": "archer2",
    "isambard": "isambard",
    "leonardo-mpi": "leonardo_cpu",
    "marenostrum5-mpi": "marenostrum5_cpu",
}
MACHINES = NVLINK | {"l40s-node": "pcie_8gpu"} | CPU
TARGETS = {"NVLink": (NVLINK, 0.10), "ARCHER2": (["archer2"], 0.20), "CPU": (CPU, 0.30)}
SHAPE = ["nodes", "ranks_per_node"]


def read(folders, name):
    paths = [path for folder in folders for path in folder.glob(f"{name}.csv")]
    rows = pd.read_csv(paths[0] if paths else sys.exit(f"no folder has {name}.csv"))
    rows["collective"] = rows.get("collective", "allreduce")
    rows["shape"] = rows.nodes.astype(str) + "×" + rows.ranks_per_node.astype(str)
    return rows.assign(machine=name, collective=rows.collective.map(usual_spelling)).sort_values(SHAPE)


def calibrated(folders, rows):
    name = rows.machine.iloc[0]
    with tempfile.TemporaryDirectory() as scratch:
        rows.drop(columns=["shape", "machine"]).to_csv(seen := Path(scratch, "seen.csv"), index=False)
        files = [seen, *(path for folder in folders for path in folder.glob(f"{name}-p2p.csv"))]
        return emu.calibrate(files, machine=MACHINES[name]).scenario


def predicted(scenario, rows, **changed):
    """The rows, with our time and its error."""
    own, sweeps = scenario["cluster"]["library"], []
    for (nodes, each, collective, spelt), sweep in rows.groupby([*SHAPE, "collective", "algorithm"]):
        cluster = scenario["cluster"] | {"nodes": int(nodes), "ranks_per_node": int(each)} | changed
        name, parameters = algorithm_of(collective, own if spelt == "auto" else spelt, own)
        algorithm = {"name": name, **parameters}
        call = {"algorithm": algorithm, "dtype": sweep.dtype.iloc[0], "size": sweep.bytes.tolist()}
        runs = emu.predict({"cluster": cluster, collective: call})
        sweeps.append(sweep.assign(ours_us=[run.time_s * 1e6 for run in runs]))
    rows = pd.concat(sweeps)
    return rows.assign(error=(rows.ours_us / rows.time_us - 1).abs())


def held_out(folders, name):
    rows = read(folders, name)
    shapes = rows["shape"].unique()
    judged = pd.concat(
        predicted(calibrated(folders, rows[rows["shape"] != shape]), rows[rows["shape"] == shape])
        for shape in shapes
    )
    medians = judged.groupby("shape", sort=False).error.median()
    by_shape = ", ".join(f"{shape}: {error:.0%}" for shape, error in medians.items())
    show(name, len(judged), f"{judged.error.median():.1%}", f"{judged.error.quantile(0.9):.0%}", by_shape)
    return judged


def regret(rows):
    """What it costs to take our winner, or the library's choice, beside the fastest forced algorithm."""
    costs = []
    for _, point in rows.groupby([*SHAPE, "collective", "bytes"]):
        forced, own = point[point.algorithm != "auto"], point[point.algorithm == "auto"]
        if len(forced) > 1:
            ours = forced.time_us.iloc[forced.ours_us.argmin()]
            costs.append([ours / forced.time_us.min() - 1, own.time_us.min() / forced.time_us.min() - 1])
    return pd.DataFrame(costs, columns=["ours", "library"])


def bindings(folders):
    """Fitted to one binding of ARCHER2, how much slower is the other?"""
    rows, cyclic = read(folders, "archer2"), read(folders, "archer2-cyclic")
    scenario, key = calibrated(folders, rows), ["collective", "bytes"]
    print({key: value for key, value in scenario["cluster"].items() if key != "message_time"})
    packed = predicted(scenario, rows[rows.nodes == 1]).set_index(key)
    cyclic = predicted(scenario, cyclic, binding="cyclic").set_index(key)
    for collective, slower in (cyclic[["time_us", "ours_us"]] / packed[["time_us", "ours_us"]]).groupby(
        key[0]
    ):
        ratios = (f"{slower[column].median():.1f}, up to {slower[column].max():.1f}" for column in slower)
        show(collective, *ratios, *(f"{each.error[collective].median():.0%}" for each in (packed, cyclic)))


def show(*cells):
    print(f"| {' | '.join(map(str, cells))} |".replace("%", " %"), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER")
    parser.add_argument("--only", nargs="+", choices=MACHINES, default=list(MACHINES), metavar="NAME")
    parser.add_argument("--bindings", action="store_true", help="compare ARCHER2's two bindings instead")
    parser.add_argument("--rows", type=Path, metavar="FILE", help="write every judged row to this CSV file")
    arguments = parser.parse_args()
    if arguments.bindings:
        show("Collective", "Measured slowdown", "Ours", "Error, packed", "Error, cyclic")
        return bindings(arguments.folders)
    show("Machine", "Rows", "Median", "Nine in ten", "Median by shape")
    rows = pd.concat(held_out(arguments.folders, name) for name in arguments.only)
    if arguments.rows:
        rows.to_csv(arguments.rows, index=False)
    for name, own in rows.groupby("machine"):
        if len(costs := regret(own)):
            means, medians = (
                " and ".join(f"{x:.1%}" for x in each.dropna()) for each in (costs.mean(), costs.median())
            )
            print(
                f"{name}: {len(costs)} points; regret of ours and the library's {means} (medians {medians})"
            )
    missed = False
    for name, (machines, target) in TARGETS.items():
        if set(machines) <= set(arguments.only):
            error = rows[rows.machine.isin(list(machines))].error.median()
            print(f"{name}: the median error is {error:.1%}, and the target {target:.0%}")
            missed |= error > target
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
