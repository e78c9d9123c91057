"""Judge the ranks' outputs: equal to the replay, equal to each other, and within the bound.

The bound alone could hardly fail (a whole dropped rank fits inside that of a long bfloat16 ring), and the
replay alone shares its arithmetic with the ranks. Each check covers the other's blind spot.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from emu.numerics import advice
from emu.numerics.formats import FLOATS, is_float
from emu.numerics.kernels import quietly
from emu.numerics.precision import Precision
from emu.numerics.reference import PIECE, reference
from emu.numerics.replay import Replay, Replayed, Residuals
from emu.numerics.values import Values


@dataclass
class Verdict:
    """Figures are those of the worst rank. Each is finite, or None where it has no finite value."""

    correct: bool
    ranks_identical: bool
    matches_replay: bool
    max_abs_error: float | None
    relative_error: float | None  # in the L2 norm
    error_bound: float | None  # the largest of the elements' bounds
    bias: float | None  # the mean error, with its sign
    overflowed: int  # elements at which some value left its format's range
    flushed: int  # elements at which some value that was not zero was rounded to zero
    warnings: list[str]


@dataclass
class _Errors:
    """One output against the reference."""

    largest: float = 0.0
    norm: float = 0.0
    exact_norm: float = 0.0
    total: float = 0.0
    measured: int = 0
    overflowed: int = 0
    first_overflowed: int | None = None
    first_outside: int | None = None
    flushed: int = 0
    zeroed: int = 0  # flushed, and the output is zero though the answer is not
    not_finite: int = 0  # because an input is not


@dataclass
class Expected:
    """What one call must produce. Build it with `expect`."""

    precision: Precision
    residuals: Residuals  # error feedback's state for the next call
    _replayed: list[Replayed]
    _exact: np.ndarray
    _overflows: np.ndarray  # marks of the replay and the reference
    _flushes: np.ndarray
    _bounded: bool
    _error_bound: float | None
    _known: dict[int, _Errors] = field(default_factory=dict)

    @property
    def outputs(self) -> list[np.ndarray]:
        """The replay's output for each rank."""
        by_rank = {rank: group.output for group in self._replayed for rank in group.ranks}
        return [by_rank[rank] for rank in range(len(by_rank))]

    @quietly
    def judge(self, outputs: list[np.ndarray]) -> Verdict:
        outputs = [np.ascontiguousarray(each).reshape(-1).view(self._dtype) for each in outputs]
        measured: dict[int, _Errors] = {}  # by rank, for the ranks whose output is unlike an earlier one's
        strays: list[tuple[int, int]] = []
        for group in self._replayed:
            last_stray = None
            for rank in group.ranks:
                element = _first_difference(outputs[rank], group.output)
                if element is None:
                    if group.ranks[0] not in self._known:
                        self._known[group.ranks[0]] = self._measure(group.output, group.bound)
                    measured.setdefault(rank, self._known[group.ranks[0]])
                    continue
                strays.append((rank, element))
                if last_stray is None or _first_difference(outputs[rank], last_stray) is not None:
                    measured[rank], last_stray = self._measure(outputs[rank], group.bound), outputs[rank]

        problems = self._disagreements(outputs, strays)
        identical = not problems
        if strays:
            rank, element = min(strays)
            replayed = self.outputs[rank][element]
            problems.insert(
                0, advice.unlike_replay(rank, element, outputs[rank][element], replayed, len(strays))
            )
        return self._verdict(measured, problems, identical, not strays, outputs)

    @property
    def _dtype(self) -> np.dtype:
        return self._replayed[0].output.dtype

    def _disagreements(self, outputs: list[np.ndarray], strays: list[tuple[int, int]]) -> list[str]:
        suspects = range(1, len(outputs)) if strays else [group.ranks[0] for group in self._replayed[1:]]
        for rank in suspects:
            element = _first_difference(outputs[rank], outputs[0])
            if element is not None:
                return [
                    advice.unlike_ranks(
                        rank, element, outputs[rank][element], outputs[0][element], not strays
                    )
                ]
        return []

    def _verdict(
        self,
        measured: dict[int, _Errors],
        problems: list[str],
        identical: bool,
        matches: bool,
        outputs: list[np.ndarray],
    ) -> Verdict:
        precision, count = self.precision, self._exact.size
        altered = bool(problems)  # data that changed on its way says nothing about the format's range
        worst = max(measured.values(), key=lambda each: each.norm)
        overflow = max(measured.values(), key=lambda each: each.overflowed)
        notes = advice.caveats(precision, self._bounded, max(each.relative_bound for each in self._replayed))
        for rank, errors in measured.items():
            if (element := errors.first_outside) is not None:
                bound = next(group.bound[element] for group in self._replayed if rank in group.ranks)
                problems.append(
                    advice.outside(rank, element, outputs[rank][element], self._exact[element], bound)
                )
                break
        if (element := overflow.first_overflowed) is not None and not altered:
            message = advice.overflow(precision, overflow.overflowed, count, element, self._exact[element])
            # Wrapping around is what integer sums and products are defined to do.
            (problems if is_float(precision.dtype) or precision.op == "avg" else notes).append(message)
        if worst.zeroed * 100 > count and not precision.blockwise:
            notes.append(advice.underflow(precision, worst.zeroed, count))
        if worst.not_finite:
            notes.append(advice.not_finite(worst.not_finite, count))
        relative = worst.norm / worst.exact_norm if worst.exact_norm else None if worst.norm else 0.0
        return Verdict(
            correct=not problems,
            ranks_identical=identical,
            matches_replay=matches,
            max_abs_error=_finite(max(each.largest for each in measured.values())),
            relative_error=_finite(relative),
            error_bound=self._error_bound,
            bias=_finite(worst.total / max(worst.measured, 1)),
            overflowed=overflow.overflowed,
            flushed=max(each.flushed for each in measured.values()),
            warnings=problems + notes,
        )

    def _measure(self, output: np.ndarray, bound: np.ndarray) -> _Errors:
        errors = _Errors()
        compare = self._compare_floats if is_float(self.precision.dtype) else self._compare_integers
        for start in range(0, output.size, PIECE):
            piece = slice(start, start + PIECE)
            error, exact, overflowed, outside = compare(output[piece], bound[piece], piece, errors)
            if overflowed.any():
                errors.overflowed += int(np.count_nonzero(overflowed))
                if errors.first_overflowed is None:
                    errors.first_overflowed = start + int(overflowed.argmax())
            if errors.first_outside is None and outside.any():
                errors.first_outside = start + int(outside.argmax())
            largest, norm = _sizes(error)
            errors.largest, errors.norm = max(errors.largest, largest), math.hypot(errors.norm, norm)
            errors.exact_norm = math.hypot(errors.exact_norm, _sizes(exact)[1])
            errors.total += float(error.sum())
            errors.measured += error.size
        return errors

    def _compare_floats(
        self, output: np.ndarray, bound: np.ndarray, piece: slice, errors: _Errors
    ) -> tuple[np.ndarray, ...]:
        """The errors and the exact values that count, and masks of overflows and of other misses."""
        precision = self.precision
        output, exact, overflowed = output.astype(np.float64), self._exact[piece], self._overflows[piece]
        error = output - exact
        outside = np.abs(error) > bound if self._bounded else np.zeros(error.size, bool)
        if precision.op in ("min", "max"):  # saturating a value that loses does no harm
            overflowed = overflowed & outside
        zeroed = (output == 0) & (exact != 0)
        flushed = self._flushes[piece] | (zeroed & (np.abs(exact) < FLOATS[precision.dtype].smallest))
        errors.flushed += int(np.count_nonzero(flushed))
        errors.zeroed += int(np.count_nonzero(flushed & zeroed))
        if not np.isfinite(error).all():
            given = ~np.isfinite(exact) & ~overflowed  # an input is NaN or infinite, so the output must be
            carried = (output == exact) | (np.isnan(output) & (np.isnan(exact) | _lacks_infinity(precision)))
            outside = np.where(given, ~carried, outside)
            overflowed = overflowed | (~given & ~np.isfinite(output))
            errors.not_finite += int(np.count_nonzero(given))
            error, exact = error[~given], exact[~given]
        return error, exact, overflowed, outside & ~overflowed

    def _compare_integers(
        self, output: np.ndarray, bound: np.ndarray, piece: slice, errors: _Errors
    ) -> tuple[np.ndarray, ...]:
        exact = self._exact[piece]
        wrong = output != exact
        error = np.zeros(exact.size)
        error[wrong] = output[wrong].astype(object) - exact[wrong].astype(object)
        if self.precision.op != "avg":
            return error, exact.astype(np.float64), self._overflows[piece], wrong
        overflowed = wrong & self._overflows[piece]
        return error, exact.astype(np.float64), overflowed, wrong & ~overflowed


