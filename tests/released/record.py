"""What each release was asked, so that later ones can be held to opening its files.

Run this script with a release installed, to fill the folder of that version. Never write a folder with a
later release.
"""

import json
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
_PREDICTED = ("starter", "quickstart", "racks", "wan", "my-algorithm", "precision-study", "fmcc-study")
_TRAINED = ("train-data-parallel", "train-model-parallel", "train-precision")
COMMANDS = {
    "0.1.0": {
        **{f"predict-{name}": f"predict {name}.toml" for name in (*_PREDICTED, "train-large-models")},
        **{name: f"train {name}.toml" for name in _TRAINED},
        "run": "run quickstart.toml --clock virtual",
        "check": "check my-algorithm.toml",
        "bench": "bench -b 1K -e 4K -f 2 --nodes 3",
        "exec": "exec ddp.toml ddp.py --steps 2",
    },
    "0.2.0": {
        "predict-fabrics": "predict fabrics.toml",
        "predict-gpus": "predict gpus.toml --errors",
        "run": "run sockets.toml",
        "check": "check sockets.toml",
        "tune": "tune solver.toml",
        "train": "train sharded.toml",
        "bench": "bench -b 1K -e 4K -f 2 --nodes 3 --collective all_gather",
        "exec": "exec solver.toml solver.py --iterations 2",
    },
    "0.3.0": {
        "predict-racks": "predict racks.toml",
        "predict-step": "predict step.toml",
        "run": "run mesh.toml",
        "tune": "tune racks.toml",
        "diagnose": "diagnose h100.toml log.csv",
    },
}
JOURNALS = {
    "0.1.0": {"predict": "racks.toml", "run": "starter.toml", "train": "train-precision.toml"},
    "0.2.0": {"predict": "gpus.toml", "run": "sockets.toml", "train": "sharded.toml"},
    "0.3.0": {"predict": "racks.toml", "run": "mesh.toml"},
}


def arguments(version, name):
    command, *rest = COMMANDS[version][name].split()
    return [command, "--json", *rest]


def _emu(folder, *words):
    done = subprocess.run(
        [sys.executable, "-m", "emu", *words], cwd=folder, stdout=subprocess.PIPE, check=True
    )
    return done.stdout.decode().replace(f"{folder}/", "")


if __name__ == "__main__":
    from emu import __version__ as version

    folder = HERE / version
    for name in COMMANDS[version]:
        stored = json.loads(_emu(folder / "scenarios", *arguments(version, name)))
        (folder / "results" / f"{name}.json").write_text(json.dumps(stored) + "\n")
    for command, scenario in JOURNALS[version].items():
        _emu(folder / "scenarios", command, scenario, "--resume", str(folder / "journal.jsonl"))
