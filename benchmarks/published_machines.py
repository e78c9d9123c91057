"""The machines of a folder of published measurements, each as a user would write it from its data sheet.

The folder has CSV files in nodes/, clusters/ and machines/, with the columns
collective,nodes,ranks_per_node,algorithm,dtype,bytes,time_us. machines/sheets.toml has a `[cluster]` table
for each file beside it. The others are presets.
"""

import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from emu.scenario.model import Scenario
from emu.schedule.collectives import usual_spelling

# By file: the preset, and the ranks of the largest shape that a calibration may see.
PRESETS = {
    "h100-node": ("dgx_h100", 2),
    "h100-cluster": ("dgx_h100", 10),
    "a100-node": ("dgx_a100", 2),
    "l40s-node": ("pcie_8gpu", 4),
    "abci-a-nccl": ("abci_a_gpu", 32),
    "abci-v-nccl": ("abci_v_gpu", 16),
    "marenostrum5-nccl": ("marenostrum5_gpu", 16),
    "abci-a-mpi": ("abci_a", 32),
    "abci-v-mpi": ("abci_v", 16),
    "archer2": ("archer2", 128),
    "isambard": ("isambard", 64),
    "leonardo-mpi": ("leonardo_cpu", 256),
    "marenostrum5-mpi": ("marenostrum5_cpu", 32),
}
DEFECTIVE = ("l40s-node", "abci-a-nccl", "abci-a-mpi")
_SPELLINGS = {"bruck": "modified_bruck", "binomial_tree": "binomial"}  # of Open MPI's algorithms


class Published(NamedTuple):
    name: str
    cluster: dict[str, Any]  # without its shape
    fit_ranks: int  # calibrate on shapes of up to this many ranks, and judge on the larger ones
    defective: bool
    rows: pd.DataFrame

    @property
    def site(self) -> str:
        """Files of one site share hardware, so they are left out of a fit together."""
        return (
            self.name.removesuffix("-nccl").removesuffix("-mpi").removesuffix("-intel").removesuffix("-mpt")
        )

    @property
    def library(self) -> str:
        return Scenario.load({"cluster": self.cluster | {"nodes": 1}}).points[0].cluster.installed.library

    def scenario(self, row: Any, cluster: dict[str, Any] | None = None) -> dict[str, Any]:
        """For one of `rows`, on this machine or on a `cluster` that stands for it."""
        shape = {"nodes": int(row.nodes), "ranks_per_node": int(row.ranks_per_node)}
        call = {"size": int(row.bytes), "dtype": row.dtype}
        if row.algorithm != "auto":
            call["algorithm"] = {
                "name": self.library,
                "algorithm": _SPELLINGS.get(row.algorithm, row.algorithm),
            }
        return {"cluster": (cluster or self.cluster) | shape, row.collective: call}


def machines(folder: Path) -> list[Published]:
    found = []
    for name, (preset, fit_ranks) in PRESETS.items():
        paths = [path for inner in ("nodes", "clusters") if (path := folder / inner / f"{name}.csv").exists()]
        if paths:
            found.append(Published(name, {"preset": preset}, fit_ranks, name in DEFECTIVE, _rows(paths[0])))
    sheets = folder / "machines" / "sheets.toml"
    for name, cluster in tomllib.loads(sheets.read_text()).items() if sheets.exists() else ():
        fit_ranks = cluster.pop("fit_ranks", 0)
        found.append(
            Published(name, cluster, fit_ranks, name in DEFECTIVE, _rows(sheets.with_name(f"{name}.csv")))
        )
    if not found:
        raise SystemExit(f"{folder} has no measurements in nodes/, clusters/ or machines/")
    return found


def _rows(path: Path) -> pd.DataFrame:
    rows = pd.read_csv(path)
    rows["collective"] = rows.get("collective", "allreduce")
    return rows.assign(collective=rows.collective.map(usual_spelling))
