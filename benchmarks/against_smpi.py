"""Whole `emu` commands against whole `smpirun` commands, for one all-reduce. Needs SimGrid's SMPI.

Give any of `run`, `run3`, `ring`, `rabenseifner`, `unfolded`, `uneven` and `tune` for those cases alone.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import emu_command, timed

# command, nodes, ranks per node, our algorithm, SMPI's, bytes, our iterations, repeats
CASES = {
    "run": ("run", 8, 4, "ring", "lr", 4 * 2**20, 1, 9),
    "run3": ("run", 8, 4, "ring", "lr", 4 * 2**20, 3, 9),
    "ring": ("predict", 128, 8, "ring", "lr", 16 * 1024, 1, 1),
    "rabenseifner": ("predict", 512, 8, "rabenseifner", "rab_rdb", 16 * 1024, 1, 1),
    "unfolded": ("predict", 128, 8, "ring", "lr", 16 * 1024, 1, 1),  # with run.symmetry = "off"
    "uneven": ("predict", 499, 8, "rabenseifner", "rab_rdb", 16 * 1024, 1, 1),  # no two nodes are alike
    "tune": ("tune", 128, 8, "auto", "lr", 16 * 1024, 1, 1),
}
PROGRAM = """
#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int size, count = atoi(argv[1]) / sizeof(float);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    float *mine = malloc(count * sizeof(float)), *sum = malloc(count * sizeof(float));
    for (int i = 0; i < count; i++) mine[i] = i % 5;
    MPI_Allreduce(mine, sum, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < count; i++) if (sum[i] != mine[i] * size) abort();
    return MPI_Finalize();
}
"""
# SimGrid's own description of a cluster, which is its quickest; plain max-min sharing, as ours.
PLATFORM = """<?xml version="1.0"?><!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">
<platform version="4.1"><cluster id="c" prefix="n" suffix="" radical="0-{last}" speed="1Gf" core="{cores}"
 bw="10Gbps" lat="5us" sharing_policy="SPLITDUPLEX" loopback_bw="10GBps" loopback_lat="200ns"/></platform>
"""
SETTINGS = ["network/model:CM02", "smpi/bw-factor:1", "smpi/lat-factor:1", "smpi/simulate-computation:no"]


def smpi_command(folder: Path, nodes: int, per_node: int, algorithm: str, size: int) -> list:
    (folder / "one.c").write_text(PROGRAM)
    subprocess.run(["smpicc", "-O2", "-o", "one", "one.c"], cwd=folder, check=True)
    (folder / "platform.xml").write_text(PLATFORM.format(last=nodes - 1, cores=per_node))
    (folder / "hosts").write_text("".join(f"n{rank // per_node}\n" for rank in range(nodes * per_node)))
    options = [f"--cfg={setting}" for setting in (*SETTINGS, f"smpi/allreduce:{algorithm}")]
    place = ["-np", str(nodes * per_node), "-platform", "platform.xml", "-hostfile", "hosts"]
    return ["smpirun", *place, *options, "./one", str(size)]


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        command, nodes, per_node, ours, theirs, size, iterations, repeats = CASES[name]
        words = emu_command(command, nodes, per_node, ours, size, f"run.iterations={iterations}")
        if name == "unfolded":
            words.append("--set=run.symmetry=off")
        if command == "tune":  # 20 sizes, against SMPI's one
            words.append(f"--set=allreduce.size={[2**power for power in range(7, 27)]}")
        assert (
            json.loads(timed(words)[2])["runs"][0]["status"] == "ok"
        )  # also fills the compiled timer's cache
        with tempfile.TemporaryDirectory() as folder:
            peer = smpi_command(Path(folder), nodes, per_node, theirs, size)
            pairs = [(timed(words)[0], timed(peer, folder)[0]) for _ in range(repeats)]
        emu_s, smpi_s = map(statistics.median, zip(*pairs, strict=True))
        print(
            f"{name}: emu {command}, {ours} on {nodes} x {per_node}, {size >> 10} KiB, {iterations} times: "
            f"{emu_s:.2f} s; SMPI {smpi_s:.2f} s; theirs over ours {smpi_s / emu_s:.2f}"
        )
