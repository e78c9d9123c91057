"""The numerical settings of one call, checked once and then shared by every part."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.numerics.formats import COMPRESSED, format_name, is_float, itemsize

BITWISE_OPS = ("band", "bor", "bxor")
OPS = ("sum", "avg", "prod", "min", "max", *BITWISE_OPS)
ROUNDINGS = ("nearest", "stochastic")
DIVIDES = ("after", "before")
SCALE_RULES = ("up", "ocp")

_MAX_BLOCK = 2**30
# The options that each wire takes, with their defaults. `sign` has one scale a piece unless told otherwise.
_WIRE_OPTIONS: dict[str, dict[str, Any]] = {
    "int8_block": {"block": 256},
    "mxfp8": {"block": 32, "scale_rule": "up"},
    "int4_block": {"block": 128},
    "mxfp4": {"block": 32, "scale_rule": "up"},
    "nvfp4": {"block": 16},
    "topk": {"ratio": 0.01},
    "sign": {"block": None},
}


class _BlockSizes(NamedTuple):
    value_bits: int
    block_bytes: int  # of each block's scale
    piece_bytes: int = 0  # of a scale that all blocks share


_BLOCK_SIZES = {
    "int8_block": _BlockSizes(8, 4),
    "mxfp8": _BlockSizes(8, 1),
    "int4_block": _BlockSizes(4, 4),
    "mxfp4": _BlockSizes(4, 1),
    "nvfp4": _BlockSizes(4, 1, 4),
    "sign": _BlockSizes(1, 4),
}


@dataclass(frozen=True)
class Wire:
    """The format of messages between nodes, or across a level inside them."""

    name: str
    block: int | None = None
    ratio: float | None = None
    error_feedback: bool = False
    scale_rule: str | None = None

    @classmethod
    def of(cls, given: Any, default: str) -> Wire:
        """From a name, or a table of a name and options. Without a name, the format is `default`."""
        if isinstance(given, Wire):
            given = asdict(given)
        if not isinstance(given, Mapping):
            given = {"name": given}
        table = {plain(str(key)): value for key, value in given.items() if value is not None}
        name = format_name(table.pop("name", default), wire=True)
        options = {**_WIRE_OPTIONS.get(name, {}), "error_feedback": False}
        for key in table:
            if key not in options:
                raise ScenarioError(f"wire {name} has no option {key!r}; it takes {' and '.join(options)}")
        options.update(table)
        block, ratio = options.get("block"), options.get("ratio")
        if block is not None and not (type(block) is int and 1 <= block <= _MAX_BLOCK):
            raise ScenarioError(f"wire {name}: block is a number of values from 1 to 2^30; got {block!r}")
        if ratio is not None and not (type(ratio) is not bool and _is_share(ratio)):
            raise ScenarioError(
                f"wire {name}: ratio is the share of values that is sent, above 0 and at most 1 "
                f"(0.01 is one in a hundred); got {ratio!r}"
            )
        feedback = _flag("error_feedback", options["error_feedback"])
        rule = _choice("scale_rule", options["scale_rule"], SCALE_RULES) if "scale_rule" in options else None
        return cls(name, block, None if ratio is None else float(ratio), feedback, rule)

    def as_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def blocks(self, count: Any) -> Any:
        """How many scales travel with `count` values."""
        return (count > 0) * 1 if self.block is None else -(-count // self.block)

    def kept(self, count: Any) -> Any:
        """How many of `count` values `topk` sends."""
        assert self.ratio is not None
        share = count * (self.ratio * (1 - 1e-12))  # 0.07 * 100 is a hair above 7
        return (-(-share // 1)).astype("int64") if hasattr(share, "astype") else math.ceil(share)

    def bytes(self, count: Any) -> Any:
        if sizes := _BLOCK_SIZES.get(self.name):
            values = -(-count * sizes.value_bits // 8)
            return values + sizes.block_bytes * self.blocks(count) + sizes.piece_bytes * (count > 0)
        if self.name == "topk":
            return 8 * self.kept(count)
        return count * itemsize(self.name)


@dataclass(frozen=True)
class Precision:
    """Build one with `Precision.of`, which fills in defaults and refuses what has no meaning."""

    dtype: str = "float32"
    op: str = "sum"
    wire: Wire = Wire("float32")
    accumulate: str = "float32"
    rounding: str = "nearest"
    compensated: bool = False
    divide: str = "after"
    scale: bool = False
    center: bool = False
    wire_across: str = "node"  # or the level of a node from which the wire's format applies

    @classmethod
    def of(
        cls,
        dtype: str = "float32",
        op: str = "sum",
        wire: str | Mapping[str, Any] | Wire | None = None,
        accumulate: str | None = None,
        rounding: str = "nearest",
        compensated: bool = False,
        divide: str = "after",
        scale: bool = False,
        center: bool = False,
        wire_across: str = "node",
    ) -> Precision:
        dtype = format_name(dtype)
        precision = cls(
            dtype,
            _choice("op", op, OPS),
            Wire.of(wire, dtype),
            dtype if accumulate is None else format_name(accumulate),
            _choice("rounding", rounding, ROUNDINGS),
            _flag("compensated", compensated),
            _choice("divide", divide, DIVIDES),
            _flag("scale", scale),
            _flag("center", center),
            plain(wire_across),
        )
        if is_float(dtype):
            _check_floats(precision)
        else:
            _check_integers(precision)
        return precision

    def as_dict(self) -> dict[str, Any]:
        """Plain keywords from which `of` builds an equal object."""
        return {**asdict(self), "wire": self.wire.as_dict()}

    @property
    def item_bytes(self) -> int:
        return itemsize(self.dtype)

    @cached_property
    def work_bytes(self) -> int:
        """One element of a working buffer: a partial sum and, if compensated, its correction."""
        return itemsize(self.accumulate) * (2 if self.compensated else 1)

    @cached_property
    def recodes(self) -> bool:
        """Whether a message is anything but the bytes of a working buffer."""
        return self.wire.name != self.accumulate or self.compensated or self.wire.error_feedback

    @property
    def converts(self) -> bool:
        """Whether loading or storing a tensor is more than a copy."""
        return (
            self.accumulate != self.dtype or self.compensated or self.needs_statistics or self.divides_first
        )

    @property
    def divides_first(self) -> bool:
        return self.op == "avg" and self.divide == "before"

    @cached_property
    def needs_statistics(self) -> bool:
        return self.scale or self.center

    @property
    def blockwise(self) -> bool:
        """Whether a value's encoding depends on its neighbours."""
        return self.wire.name in COMPRESSED

    @property
    def wire_item_bytes(self) -> float:
        """One element on the wire, in a long piece."""
        return float(self.wire_bytes(_MAX_BLOCK)) / _MAX_BLOCK

    def wire_bytes(self, count: Any) -> Any:
        """The payload of `count` elements encoded as one piece; `count` may be an array."""
        return self.wire.bytes(count)


