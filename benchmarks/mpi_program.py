"""The examples conjugate-gradient and heat under real Open MPI on kernel-shaped links, and emulated.

    python -m benchmarks.mpi_program [--rates 50 200] [--iterations 20]

It needs what `testbed.py` needs, and the extra `mpi`. The scenario has the link rates alone.
Each rank's part is thin, so that the links decide the time although four real ranks share the host's cores.
Open MPI's time is the median of three runs.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import emu
from benchmarks.testbed import OPEN_MPI, Testbed

SCENARIOS = Path(__file__).parent.parent / "scenarios"


def reported(output: str) -> tuple[float, float]:
    """The residual, and the milliseconds that the program measured with MPI_Wtime."""
    residual, milliseconds = re.search(r"residual (\S+) after (\S+) ms", output).groups()
    return float(residual), float(milliseconds)


def compare(program: Path, arguments: list, rate: int) -> None:
    command = [sys.executable, program] if program.suffix == ".py" else [program]
    with Testbed([rate] * 4) as testbed:
        runs = [reported(testbed.mpirun([*command, *arguments])) for _ in range(3)]
    real_residual, real = runs[0][0], median(milliseconds for _, milliseconds in runs)
    settings = {"algorithm": "recursive_doubling", "eager_limit": OPEN_MPI["btl_tcp_eager_limit"]}
    with emu.Cluster(**testbed.cluster, **settings) as cluster:
        residual, emulated = reported(cluster.exec(program, arguments).ranks[0].stdout)
    if abs(residual / real_residual - 1) > 1e-5:
        raise SystemExit(f"the residuals differ: {real_residual} under Open MPI, {residual} here")
    print(
        f"| {program.stem} | {rate} Mbit/s | {real:.0f} ms | {emulated:.0f} ms | {emulated / real - 1:+.1%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rates", type=int, nargs="+", default=[50, 200], help="in Mbit/s")
    parser.add_argument("--iterations", type=int, default=20)
    options = parser.parse_args()
    print("| Program | Links | Open MPI | Emulated | Difference |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        heat = Path(folder, "heat")
        subprocess.run(["mpicc", "-O2", SCENARIOS / "heat.c", "-o", heat], check=True)
        for program, arguments in {
            heat: [8, 65536, options.iterations],
            SCENARIOS / "conjugate-gradient.py": ["--grid", 8, 256, 256, "--iterations", options.iterations],
        }.items():
            for rate in options.rates:
                compare(program, arguments, rate)


if __name__ == "__main__":
    main()
