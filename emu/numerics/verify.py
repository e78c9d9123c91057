"""Judge the ranks' outputs: equal to the replay, equal to each other, and within the bound.

The bound alone could hardly fail (a whole dropped rank fits inside that of a long bfloat16 ring), and the
replay alone shares its arithmetic with the ranks. Each check covers the other's blind spot.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from emu.numerics import advice
from emu.numerics.accuracy import Errors, Yardstick
from emu.numerics.formats import WITHOUT_NAN, is_float
from emu.numerics.kernels import quietly
from emu.numerics.precision import Precision
from emu.numerics.reference import reference
from emu.numerics.replay import Replay, Replayed, Residuals
from emu.numerics.values import Values

FAR = 0.1  # a relative error from which a result gets a warning, though it is right for its formats


@dataclass
class Verdict:
    """Where ranks hold the same result, the worst speaks for them. Different results count as one vector.

    Each figure is finite, or None where it has no finite value.
    """

    correct: bool
    ranks_identical: bool | None  # None if no two ranks are meant to end with the same
    matches_replay: bool
    max_abs_error: float | None
    relative_error: float | None  # in the L2 norm
    error_bound: float | None  # the largest of the elements' bounds
    bias: float | None  # the mean error, with its sign
    overflowed: int  # elements at which some value left its format's range
    flushed: int  # elements at which some value that was not zero was rounded to zero
    warnings: list[str]


class _Findings(NamedTuple):
    """What the ranks that share one result did with it."""

    errors: Errors
    strays: dict[int, advice.Mismatch]  # by rank: the first element that is not the replay's
    disagreement: str | None
    outside: str | None
    overflow: advice.Overflow | None


@dataclass
class _Answer:
    """One result of the call. Its arrays cover only the part of `data` that is `kept`."""

    kept: slice
    yardstick: Yardstick
    replayed: list[Replayed]
    magnitude: float  # the sum over its elements of what their rounding errors are relative to
    _known: dict[int, Errors] = field(default_factory=dict)

    def examine(self, buffers: Sequence[np.ndarray]) -> _Findings:
        outputs = {
            rank: np.ascontiguousarray(buffers[rank]).reshape(-1).view(group.output.dtype)[self.kept]
            for group in self.replayed
            for rank in group.ranks
        }
        exact, start = self.yardstick.exact, self.kept.start
        measured: list[tuple[int, Replayed, Errors]] = []  # once for ranks whose outputs are alike
        strays = {}
        for number, group in enumerate(self.replayed):
            last = None
            for rank in group.ranks:
                output = outputs[rank]
                if (at := _first_difference(output, group.output)) is not None:
                    strays[rank] = advice.Mismatch(rank, start + at, output[at], group.output[at])
                    if last is None or _first_difference(output, last) is not None:
                        measured.append((rank, group, self.yardstick.measure(output, group.bound)))
                    last = output
                else:
                    if number not in self._known:
                        self._known[number] = self.yardstick.measure(output, group.bound)
                    measured.append((rank, group, self._known[number]))

        disagreement = outside = overflow = None
        first, *others = sorted(outputs) if strays else [group.ranks[0] for group in self.replayed]
        for rank in others:
            if (at := _first_difference(outputs[rank], outputs[first])) is not None:
                mismatch = advice.Mismatch(rank, start + at, outputs[rank][at], outputs[first][at])
                disagreement = advice.unlike_ranks(mismatch, first, not strays)
                break
        for rank, group, errors in measured:
            if outside is None and (at := errors.first_outside) is not None:
                mismatch = advice.Mismatch(rank, start + at, outputs[rank][at], exact[at])
                outside = advice.outside(mismatch, group.bound[at])
            if overflow is None and (at := errors.first_overflowed) is not None:
                overflow = advice.Overflow(rank if len(outputs) == 1 else None, start + at, exact[at])
        worst = Errors.worst([errors for *_, errors in measured])
        return _Findings(worst, strays, disagreement, outside, overflow)


@dataclass
class Expected:
    """What one call must produce. Build it with `expect`."""

    precision: Precision
    residuals: Residuals  # error feedback's state for the next call
    _values: Values
    _answers: list[_Answer]
    _nothing: np.ndarray  # a `data` buffer of zeros
    _caveats: list[str]
    _error_bound: float | None

    @property
    def outputs(self) -> list[np.ndarray]:
        """Each rank's `data` as the replay leaves it, with zeros where the goal asks for nothing."""
        outputs = [self._nothing] * self._values.ranks
        for answer in self._answers:
            for group in answer.replayed:
                data = np.zeros_like(self._nothing)
                data[answer.kept] = group.output
                for rank in group.ranks:
                    outputs[rank] = data
        return outputs

    @quietly
    def judge(self, outputs: Sequence[np.ndarray]) -> Verdict:
        """`outputs` are the ranks' whole `data` buffers. Only what the goal asks for is looked at."""
        precision, reduces = self.precision, self._values.reduces
        found = [answer.examine(outputs) for answer in self._answers]
        errors = Errors.together([each.errors for each in found])
        count = sum(answer.yardstick.exact.size for answer in self._answers)
        strays = {rank: stray for each in found for rank, stray in each.strays.items()}
        disagreements = [each.disagreement for each in found if each.disagreement][:1]

        problems = [advice.unlike_replay(strays[min(strays)], len(strays))] if strays else []
        problems += disagreements
        altered = bool(problems)  # data that changed on its way says nothing about the format's range
        problems += [each.outside for each in found if each.outside][:1]
        notes = list(self._caveats)
        if not altered and (first := next((each.overflow for each in found if each.overflow), None)):
            message = advice.overflow(precision, errors.overflowed, count, first, reduces)
            if errors.not_finite and precision.wire.name in WITHOUT_NAN:
                message = advice.spoilt_blocks(precision, errors.overflowed, count)
            # Wrapping around is what integer sums and products are defined to do.
            (problems if is_float(precision.dtype) or precision.op == "avg" else notes).append(message)
        if errors.zeroed * 100 > count and not precision.blockwise:
            notes.append(advice.underflow(precision, errors.zeroed, count, reduces))
        if errors.not_finite:
            notes.append(advice.not_finite(errors.not_finite, count))
        if not problems and errors.relative >= FAR:
            notes.append(advice.far(precision, self._symptoms(errors, count)))
        return Verdict(
            correct=not problems,
            ranks_identical=not disagreements if self._shares else None,
            matches_replay=not strays,
            max_abs_error=_finite(errors.largest),
            relative_error=_finite(errors.relative),
            error_bound=self._error_bound,
            bias=_finite(errors.total / max(errors.measured, 1)),
            overflowed=errors.overflowed,
            flushed=errors.flushed,
            warnings=problems + notes,
        )

    @property
    def _shares(self) -> bool:
        """Whether there are ranks to compare. One rank, or an empty result, agrees with itself."""
        holders = [sum(len(group.ranks) for group in answer.replayed) for answer in self._answers]
        return self._values.ranks == 1 or max(holders, default=2) > 1

    def _symptoms(self, errors: Errors, count: int) -> advice.Symptoms:
        values, exact, rounded = self._values, 0.0, 0.0
        for answer in self._answers:
            right, output = answer.yardstick.exact.astype(float), answer.replayed[0].output.astype(float)
            exact += np.abs(right).sum(where=np.isfinite(right))
            rounded += np.abs(output).sum(where=np.isfinite(right))
        magnitude = sum(answer.magnitude for answer in self._answers)
        return advice.Symptoms(
            relative_error=errors.relative,
            # Terms of random sign leave a sum that is the root of their number times smaller than they are.
            cancels=values.reduces and magnitude > 10 * math.sqrt(values.ranks) * exact,
            shrinks=rounded < exact * (1 - errors.relative / 2),
            flushes=errors.flushed * 2 > count,
            depth=max(values.depth(run.value) for run in next(iter(values.outputs[0].held))[:16]),
        )


