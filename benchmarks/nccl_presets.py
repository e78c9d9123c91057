"""`nccl` on the GPU presets, with nothing calibrated, beside published runs of nccl-tests.

    python benchmarks/nccl_presets.py FOLDER [--rows]

FOLDER holds a file for each key of PRESETS, such as h100-node.csv, with the columns
collective,nodes,ranks_per_node,algorithm,dtype,bytes,time_us.
"""

import argparse
from pathlib import Path

import pandas as pd

import emu
from emu.schedule.collectives import usual_spelling

PRESETS = {"h100-cluster": "dgx_h100", "h100-node": "dgx_h100", "a100-node": "dgx_a100"}
PRESETS |= {"l40s-node": "pcie_8gpu", "abci-a-nccl": "abci_a_gpu", "abci-v-nccl": "abci_v_gpu"}


def predicted(preset, row):
    cluster = {"preset": preset, "nodes": row.nodes, "ranks_per_node": row.ranks_per_node}
    call = {"algorithm": "nccl", "size": row.bytes, "dtype": row.dtype}
    (run,) = emu.predict({"cluster": cluster, row.collective: call})
    return run.time_s * 1e6, "{algorithm}/{protocol}".format(**run.parameters)


def compared(folder, name):
    rows = pd.read_csv(folder / f"{name}.csv").assign(machine=name)
    rows["collective"] = rows.collective.map(usual_spelling)
    rows[["predicted_us", "chosen"]] = [predicted(PRESETS[name], row) for row in rows.itertuples()]
    return rows.assign(error=100 * (rows.predicted_us.astype(float) / rows.time_us - 1))


def summary(errors):
    size = errors.abs()
    figures = {"rows": len(size), "median %": size.median(), "worst %": size.max(), "bias %": errors.median()}
    return pd.Series(figures).round().astype(int)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", action="store_true", help="also print every row")
    arguments = parser.parse_args()
    rows = pd.concat(compared(arguments.folder, name) for name in PRESETS)
    if arguments.rows:
        print(rows.drop(columns=["algorithm", "dtype"]).to_string(index=False), end="\n\n")
    for by in (["machine", "collective"], ["machine", "nodes", "ranks_per_node"], ["machine"]):
        print(rows.groupby(by).error.apply(summary).unstack().to_string(), end="\n\n")


if __name__ == "__main__":
    main()
