"""The sentences of a verdict: what happened, where, and what is likely to help."""

from __future__ import annotations

from typing import Any

from emu.numerics.formats import FLOATS, is_float
from emu.numerics.precision import Precision

# Wires with float32's range in about as many bytes.
_MORE_RANGE = {"float16": "bfloat16", "float8_e4m3": "mxfp8", "float8_e5m2": "mxfp8"}


def _shown(number: Any) -> str:
    return str(number) if number.dtype.kind in "iu" else repr(float(number))


def _either(cures: list[str]) -> str:
    return ", or ".join(cures)


def unlike_replay(rank: int, element: int, got: Any, replayed: Any, ranks: int) -> str:
    others = f" ({ranks} ranks differ from it)" if ranks > 1 else ""
    return (
        f"rank {rank} has {_shown(got)} at element {element}, where a replay of the schedule gives "
        f"{_shown(replayed)}{others}: data was lost or changed on the way"
    )


def unlike_ranks(rank: int, element: int, got: Any, first: Any, by_design: bool) -> str:
    cause = ": the algorithm combines the inputs in a different order on each" if by_design else ""
    return f"ranks 0 and {rank} disagree at element {element}, {_shown(first)} against {_shown(got)}{cause}"


def outside(rank: int, element: int, got: Any, exact: Any, bound: float) -> str:
    return (
        f"rank {rank} has {_shown(got)} at element {element}, but the answer is {_shown(exact)} "
        f"and rounding explains at most {bound:.3g}"
    )


def overflow(precision: Precision, overflowed: int, count: int, element: int, exact: Any) -> str:
    where = f"overflow in {overflowed} of {count} elements, first at element {element}"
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
    cures += _range_cures(precision, keys, "float64" if tight.largest > 1e38 else "float32")
    return (
        f"{where}: a value on the way does not fit in {tight.name} (largest {tight.largest:.6g}). "
        f"Try {_either(cures)}"
    )


def underflow(precision: Precision, zeroed: int, count: int) -> str:
    cures = ['divide = "after"'] if precision.divides_first else []
    cures += _range_cures(precision, _tightest(precision, "smallest"), "float32")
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


def _range_cures(precision: Precision, keys: list[str], wider: str) -> list[str]:
    cures = ["scale = true"] if precision.op in ("sum", "avg") and not precision.scale else []
    if keys == ["wire"]:
        wider = _MORE_RANGE.get(precision.wire.name, wider)
    return [*cures, " with ".join(f'{key} = "{wider}"' for key in keys)]


def not_finite(elements: int, count: int) -> str:
    return f"the inputs hold NaN or infinity at {elements} of {count} elements, which the error figures omit"


def caveats(precision: Precision, bounded: bool, relative_bound: float) -> list[str]:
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
    if precision.rounding == "stochastic" and precision.accumulate == "float64":
        notes.append("float64 arithmetic rounds to nearest: only casts to narrower formats are stochastic")
    return notes
