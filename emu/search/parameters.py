"""Checks the values that users give to the built-in algorithms' parameters."""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Integral
from typing import Any

from emu.common.names import plain
from emu.common.units import parse_size
from emu.errors import ScenarioError
from emu.search.context import Context

_MOST = 2**40

# What a module's `ranges(context)` returns: each parameter's values that are worth trying, the default first.
Ranges = dict[str, Sequence[Any]]


def whole(name: str, value: Any, least: int = 1, most: int = _MOST, why: str = "") -> int:
    """A whole number in a range. `why` says where the upper end comes from."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ScenarioError(f"{name} must be a whole number of {least} or more, not {value!r}")
    if int(value) > most:
        raise ScenarioError(f"{name} must be at most {most:,}{why and ', '}{why}, not {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ScenarioError(f"{name} must be true or false, not {value!r}")
    return value


def one_of(name: str, value: Any, *words: str) -> str:
    if not isinstance(value, str) or plain(value) not in words:
        listed = " or ".join(f'"{word}"' for word in words)
        raise ScenarioError(f"{name} must be {listed}, not {value!r}")
    return plain(value)


def elements(name: str, size: Any, context: Context) -> int:
    """The whole elements of the tensor that fit a size such as "64 KiB"."""
    try:
        count = parse_size(size) // context.item_bytes
    except ScenarioError as error:
        raise ScenarioError(f"{name}: {error}") from None
    if not count:
        raise ScenarioError(
            f"{name} must hold one element of {context.item_bytes} bytes, and {size} does not"
        )
    return count


def leader_count(value: Any, context: Context) -> int:
    """Every node needs the same number of leaders."""
    return whole("leaders", value, 1, min(context.layout.sizes), "the ranks of the smallest node")


def radix_ranges(context: Context) -> Ranges:
    return {"radix": [radix for radix in (2, 3, 4, 8, 16) if radix <= max(context.layout.ranks, 2)]}


def halvings(most: int) -> list[int]:
    """A handful of values from `most` down to 1."""
    step = max(1, most.bit_length() // 3)
    return list(dict.fromkeys([*(most >> shift for shift in range(0, most.bit_length(), step)), 1]))
