"""Where plain bfloat16 loses to float32 on the digits, and what each remedy recovers, as a Markdown table.

Each cell is the mean test accuracy of five seeds on one rank, with its standard deviation.
"""

from __future__ import annotations

from statistics import fmean, stdev

import emu

SEEDS = list(range(5))
RATES = {0.1: 10, 0.002: 40}  # learning rates, and their epochs
ALL = ["activations", "weights", "loss_scaling"]
RECIPES = {
    "`float32`": {},
    "`mixed`": {"precision": "mixed"},
    "`bfloat16`": {"precision": "bfloat16"},
    "`bfloat16`, normalised activations": {"precision": "bfloat16", "remedies": ["activations"]},
    "`bfloat16`, normalised weights": {"precision": "bfloat16", "remedies": ["weights"]},
    "`bfloat16`, loss scaling": {"precision": "bfloat16", "remedies": ["loss_scaling"]},
    "`trainbf` (all three)": {"precision": "trainbf"},
    "`trainbf` on every layer": {"precision": "trainbf", "sensitivity_threshold": 0},
    "`bfloat16`, stochastic": {"precision": "bfloat16", "update": "stochastic"},
    "`bfloat16`, Kahan": {"precision": "bfloat16", "update": "kahan"},
    "`trainbf`, stochastic": {"precision": "trainbf", "update": "stochastic"},
    "control: `float32` with all three": {"remedies": ALL},
}


def main() -> None:
    print(
        f"| Recipe | Memory | {' | '.join(f'Rate {r}, {e} epochs | Test loss' for r, e in RATES.items())} |"
    )
    print("| --- " * (2 + 2 * len(RATES)) + "|")
    for name, recipe in RECIPES.items():
        cells = []
        for rate, epochs in RATES.items():
            train = {"batch_size": 128, "learning_rate": rate, "epochs": epochs} | recipe
            scenario = {"cluster": {"nodes": 1}, "run": {"clock": "virtual"}, "train": train}
            runs = emu.train(scenario | {"sweep": {"run.seed": SEEDS}}, workers=1)
            points = [100 * run.accuracy for run in runs]
            cells += [
                f"{fmean(points):.1f} ± {stdev(points):.1f} %",
                f"{fmean(run.loss for run in runs):.3f}",
            ]
        print(f"| {name} | {runs[0].memory_bytes / 1024:.0f} KiB | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
