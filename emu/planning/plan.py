"""One call as it was chosen, recorded, proved and priced."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from emu.numerics.precision import Precision
from emu.planning.folding import Folded
from emu.scenario.call_spec import CallSpec
from emu.schedule.layout import Layout
from emu.schedule.schedule import Schedule
from emu.search.context import Choice
from emu.timing.costs import Costs
from emu.timing.timeline import Timeline

if TYPE_CHECKING:  # most predictions prove nothing
    from emu.checker.proof import Proof


@dataclass(frozen=True, eq=False)
class Plan:
    spec: CallSpec
    choice: Choice
    costs: Costs
    proof: Proof | None = None
    folded: Folded | None = None
    unfolded_since: str = ""  # why a large schedule could not be folded
    searched: int = 0  # the operations that were timed to choose it
    # If the schedule's loops lack rounds or are rolled, only this tells of the whole call.
    extended: Timeline | None = None

    @property
    def schedule(self) -> Schedule:
        return self.costs.schedule

    @property
    def precision(self) -> Precision:
        """Of its arithmetic. The costs are those of `spec.precision`."""
        return arithmetic(self.spec.precision, self.choice, self.schedule.layout)


def arithmetic(asked: Precision, choice: Choice, layout: Layout) -> Precision:
    plain = not asked.recodes and asked.accumulate == asked.dtype
    if choice.adds_in_float32 and plain and asked.dtype in ("float16", "bfloat16"):
        return replace(asked, accumulate="float32", wire_across=layout.parts.names[-1])
    return asked
