"""mpi4py's own tests, on four ranks: how many of those that the real Open MPI passes pass here.

    pip download --no-deps --no-binary mpi4py mpi4py==4.1.2 && tar xf mpi4py-4.1.2.tar.gz
    python benchmarks/mpi_suite.py mpi4py-4.1.2/test [NAME...]

A name is a file's, such as test_win, or a class's, such as test_rma.TestRMAWorld. A test passes if it does so
on every rank. Arrays are numpy's, of every type; the other kinds differ only inside mpi4py.
"""

import os
import subprocess
import sys
import unittest
from pathlib import Path

from mpi_compiled import OPEN_MPI

MESSAGES = "p2p_obj p2p_buf p2p_obj_matched p2p_buf_matched request grequest status msgzero util_pkl5"
COLLECTIVES = "comm group op comm_topo cco_obj cco_buf cco_vec cco_nb_buf cco_nb_vec"
WINDOWS_AND_FILES = "win rma rma_nb file io"
FILES = [f"test_{name}" for name in f"{MESSAGES} {COLLECTIVES} {WINDOWS_AND_FILES}".split()]
SCENARIO = Path(__file__).with_suffix(".toml")
# With its default components, Open MPI 4 makes few windows on one host.
ENVIRONMENT = {"MPI4PY_MPIABI": "openmpi", "OMPI_MCA_osc": "sm,pt2pt", "MPI4PY_RC_THREAD_LEVEL": "serialized"}
IN_A_RANK = "--in-a-rank"


def cases_in(suite: unittest.TestSuite) -> list[unittest.TestCase]:
    return [
        case
        for each in suite
        for case in (cases_in(each) if isinstance(each, unittest.TestSuite) else [each])
    ]


def run_cases(folder: str, name: str) -> None:
    sys.path.insert(0, folder)
    sys.modules.update(dict.fromkeys(["cupy", "numba"]))  # the tests would look for arrays on GPUs
    import arrayimpl
    from mpi4py import MPI

    arrayimpl.ArrayBackends[:] = [arrayimpl.ArrayNumPy]
    for case in cases_in(unittest.defaultTestLoader.loadTestsFromName(name)):
        result = unittest.TestResult()
        unittest.TestSuite([case]).run(result)
        is_skipped = any(skipped is case for skipped, _ in result.skipped)
        verdicts = MPI.COMM_WORLD.gather(result.wasSuccessful() and not is_skipped)
        if verdicts and all(verdicts):
            print("passed", case.id(), flush=True)


def passed_under(start: list, folder: str, name: str) -> set[str]:
    words = [*start, __file__, IN_A_RANK, folder, name]
    done = subprocess.run(words, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        print(f"{name} ended early under {Path(start[0]).name}:\n{done.stderr[-500:]}")
    return {line.split()[-1] for line in done.stdout.splitlines() if "passed test_" in line}


def main(folder: str, *names: str) -> None:
    for name in names or FILES:
        real = passed_under([*OPEN_MPI.split(), sys.executable], folder, name)
        ours = passed_under([sys.executable, "-m", "emu", "exec", SCENARIO], folder, name)
        print(
            f"{name}: {len(real & ours)} of Open MPI's {len(real)}, and {len(ours - real)} more", flush=True
        )
        for missed in sorted(real - ours):
            print("  not", missed)


if __name__ == "__main__":
    if sys.argv[1] == IN_A_RANK:
        run_cases(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
