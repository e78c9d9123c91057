"""The host's time for one more iteration of a loop of small calls, against SimGrid's SMPI.

    python benchmarks/small_calls.py [PYTHON]

It needs SMPI and the extra `mpi`. PYTHON is an interpreter with another version of smp-emu: `Wtime`, `comm`,
torch and large tensors are then held against that too.
"""

import json
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import numpy as np
from against_smpi import smpi_command
from measuring import timed

import emu

SECONDS, ROUNDS, LARGE = 0.2, 3, 2**22  # for each timing; how many; the elements of a large tensor
# interface, loop, nodes, ranks in each
AGAINST_SMPI = [("mpi", "ping-pong", 1, 2), ("mpi", "ping-pong", 2, 1)]
AGAINST_SMPI += [("mpi", "allreduce", 2, 1), ("mpi", "allreduce", 4, 4)]
AGAINST_OTHER = [("mpi", "clock", 1, 2), ("comm", "ping-pong", 1, 2), ("comm", "ping-pong", 2, 1)]
AGAINST_OTHER += [("comm", "allreduce", 2, 1), ("large", "ping-pong", 2, 1), ("large", "allreduce", 2, 2)]
if find_spec("torch"):
    AGAINST_OTHER += [("torch", "ping-pong", 1, 2), ("torch", "allreduce", 2, 1)]
IN_C = """
#include <mpi.h>
#include <stdlib.h>
int main(int argc, char **argv) {
    int rank, size;
    double mine = 1, theirs;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int peer = (rank + size / 2) % size;
    for (int left = atoi(argv[2]); left; left--) {
        if (*argv[1] == 'a') {
            MPI_Allreduce(&mine, &theirs, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
            continue;
        }
        if (peer < rank) MPI_Recv(&theirs, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(&mine, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD);
        if (peer > rank) MPI_Recv(&theirs, 1, MPI_DOUBLE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    return MPI_Finalize();
}
"""


def calls_of(comm, interface, peer):
    """Each call as a function with its arguments: all-reduce, send, receive and the clock."""
    mine = np.ones(LARGE if interface == "large" else 1)
    if interface == "mpi":
        mpi = import_module("mpi4py.MPI")
        world, theirs = mpi.COMM_WORLD, mine.copy()
        return (
            (world.Allreduce, mine, theirs),
            (world.Send, mine, peer),
            (world.Recv, theirs, peer),
            mpi.Wtime,
        )
    if interface == "torch":
        dist, mine = import_module("torch.distributed"), import_module("torch").zeros(1)
        if not dist.is_initialized():
            dist.init_process_group("gloo")
        return (
            (dist.all_reduce, mine, dist.ReduceOp.SUM),
            (dist.send, mine, peer),
            (dist.recv, mine, peer),
            None,
        )
    return (comm.allreduce, mine, "sum"), (comm.send, mine, peer), (comm.receive, peer, 0), comm.now


def program(comm, interface, loop, iterations):
    """Return the CPU time. The Python loop itself costs under a tenth of a microsecond, and stays in."""
    began, peer = time.process_time(), (comm.rank + comm.size // 2) % comm.size
    (reduce, a, b), send, receive, clock = calls_of(comm, interface, peer)
    (first, c, d), (second, e, f) = (send, receive) if comm.rank < peer else (receive, send)
    if loop == "clock":
        for _ in range(iterations):
            clock()
    elif loop == "allreduce":
        for _ in range(iterations):
            reduce(a, b)
    else:
        for _ in range(iterations):
            first(c, d)
            second(e, f)
    return time.process_time() - began


def ours(interface: str, loop: str, nodes: int, per_node: int) -> list[float]:
    """For one iteration: the wall time, the CPU time of all processes, and the compute charged to a rank."""
    with emu.Cluster(
        nodes, ranks_per_node=per_node, clock="virtual", algorithm="recursive_doubling"
    ) as cluster:

        def run(iterations: int) -> np.ndarray:
            cpu, began = time.process_time(), time.perf_counter()
            cpu -= sum(cluster.run(program, interface, loop, iterations))
            return np.array(
                [time.perf_counter() - began, time.process_time() - cpu, cluster.last_job.compute_s]
            )

        run(1)
        iterations = 2
        while run(iterations)[0] < SECONDS / 4:
            iterations *= 4
        iterations = max(int(iterations * SECONDS / run(iterations)[0]), 10 if interface == "large" else 100)
        few = iterations // 10
        more = np.median([run(iterations + few) - run(few) for _ in range(ROUNDS)], axis=0)
    return (more / iterations).tolist()


def measured(python: str, cases: list) -> list[list[float]]:
    return json.loads(timed([python, __file__, "--cases", json.dumps(cases)])[2])


def smpi(loop: str, nodes: int, per_node: int) -> float:
    iterations = 40_000 // (nodes * per_node)
    with tempfile.TemporaryDirectory() as folder:
        *words, _, _ = smpi_command(Path(folder), nodes, per_node, "rdb", 0)
        Path(folder, "loop.c").write_text(IN_C)
        subprocess.run(["smpicc", "-O2", "-o", "loop", "loop.c"], cwd=folder, check=True)

        def run(count: int) -> float:
            return timed([*words, "./loop", loop, str(count)], folder)[0]

        return median(run(iterations) - run(0) for _ in range(ROUNDS)) / iterations


def show(case: tuple, figures: list[float], comparison: str) -> None:
    wall, cpu, charged = (1e6 * seconds for seconds in figures)
    calls = 2 if case[1] == "ping-pong" else 1
    print(
        "{} {} on {} x {}:".format(*case),
        f"{wall:.1f} us ({cpu:.0f} of CPU; {charged / calls:.2f} charged a call), {comparison}",
        flush=True,
    )


if __name__ == "__main__" and sys.argv[1:2] == ["--cases"]:
    from emu.timing import compiled

    compiled.WORTH_COMPILING = 0  # as a long run has long since decided
    print(json.dumps([ours(*case) for case in json.loads(sys.argv[2])]))
elif __name__ == "__main__":
    for case, figures in zip(AGAINST_SMPI, measured(sys.executable, AGAINST_SMPI), strict=True):
        theirs = smpi(*case[1:])
        show(case, figures, f"{figures[0] / theirs:.1f} times SMPI's {theirs * 1e6:.1f} us")
    for other in sys.argv[1:]:
        both = measured(sys.executable, AGAINST_OTHER), measured(other, AGAINST_OTHER)
        for case, figures, (theirs, *_) in zip(AGAINST_OTHER, *both, strict=True):
            show(
                case, figures, f"{theirs / figures[0]:.1f} times as fast as the other's {theirs * 1e6:.0f} us"
            )