@quietly
def expect(
    values: Values,
    inputs: list[np.ndarray],
    precision: Precision,
    seed: int,
    call: int,
    residuals: Residuals | None = None,
    statistics: np.ndarray | None = None,
) -> Expected:
    """Replay a call on flat, typed inputs, and keep none of them.

    `residuals` are those of the previous call's `Expected`. `statistics` is the total that the ranks agree
    on for `scale` and `center`; by default it is summed here, in the order of recursive doubling.
    """
    replay = Replay(values, inputs, precision, seed, call, residuals or {}, statistics)
    answer = reference(inputs, precision, replay.offset)
    replayed = replay.outputs(answer)
    overflows = answer.beyond | replay.saturated
    if not is_float(precision.dtype) and precision.op == "avg":
        room = min(np.iinfo(name).max for name in (precision.accumulate, precision.wire.name))
        overflows = answer.magnitude >= room
    counted = np.isfinite(answer.exact)
    largest = float(np.max([group.bound.max(initial=0.0, where=counted) for group in replayed]))
    error_bound = _finite(largest) if replay.bounded else None
    return Expected(
        precision,
        replay.residuals,
        replayed,
        answer.exact,
        overflows,
        replay.flushed,
        replay.bounded,
        error_bound,
    )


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


def _sizes(numbers: np.ndarray) -> tuple[float, float]:
    """The largest magnitude and the L2 norm, whatever the range. NaN counts as infinite."""
    largest = float(np.abs(numbers).max(initial=0.0))
    if not 0 < largest < math.inf:
        return (0.0, 0.0) if largest == 0 else (math.inf, math.inf)
    return largest, largest * math.sqrt(np.square(numbers / largest).sum())


def _lacks_infinity(precision: Precision) -> bool:
    return precision.blockwise or "float8_e4m3" in (
        precision.dtype,
        precision.accumulate,
        precision.wire.name,
    )


def _finite(figure: float | None) -> float | None:
    return figure if figure is not None and math.isfinite(figure) else None
