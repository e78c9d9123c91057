"""Run this with a release installed, to keep what it calibrates from made-up logs, and what it then predicts.

Never write a release's files with a later one.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory

import emu

HERE = Path(__file__).parent
SIZES = [4**power for power in range(4, 14)]
# By name: the machine, the shapes, the algorithm, and a step's microseconds and bytes in a microsecond.
LOGS = {
    "ring": (None, [(2, 1), (4, 1)], "ring", 4, 9e3),
    "cores": (None, [(1, 16), (2, 16), (4, 16)], "auto", 1.5, 3e3),
    "gpus": ("dgx_h100", [(1, 4), (1, 8), (2, 8)], "auto", 3, 250e3),
    "sockets": ("isambard", [(1, 8), (2, 8), (2, 16)], "auto", 1.2, 2e3),
}
ASKED = [
    {"cluster.nodes": nodes, "allreduce.size": size} for nodes in (2, 8) for size in (1024, 2**18, 2**26)
]


def log(shapes, algorithm, step, rate):
    """With a jump at 16 KiB, as where a library changes protocol."""
    lines = ["nodes,ranks_per_node,algorithm,dtype,bytes,time_us"]
    for nodes, each in shapes:
        ranks, slower = nodes * each, 1.3 if nodes > 1 else 1
        for size in SIZES:
            steps = 2 * step * ranks.bit_length() * (2 if size >= 2**14 else 1)
            time = slower * (steps + 2 * size * (1 - 1 / ranks) / rate)
            lines.append(f"{nodes},{each},{algorithm},float32,{size},{time:.2f}")
    return "\n".join(lines)


def main():
    predictions = {}
    for name, (machine, *measured) in LOGS.items():
        if machine and emu.__version__ == "0.1.0":
            continue
        with TemporaryDirectory() as folder:
            Path(folder, "runs.csv").write_text(log(*measured))
            calibration = emu.calibrate(Path(folder, "runs.csv"), **({"machine": machine} if machine else {}))
        calibration.scenario["calibration"] |= {"sources": ["runs.csv"], "residuals": []}
        calibration.write(path := HERE / f"{emu.__version__}-{name}.toml")
        runs = [emu.predict(path, asked)[0] for asked in ASKED]
        predictions[path.name] = [[run.time_s, run.range_s, run.extrapolated] for run in runs]
    (HERE / f"{emu.__version__}.json").write_text(json.dumps(predictions) + "\n")


if __name__ == "__main__":
    main()
