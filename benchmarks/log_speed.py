"""The CPU time of a calibration and of a diagnosis, over that of a two-node prediction.

    python benchmarks/log_speed.py ARCHER2_CSV

Exits with 1 if the calibration takes over 30 times as long, or the diagnosis of 16 nodes over 15 times.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import emu


def cpu_seconds(*words, folder, repeats=2):
    """The least of a few runs, of which the first also fills the compiler's cache."""
    times = []
    for _ in range(repeats):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        child = subprocess.Popen([sys.executable, "-m", "emu", *words], cwd=folder, **quiet)
        _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            sys.exit(f"emu {' '.join(words)} failed")
        times.append(usage.ru_utime + usage.ru_stime)
    return min(times)


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    halved = {"preset": "dgx_h100", "nodes": 16, "nics": 4}
    runs = emu.predict({"cluster": halved, "allreduce": {"size": [2**power for power in range(3, 34)]}})
    log = [
        "nodes,ranks_per_node,bytes,time_us",
        *(f"16,8,{run.size_bytes},{1e6 * run.time_s:.2f}" for run in runs),
    ]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "two.toml").write_text("[cluster]\nnodes = 2\n")
        Path(folder, "h100.toml").write_text('[cluster]\npreset = "dgx_h100"\n')
        Path(folder, "log.csv").write_text("\n".join(log))
        small = cpu_seconds("predict", "two.toml", folder=folder, repeats=5)
        archer2 = str(Path(sys.argv[1]).absolute())
        fit = (
            cpu_seconds("calibrate", archer2, "--machine", "archer2", "-o", "out.toml", folder=folder) / small
        )
        diagnosis = cpu_seconds("diagnose", "h100.toml", "log.csv", folder=folder) / small
    print(f"calibration: {fit:.0f} times {small:.2f} s; diagnosis: {diagnosis:.0f} times")
    return int(fit > 30 or diagnosis > 15)


if __name__ == "__main__":
    sys.exit(main())
