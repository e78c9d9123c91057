"""What `emu diagnose` says of published machines, each held against its data sheet.

    python benchmarks/diagnosed.py FOLDER [--only NAME...]

published_machines.py describes FOLDER.
"""

import argparse
import tempfile
from pathlib import Path

from published_machines import machines

import emu


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    arguments = parser.parse_args()
    print("| Machine | Rows that fall short | The first cause |\n|---|---|---|")
    for machine in machines(arguments.folder):
        if machine.name in (arguments.only or [machine.name]):
            with tempfile.TemporaryDirectory() as folder:
                machine.rows.to_csv(log := Path(folder, "log.csv"), index=False)
                found = emu.diagnose({"cluster": machine.cluster}, log)
            short = sum(run.status == "unmet" for run in found)
            cause = found.causes[0]["text"].partition(" If so")[0] if found.causes else "none"
            print(f"| {machine.name} | {short} of {len(found)} | {cause} |", flush=True)


if __name__ == "__main__":
    main()
