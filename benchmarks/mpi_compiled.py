"""The host's time for compiled MPI programs, against SimGrid's SMPI and the real Open MPI.

    python benchmarks/mpi_compiled.py

It needs SMPI, Open MPI and the extra `mpi`. LAMMPS is left out if `lmp` is missing.
Each time is the least of two runs.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from against_smpi import smpi_command
from measuring import timed
from small_calls import AGAINST_SMPI, IN_C

HEAT = Path(__file__).parent.parent / "scenarios" / "heat.c"
OPEN_MPI = "mpirun.openmpi --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader"
OPEN_MPI += " --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 -np 4"
# The heat solver streams 134 MB in each step, which two cores share. This one stays in its registers.
PI = """
#include <mpi.h>
int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double pi = 0, width = 1.0 / 50000000;
    for (int round = 0; round < 100; round++) {
        pi = 0;
        for (double x = (rank + 0.5) * width; x < 1; x += size * width) pi += 4 * width / (1 + x * x);
        MPI_Allreduce(MPI_IN_PLACE, &pi, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    return MPI_Finalize() || pi < 3.1415 || pi > 3.1416;
}
"""
LIQUID = """
units lj
lattice fcc 0.8442
region box block 0 20 0 20 0 20
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 1.44 1
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
run 200
"""


def least(words: list, folder: Path) -> float:
    return min(timed(list(map(str, words)), folder)[0] for _ in range(2))


def emulated(folder: Path, nodes: int, per_node: int) -> list:
    text = f"[cluster]\nnodes = {nodes}\nranks_per_node = {per_node}\n"
    text += "[allreduce]\nalgorithm = 'recursive_doubling'\n"
    (scenario := folder / f"{nodes}x{per_node}.toml").write_text(text)
    return [sys.executable, "-m", "emu", "exec", scenario]


def simulated(folder: Path, nodes: int, per_node: int) -> list:
    return smpi_command(folder, nodes, per_node, "rdb", 0)[:-2]


def main(folder: Path) -> None:
    (folder / "loop.c").write_text(IN_C)
    (folder / "pi.c").write_text(PI)
    for source in (folder / "loop.c", folder / "pi.c", HEAT):
        for compiler, program in (("mpicc.openmpi", source.stem), ("smpicc", f"{source.stem}-smpi")):
            subprocess.run([compiler, "-O2", source, "-o", program], cwd=folder, check=True)
    for _, loop, *shape in AGAINST_SMPI:
        count = 60_000 // (shape[0] * shape[1])
        ours, theirs = (
            (least([*start, loop, 2 * count], folder) - least([*start, loop, count], folder)) / count
            for start in ([*emulated(folder, *shape), "./loop"], [*simulated(folder, *shape), "./loop-smpi"])
        )
        shown = f"{ours * 1e6:.1f} us, {ours / theirs:.1f} times SMPI's {theirs * 1e6:.1f} us"
        print(f"one more {loop} on {shape[0]} x {shape[1]}: {shown}", flush=True)
    for name, *arguments in (["pi"], ["heat", 2048, 4096, 500]):
        ours = least([*emulated(folder, 2, 2), f"./{name}", *arguments], folder)
        theirs = least([*simulated(folder, 2, 2), f"./{name}-smpi", *arguments], folder)
        print(f"{name} on 2 x 2: {ours:.1f} s, {ours / theirs:.2f} times SMPI's {theirs:.1f} s", flush=True)
    if shutil.which("lmp"):
        (folder / "liquid.in").write_text(LIQUID)
        lammps = ["lmp", "-in", "liquid.in", "-log", "none"]
        ours, theirs = (
            least([*start, *lammps], folder) for start in (emulated(folder, 2, 2), OPEN_MPI.split())
        )
        print(f"LAMMPS on 2 x 2: {ours:.1f} s, {ours / theirs:.2f} times Open MPI's {theirs:.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
