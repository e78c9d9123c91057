"""How `emu predict` grows with the operations of a schedule. Give `ring` or `fmcc_rt` for one of them."""

import json
import sys

from measuring import emu_command, timed

CASES = {
    "ring": [(2, 1, 2**14), (64, 8, 2**14), (203, 8, 2**14)],
    "fmcc_rt": [(1024, 16, 2**20)],
}

if __name__ == "__main__":
    for algorithm in sys.argv[1:] or CASES:
        for nodes, per_node, size in CASES[algorithm]:
            seconds, memory, output = timed(emu_command("predict", nodes, per_node, algorithm, size))
            operations = json.loads(output)["runs"][0]["operations"]
            print(
                f"{algorithm} on {nodes} x {per_node}: {operations:,} operations, "
                f"{seconds:.2f} s, {memory / 1e9:.2f} GB"
            )