def _additive_options(precision: Precision) -> list[str]:
    """The settings in use that rely on the result being a floating-point sum."""
    used = {
        "compensated": precision.compensated,
        "scale": precision.scale,
        "center": precision.center,
        "error_feedback": precision.wire.error_feedback,
    }
    return [key for key, on in used.items() if on]


def _check_floats(precision: Precision) -> None:
    wire, op = precision.wire.name, precision.op
    if op in BITWISE_OPS:
        raise ScenarioError(f"op {op} works on the bits of integers, not on {precision.dtype}: set dtype")
    if not is_float(wire) and not precision.blockwise:
        raise ScenarioError(
            f"wire {wire} has no scale, so it cannot carry {precision.dtype} values: use int8_block"
        )
    if not is_float(precision.accumulate):
        raise ScenarioError(
            f"{precision.dtype} values cannot be accumulated in {precision.accumulate}: "
            "use a floating-point format"
        )
    if op in ("sum", "avg"):
        return
    if wire in ("topk", "sign"):
        raise ScenarioError(
            f"wire {wire} approximates the terms of a sum, and has no meaning for op {op}: "
            "use sum or avg, or another wire"
        )
    for key in _additive_options(precision):
        raise ScenarioError(f"{key} applies to sum and avg, not to op {op}: leave it out")


def _check_integers(precision: Precision) -> None:
    dtype = precision.dtype
    for key, name in (("wire", precision.wire.name), ("accumulate", precision.accumulate)):
        if not _holds_integers(name, dtype):
            raise ScenarioError(
                f"{key} {name} is lossy for {dtype} tensors, and integers are reduced exactly: "
                f"leave {key} out, or use an integer type that holds every {dtype}"
            )
    for key in _additive_options(precision):
        raise ScenarioError(f"{key} applies to floating-point tensors, not to {dtype}: leave it out")
    if precision.divides_first:
        raise ScenarioError(f'divide = "before" would truncate every {dtype} input: use "after"')


def _holds_integers(name: str, dtype: str) -> bool:
    if is_float(name) or name in COMPRESSED:
        return False
    if name[0] == dtype[0]:
        return itemsize(name) >= itemsize(dtype)
    return dtype.startswith("u") and itemsize(name) > itemsize(dtype)


def _is_share(value: object) -> bool:
    return isinstance(value, int | float) and 0 < value <= 1


def _choice(key: str, given: object, choices: tuple[str, ...]) -> str:
    spelt = plain(str(given))
    spelt = {"mean": "avg", "average": "avg", "product": "prod"}.get(spelt, spelt)
    if spelt in choices:
        return spelt
    raise ScenarioError(f"unknown {key} {given!r}. {nearest(spelt, choices)}")


def _flag(key: str, given: object) -> bool:
    if not isinstance(given, bool):
        raise ScenarioError(f"{key} is true or false; got {given!r}")
    return given
