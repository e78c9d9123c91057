"""Shares the links among given trees, with HiGHS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

import numpy as np

from emu.common.units import show_time
from emu.errors import EmuError
from emu.search.trees.overlay import Overlay, Tree

if TYPE_CHECKING:  # every search imports this module, and few plan any trees
    from scipy import sparse

_BRANCHES = (
    1000  # of the search for integers: a limit on work, unlike one on time, gives the same plan anywhere
)


@dataclass(frozen=True)
class Packing:
    """Trees, the fastest first, with rates that fit the links together."""

    trees: list[Tree]
    rates: np.ndarray

    @classmethod
    def of(cls, overlay: Overlay, trees: Sequence[Tree], rates: np.ndarray) -> Packing:
        """Drops idle trees, and scales the rates so that the busiest link is exactly full."""
        kept = [at for at in np.argsort(-rates, kind="stable") if rates[at] > 1e-9 * rates.max()]
        load = sum(rates[at] * overlay.usage(trees[at]) for at in kept)
        return cls([trees[at] for at in kept], rates[kept] / np.max(load / overlay.capacity))

    @classmethod
    def lone(cls, overlay: Overlay) -> Packing:
        """All there is to plan for one vertex."""
        return cls(
            [Tree(0, (0,), (0,))], np.array([np.min(overlay.capacity / overlay.local, initial=np.inf)])
        )

    @property
    def rate(self) -> float:
        return float(self.rates.sum())


class Deadline:
    """Plans repeat exactly unless this cuts one short, and then the result says so."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.end, self.missed = seconds, monotonic() + seconds, False

    @property
    def left(self) -> float:
        return max(self.end - monotonic(), 0.0)

    def passed(self) -> bool:
        self.missed |= not self.left
        return self.missed

    def warnings(self, planner: str) -> list[str]:
        text = (
            f"{planner}'s solver ran out of time after {show_time(self.seconds)}, so its best plan so far is "
            "used. Raise time_limit for a better plan, and for one that repeats exactly."
        )
        return [text] * self.missed


def _loads(overlay: Overlay, trees: Sequence[Tree]) -> tuple[sparse.csc_array, np.ndarray]:
    """[link, tree]: the share of the link that the tree fills when it runs alone; and its rate then."""
    from scipy import sparse

    load = np.array([overlay.usage(tree) for tree in trees]).T / overlay.capacity[:, None]
    alone = 1 / load.max(axis=0)
    return sparse.csc_array(load * alone), alone


def share(
    overlay: Overlay, trees: list[Tree], worth: Callable[[list[Tree]], np.ndarray] | None = None
) -> tuple[Packing, np.ndarray]:
    """The best rates; and link prices at which no tree costs less than its worth, which is 1 by default."""
    from scipy.optimize import linprog

    loads, alone = _loads(overlay, trees)
    gain = alone * worth(trees) if worth else alone
    tight = {"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9}
    found = linprog(-gain / alone.max(), A_ub=loads, b_ub=np.ones(loads.shape[0]), options=tight)
    if found.status != 0:
        raise EmuError(f"HiGHS could not share the links among {len(trees)} trees: {found.message}")
    price = np.maximum(-found.ineqlin.marginals, 0) * alone.max() / overlay.capacity
    return Packing.of(overlay, trees, found.x * alone), price


def select(overlay: Overlay, trees: Sequence[Tree], most: int, least: float, deadline: Deadline) -> Packing:
    """The best rates for at most `most` of the trees, each at `least` or more."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    trees = list(dict.fromkeys(trees))
    best = share(overlay, trees)[0]
    if len(best.trees) <= most and best.rates.min() >= least * (1 - 1e-9):
        return best
    # What is left if the solver finds nothing in time: the fastest of those trees that fit the limits.
    loads, alone = _loads(overlay, trees)
    fast = [tree for tree, rate in zip(best.trees[:most], best.rates, strict=False) if rate >= least]
    plans = [share(overlay, some)[0] for some in ([trees[alone.argmax()]], fast) if some]
    plans = [plan for plan in plans if plan.rates.min() >= least * (1 - 1e-9)]
    if most > 1 and not deadline.passed():
        count, one = len(trees), sparse.eye_array(len(trees))
        # The variables are each tree's share of its rate alone, and then whether it is used.
        rows = [
            [loads, None],
            [one, -one],
            [-one, sparse.diags_array(least / alone)],
            [None, np.ones((1, count))],
        ]
        limits = np.concatenate((np.ones(loads.shape[0]), np.zeros(2 * count), [most]))
        found = milp(
            np.append(-alone / alone.max(), np.zeros(count)),
            constraints=LinearConstraint(sparse.block_array(rows), ub=limits),
            integrality=np.repeat([0, 1], count),
            bounds=Bounds(0, 1),
            options={"time_limit": deadline.left, "mip_rel_gap": 0.005, "node_limit": _BRANCHES},
        )
        deadline.missed |= not found.success and deadline.passed()
        if found.x is not None and found.x[count:].max() > 0.5:
            plans.append(Packing.of(overlay, trees, found.x[:count] * alone * (found.x[count:] > 0.5)))
    return max(plans, key=lambda plan: plan.rate)