@quietly
def expect(
    values: Values,
    inputs: Sequence[np.ndarray],
    precision: Precision,
    seed: int,
    call: int,
    residuals: Residuals | None = None,
    statistics: np.ndarray | None = None,
    *,
    with_bounds: bool = True,
) -> Expected:
    """Replay a call on the ranks' whole `data` buffers, flat and typed, and keep none of them.

    `residuals` are those of the previous call's `Expected`. `statistics` is the total that the ranks agree
    on for `scale` and `center`; by default it is summed here, in the order of recursive doubling. An
    estimate of the errors can do without bounds; a verdict on real outputs cannot.
    """
    replay = Replay(values, inputs, precision, seed, call, residuals or {}, statistics, with_bounds)
    answers, bounds = [], [0.0]
    for output in values.outputs:
        right = reference(inputs, output.wanted, precision, replay.offset, reduces=values.reduces)
        replayed, saturated, flushed = replay.output(output, right)
        overflows = right.beyond | saturated
        if not is_float(precision.dtype) and precision.op == "avg":
            room = min(np.iinfo(name).max for name in (precision.accumulate, precision.wire.name))
            overflows = right.magnitude >= room
        counted = np.isfinite(right.exact)
        bounds += [group.bound.max(initial=0.0, where=counted) for group in replayed]
        kept = slice(output.wanted[0][0], output.wanted[-1][1])
        yardstick = Yardstick(precision, right.exact, overflows, flushed, replay.bounded)
        answers.append(_Answer(kept, yardstick, replayed, right.magnitude.sum(dtype=float, where=counted)))
    error_bound = _finite(float(np.max(bounds))) if replay.bounded else None
    widest = max((group.relative_bound for answer in answers for group in answer.replayed), default=0.0)
    caveats = advice.weak_bound(precision, replay.bounded, widest) if with_bounds else []
    caveats += advice.still_biased(precision)
    nothing = np.zeros(inputs[0].size, inputs[0].dtype)
    return Expected(precision, replay.residuals, values, answers, nothing, caveats, error_bound)


def _first_difference(one: np.ndarray, other: np.ndarray) -> int | None:
    """Bit for bit, except that NaN equals NaN: processors differ in which NaN an addition returns."""
    if one.size != other.size:
        return 0
    bits = f"u{one.itemsize}"
    unlike = one.view(bits) != other.view(bits)
    if not unlike.any():
        return None
    unlike &= ~((one != one) & (other != other))
    return int(unlike.argmax()) if unlike.any() else None


def _finite(figure: float) -> float | None:
    return figure if math.isfinite(figure) else None
