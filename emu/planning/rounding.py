"""The rounding error of a plan with no processes: its graph of values, evaluated on a sample of elements."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from emu.checker.proof import Proof, prove
from emu.errors import CapacityError
from emu.numerics.data import generate
from emu.numerics.precision import Precision
from emu.numerics.sampling import Window, all_windows, cut_down, spread
from emu.numerics.verify import expect
from emu.planning.plan import Plan
from emu.results import Result
from emu.schedule.narrowing import narrowed
from emu.schedule.recording import MAX_PROVED_OPERATIONS, record

MAX_RANKS = 16_384
TERMS = 2**25  # elements of the sample, times the inputs that each is made from
_STEPS = 100_000  # windows, times the values under each: every one is a few calls into numpy
_RUN = 256  # neighbouring elements of a file that are taken together
_WHOLE_SCHEDULE = 1_000_000  # operations


class SampledErrors(NamedTuple):
    relative_error: float | None  # as in a `Verdict`: None after an overflow to infinity
    max_abs_error: float | None
    bias: float | None
    overflows: bool  # so that a real run would not be correct
    elements: int  # in the sample
    warnings: list[str]  # the first says what the sample was

    def describe(self, result: Result) -> None:
        result.relative_error, result.max_abs_error = self.relative_error, self.max_abs_error
        result.bias, result.errors_sampled = self.bias, self.elements
        result.warnings += self.warnings


def sample_errors(plan: Plan, source: str | Path, seed: int, terms: int = TERMS) -> SampledErrors:
    """`source` names a generator or a file of inputs. The time taken is in proportion to `terms`."""
    goal, precision = plan.spec.goal, plan.precision
    if goal.ranks > MAX_RANKS:
        raise CapacityError(
            f"errors are estimated for up to {MAX_RANKS:,} ranks, and this has {goal.ranks:,}"
        )
    inputs_each = goal.ranks if goal.collective.reduces else 1
    most_windows = min(max(_STEPS // (2 * inputs_each), 4), 4096)
    most_elements = max(min(terms // inputs_each, terms // 8), most_windows)
    proof, shortened = _proof(plan, most_windows)
    values = proof.values(precision)
    windows = all_windows(values)
    if not windows:
        return SampledErrors(0.0, 0.0, 0.0, False, 0, [])

    size = goal.count if shortened else sum(window.length for window in windows)
    few = not shortened and len(windows) <= most_windows
    whole = few and size <= most_elements
    if shortened:
        length = _finest_message(plan)
        windows = [window._replace(length=length) for window in windows]
    if few:
        shares = [max(window.length * most_elements // size, 1) for window in windows]
    else:
        windows = spread(windows, min(most_windows, 256, -(-size // windows[0].length)))
        shares = [max(min(most_elements, size) // len(windows), 1)] * len(windows)
    lengths = [
        _length(share, window.length, precision, stretches=not few)
        for share, window in zip(shares, windows, strict=True)
    ]
    sample = cut_down(values, windows, lengths)
    inputs = _inputs(plan, source, seed, windows, lengths, whole)
    expected = expect(sample, inputs, precision, seed, 0, with_bounds=False)
    verdict = expected.judge(expected.outputs[:1])

    elements = sum(lengths)
    if whole:
        note = f"the errors were computed without processes, on a sample that has all {elements:,} elements"
    else:
        note = (
            f"the errors are estimates from a sample of {elements:,} elements: the largest error of all "
            "is likely to be above max_abs_error"
        )
    if shortened:
        note += ". The schedule is too large to follow whole, so the algorithm was run on fewer blocks"
    warnings = [note, *(f"in the sample, {warning}" for warning in verdict.warnings)]
    figures = verdict.relative_error, verdict.max_abs_error, verdict.bias
    return SampledErrors(*figures, not verdict.correct, elements, warnings)


def _proof(plan: Plan, blocks: int) -> tuple[Proof, bool]:
    """Of the plan's schedule or, if that is too large, of its algorithm on a vector of a few elements.

    Empty blocks cost no operations, so a ring of thousands of ranks then passes only those few round.
    """
    if plan.proof and len(plan.proof.schedule) <= _WHOLE_SCHEDULE:
        return plan.proof, False
    write, layout, goal = plan.choice.write, plan.schedule.layout, plan.spec.goal
    across = plan.precision.wire_across
    with suppress(CapacityError):
        return prove(record(write, layout, goal, limit=_WHOLE_SCHEDULE), across), False
    short = replace(goal, count=min(goal.count, blocks, 16), counts=None)
    return prove(record(write, layout, short, limit=MAX_PROVED_OPERATIONS), across), True


def _length(share: int, real: int, precision: Precision, *, stretches: bool) -> int:
    """How many elements stand for a window. In a block format they depend on their neighbours."""
    if not precision.blockwise:
        return share if stretches else min(share, real)
    block = precision.wire.block or 1
    return min(-(-max(share, 1000) // block) * block, real)


def _finest_message(plan: Plan) -> int:
    """The length of the pieces that the real schedule encodes, leaving out a few short remainders."""
    schedule = plan.schedule
    counts = schedule.count[narrowed(schedule, plan.precision.wire_across).anyhow]
    return int(np.percentile(counts, 1, method="higher")) if len(counts) else 1


def _inputs(
    plan: Plan, source: str | Path, seed: int, windows: list[Window], lengths: list[int], whole: bool
) -> list[np.ndarray]:
    """For the call that `cut_down` makes: each rank's if they are reduced, and otherwise one."""
    goal, precision = plan.spec.goal, plan.precision
    reduces, starts = goal.collective.reduces, np.cumsum([0, *lengths])

    def drawn(rank: int, count: int) -> np.ndarray:
        return generate(str(source), precision.dtype, count, seed, rank, goal.ranks, precision.op)

    if isinstance(source, Path):
        from emu.numerics.tensor_files import read_tensors

        tensors = [tensor.reshape(-1) for tensor in read_tensors(source, goal.ranks, precision.dtype)]
    elif whole:
        tensors = [drawn(rank, len(goal.given(rank))) for rank in range(goal.ranks)]
    else:  # any part of a generated tensor is like any other
        return [drawn(rank, sum(lengths)) for rank in range(goal.ranks if reduces else 1)]

    def run_of(rank: int, number: int) -> np.ndarray:
        tensor, length = tensors[rank], lengths[number]
        if whole:
            return tensor[windows[number].index - goal.given(rank).start :][:length]
        # A file's parts may differ, as a network's layers do, so short runs are spread over all of it.
        run, within = np.divmod(np.arange(starts[number], starts[number + 1]), _RUN)
        return tensor.take((run * (_RUN * tensor.size / starts[-1])).astype(int) + within, mode="wrap")

    if reduces:
        return [
            np.concatenate([run_of(rank, at) for at in range(len(windows))]) for rank in range(goal.ranks)
        ]
    return [np.concatenate([run_of(window.value, at) for at, window in enumerate(windows)])]
