"""Real Open MPI with the rules file of `emu tune`, beside its default, on links that the kernel shapes.

    python benchmarks/tuned_openmpi.py [--quick]      as root

The rules come from the link rates alone: nothing is calibrated.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from testbed import Testbed

import emu

CLUSTERS = {"shared NICs": ([200] * 4, 2), "a slow node": ([240, 240, 80, 240], 1)}
COLLECTIVES = ("allreduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce")
SIZES = [105 * 1024, 420 * 1024, 1680 * 1024]


def compare(testbed, collectives, sizes, rules):
    """Print a line for each call, and return the tuned times as shares of the default's."""
    scenario = {"cluster": testbed.cluster, **{name: {"size": sizes} for name in collectives}}
    rows = emu.tune(scenario, openmpi=rules, commutative=True, same_types=True)
    shares = []
    for name in collectives:
        default = testbed.time(name, sizes)
        tuned = testbed.time(name, sizes, coll_tuned_dynamic_rules_filename=rules)
        for row, before, after in zip((r for r in rows if r.collective == name), default, tuned, strict=True):
            times = " | ".join(f"{seconds * 1e3:.1f}" for seconds in (row.time_s, after, before))
            print(f"| {name} | {row.size_bytes // 1024} | {row.label} | {times} | {after / before:.2f} |")
            shares.append(after / before)
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--quick", action="store_true", help="one call on each cluster")
    keep = slice(1 if parser.parse_args().quick else None)
    for title, shape in CLUSTERS.items():
        print(f"\n{title}\n| collective | KiB | winner | predicted ms | tuned ms | default ms | ratio |")
        with Testbed(*shape) as testbed, tempfile.TemporaryDirectory() as folder:
            shares = compare(testbed, COLLECTIVES[keep], SIZES[keep], Path(folder) / "rules")
        mean = statistics.geometric_mean(shares)
        print(f"tuned / default: geometric mean {mean:.2f}, best {min(shares):.2f}, worst {max(shares):.2f}")


if __name__ == "__main__":
    main()
