"""`[cluster] flops`: one rate, a rate for each node, or a table by format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from emu.common.names import nearest, plain
from emu.common.units import parse_speed
from emu.errors import ScenarioError

# `float32` is the fastest way to multiply such matrices, which may be TF32. `float32_ieee` keeps all bits.
# A format that a table of rates lacks runs as the first of these that it has, at this many times its rate.
_RUNS_AS = {
    "float8": (("bfloat16", 1), ("float16", 1), ("float32", 1)),
    "bfloat16": (("float32", 1), ("float16", 1)),
    "float16": (("bfloat16", 1), ("float32", 1)),
    "float32": (("float32_ieee", 1), ("bfloat16", 0.5), ("float16", 0.5), ("float8", 0.25), ("float64", 1)),
    "float32_ieee": (("float32", 1),),
    "float64": (("float32_ieee", 0.5),),
}


def read_flops(value: Any, validate: Callable[[Any], Any]) -> Any:
    if not isinstance(value, Mapping):
        return validate(value)
    try:
        if not value:
            raise ScenarioError('a table needs a format and its rate, as { bfloat16 = "989 TFLOP/s" }')
        for name in value:
            if plain(name) not in _RUNS_AS:
                raise ScenarioError(f'there is no rate for "{name}". {nearest(name, _RUNS_AS)}')
        return {plain(name): parse_speed(speed) for name, speed in value.items()}
    except ScenarioError as error:
        raise ValueError(str(error)) from None


def rate(rates: Mapping[str, float], format: str) -> float:
    """The peak in a format, from a table that need not have it."""
    if format in rates:
        return rates[format]
    for other, times in _RUNS_AS[format]:
        if other in rates:
            return rates[other] * times
    other, times = _RUNS_AS[format][0]
    return rate(rates, other) * times
