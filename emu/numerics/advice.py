"""The sentences of a verdict: what happened, where, and what is likely to help."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from emu.numerics.formats import FLOATS, is_float, significant_bits
from emu.numerics.precision import Precision

# Wires with float32's range in about as many bytes.
_MORE_RANGE = {"float16": "bfloat16", "float8_e4m3": "mxfp8", "float8_e5m2": "mxfp8"}


class Mismatch(NamedTuple):
    rank: int
    element: int
    got: Any
    other: Any  # what it was compared with


class Overflow(NamedTuple):
    rank: int | None  # None if several ranks hold this element
    element: int
    exact: Any


class Symptoms(NamedTuple):
    """What is known of a result that is far from the true one."""

    relative_error: float
    cancels: bool  # the true result is much smaller than its terms
    shrinks: bool  # much of the error is toward zero
    flushes: bool  # at most elements, something was rounded to zero
    depth: int  # operations on the longest path from an input


def _shown(number: Any) -> str:
    return str(number) if number.dtype.kind in "iu" else repr(float(number))


def _either(cures: list[str]) -> str:
    return ", or ".join(cures)


def unlike_replay(stray: Mismatch, ranks: int) -> str:
    others = f" ({ranks} ranks differ from it)" if ranks > 1 else ""
    return (
        f"rank {stray.rank} has {_shown(stray.got)} at element {stray.element}, where a replay of the "
        f"schedule gives {_shown(stray.other)}{others}: data was lost or changed on the way"
    )


def unlike_ranks(mismatch: Mismatch, first: int, by_design: bool) -> str:
    rank, element, got, other = mismatch
    cause = ": the algorithm combines the inputs in a different order on each" if by_design else ""
    values = f"{_shown(other)} against {_shown(got)}"
    return f"ranks {first} and {rank} disagree at element {element}, {values}{cause}"


def outside(mismatch: Mismatch, bound: float) -> str:
    rank, element, got, exact = mismatch
    return (
        f"rank {rank} has {_shown(got)} at element {element}, but the answer is {_shown(exact)} "
        f"and rounding explains at most {bound:.3g}"
    )


def overflow(precision: Precision, overflowed: int, count: int, first: Overflow, reduces: bool) -> str:
    rank, element, exact = first
    where = f"overflow in {overflowed} of {count} elements, first at element {element}"
    where += "" if rank is None else f" of rank {rank}"
    if not is_float(precision.dtype):
        if precision.op == "avg":
            return f"{where}: the sum wrapped around before the division. Use a wider accumulate and wire"
        return (
            f"{where}: the result wrapped around in {precision.dtype}, as in numpy. A wider dtype avoids it"
        )
    tensor = FLOATS[precision.dtype]
    if not abs(exact) <= tensor.largest:
        cures = ["a dtype of wider range", *(['op = "avg"'] if precision.op == "sum" else [])]
        return (
            f"{where}: the result, {float(exact):.6g}, does not fit in {tensor.name} "
            f"(largest {tensor.largest:.6g}). Use {_either(cures)}"
        )
    keys = _tightest(precision, "largest")
    tight = FLOATS[precision.accumulate if "accumulate" in keys else precision.wire.name]
    cures = ['divide = "before"'] if precision.op == "avg" and not precision.divides_first else []
    cures += _range_cures(precision, keys, "float64" if tight.largest > 1e38 else "float32", reduces)
    return (
        f"{where}: a value on the way does not fit in {tight.name} (largest {tight.largest:.6g}). "
        f"Try {_either(cures)}"
    )


def spoilt_blocks(precision: Precision, spoilt: int, count: int) -> str:
    return (
        f"{spoilt} of {count} results are NaN although their inputs are finite: {precision.wire.name} "
        "can only mark a whole block as not finite. int4_block marks single values"
    )


def underflow(precision: Precision, zeroed: int, count: int, reduces: bool) -> str:
    cures = ['divide = "after"'] if precision.divides_first else []
    cures += _range_cures(precision, _tightest(precision, "smallest"), "float32", reduces)
    return f"underflow: {zeroed} of {count} results were flushed to zero. Try {_either(cures)}"


def _tightest(precision: Precision, end: str) -> list[str]:
    """Which of `accumulate` and `wire` reach least far toward one end of the range."""
    formats = {"accumulate": precision.accumulate, "wire": precision.wire.name}
    reach = {
        key: FLOATS[name].largest if end == "largest" else -FLOATS[name].smallest
        for key, name in formats.items()
        if name in FLOATS
    }
    return [key for key in reach if reach[key] == min(reach.values())]


def _range_cures(precision: Precision, keys: list[str], wider: str, reduces: bool) -> list[str]:
    cures = ["scale = true"] if reduces and precision.op in ("sum", "avg") and not precision.scale else []
    if keys == ["wire"]:
        wider = _MORE_RANGE.get(precision.wire.name, wider)
    return [*cures, " with ".join(f'{key} = "{wider}"' for key in keys)]


def not_finite(elements: int, count: int) -> str:
    return f"the inputs hold NaN or infinity at {elements} of {count} elements, which the error figures omit"


def weak_bound(precision: Precision, bounded: bool, relative_bound: float) -> list[str]:
    notes = []
    if not bounded:
        notes.append(
            f"wire {precision.wire.name} has no useful error bound: the error is measured, and `correct` "
            "rests on the proof and the replay"
        )
    elif relative_bound >= 1:
        notes.append(
            "so many roundings in so narrow a format leave no useful error bound (it exceeds the inputs "
            "themselves): the error is measured, and `correct` rests on the proof and the replay"
        )
    return notes


def still_biased(precision: Precision) -> list[str]:
    """Where stochastic rounding was asked for, and does not reach."""
    if precision.rounding != "stochastic":
        return []
    notes = []
    if precision.accumulate == "float64":
        notes.append("float64 arithmetic rounds to nearest: only casts to narrower formats are stochastic")
    if precision.wire.name in ("topk", "sign"):
        notes.append(
            f"wire {precision.wire.name} drops information and does not round, so stochastic rounding does "
            "not remove its bias: error_feedback does, over many calls"
        )
    if precision.wire.scale_rule == "ocp":
        notes.append('scale_rule = "ocp" clips large values, a bias that stochastic rounding does not remove')
    return notes


def far(precision: Precision, symptoms: Symptoms) -> str:
    relative = symptoms.relative_error
    size = f"relative error {relative:.2g}" if math.isfinite(relative) else "which is zero"
    why = _why_far(precision, symptoms)
    return f"the result is right for its formats but far from the true one ({size}): {why}"


def _why_far(precision: Precision, symptoms: Symptoms) -> str:
    wire = precision.wire
    if wire.name in ("topk", "sign"):
        lost = "most values" if wire.name == "topk" else "the values' sizes"
        if wire.error_feedback:
            return f"{wire.name} drops {lost}, and error feedback makes that up only over many calls"
        return f"{wire.name} drops {lost}. With error_feedback = true, later calls send what was dropped"
    if symptoms.cancels:
        return (
            "the inputs nearly cancel, so small errors in them are large beside the sum. Use a wider format"
        )
    if wire.scale_rule == "ocp" and symptoms.shrinks:
        return 'the OCP rule clips the largest values of a block at every hop. Try scale_rule = "up"'
    formats = {precision.dtype, precision.accumulate, wire.name}
    coarsest = min(sorted(formats), key=significant_bits)
    if symptoms.flushes and not precision.blockwise:
        cures = _range_cures(precision, _tightest(precision, "smallest"), "float32", symptoms.depth > 0)
        return f"most values are too small for their format, and become zero. Try {_either(cures)}"
    cause = f"{coarsest} keeps only {significant_bits(coarsest)} significant bits"
    if symptoms.depth <= 1:
        return f"{cause}. Use a wider format"
    cure = "an algorithm with fewer steps (a tree, or direct with a wide accumulate), or a wider format"
    if symptoms.shrinks and precision.rounding == "nearest" and precision.op in ("sum", "avg"):
        return (
            f"{cause}, so a partial sum stops growing once it is much larger than what is added to it. "
            f'Try rounding = "stochastic", {cure}'
        )
    if coarsest not in (precision.dtype, precision.accumulate):
        return f"{cause}, and a sum is rounded each time that it travels. Try fewer steps, or a wider format"
    return f"{cause}, and the errors of up to {symptoms.depth} operations in a row add up. Try {cure}"
