"""The formats that tensors, partial sums and messages can have, and their names."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from emu.common.names import nearest, plain
from emu.errors import ScenarioError

if TYPE_CHECKING:
    import numpy as np


@dataclass(frozen=True)
class Format:
    name: str
    description: str
    itemsize: int = 0  # 0 for compressed wires, whose size is not per element


@dataclass(frozen=True)
class FloatFormat(Format):
    mantissa_bits: int = 0  # stored ones, without the leading 1
    min_exponent: int = 0  # of the smallest normal number
    largest: float = 0.0

    @property
    def roundoff(self) -> float:
        """The largest relative error of rounding a normal number to nearest."""
        return 2.0 ** -(self.mantissa_bits + 1)

    @property
    def smallest(self) -> float:
        """The smallest subnormal number."""
        return 2.0 ** (self.min_exponent - self.mantissa_bits)

    def holds(self, other: FloatFormat) -> bool:
        """Whether every finite number of `other` is also one of this format."""
        return (
            self.mantissa_bits >= other.mantissa_bits
            and self.largest >= other.largest
            and self.smallest <= other.smallest
        )


FLOATS = {
    each.name: each
    for each in (
        FloatFormat("float64", "IEEE double precision", 8, 52, -1022, 1.7976931348623157e308),
        FloatFormat("float32", "IEEE single precision", 4, 23, -126, (2 - 2**-23) * 2.0**127),
        FloatFormat("float16", "IEEE half precision: 11 significant bits, up to 65504", 2, 10, -14, 65504.0),
        FloatFormat("bfloat16", "8 significant bits, float32's range", 2, 7, -126, (2 - 2**-7) * 2.0**127),
        FloatFormat("float8_e4m3", "4 significant bits, saturates at 448", 1, 3, -6, 448.0),
        FloatFormat("float8_e5m2", "3 significant bits, saturates at 57344", 1, 2, -14, 57344.0),
    )
}
E2M1 = FloatFormat("float4_e2m1", "in mxfp4 and nvfp4: 0 to 2 in halves, 3, 4 and 6", 0, 1, 0, 6.0)
_INTEGERS = {
    f"{prefix}int{bits}": Format(f"{prefix}int{bits}", f"{kind} {bits}-bit integer; wraps around", bits // 8)
    for prefix, kind in (("", "signed"), ("u", "unsigned"))
    for bits in (8, 16, 32, 64)
}
COMPRESSED = {
    each.name: each
    for each in (
        Format("int8_block", "8-bit integers with a float32 scale for each block (256 values)"),
        Format("mxfp8", "float8_e4m3 with a power-of-two scale for each block (32 values)"),
        Format("int4_block", "4-bit integers with a float32 scale for each block (128 values)"),
        Format("mxfp4", "4-bit floats (e2m1) with a power-of-two scale for each block (32 values)"),
        Format("nvfp4", "4-bit floats (e2m1) with a float8_e4m3 scale for each block (16 values)"),
        Format("topk", "the largest values (ratio 0.01) as float32, with 32-bit indices"),
        Format("sign", "one bit a value, and their mean magnitude as float32"),
    )
}
WITHOUT_NAN = ("mxfp4", "nvfp4")  # one value that is not finite makes its whole block NaN
_BITS_IN_BLOCKS = {"int8_block": 7, "mxfp8": 4, "int4_block": 3, "mxfp4": 2, "nvfp4": 2}
TENSOR_FORMATS: dict[str, Format] = {**FLOATS, **_INTEGERS}
WIRE_FORMATS: dict[str, Format] = {**TENSOR_FORMATS, **COMPRESSED}

_ALIASES = {
    alias: name
    for name, aliases in {
        "float64": "fp64 f64 double",
        "float32": "fp32 f32 float single",
        "float16": "fp16 f16 half",
        "bfloat16": "bf16 bfloat",
        "float8_e4m3": "e4m3 fp8_e4m3 f8_e4m3 f8e4m3 fp8e4m3 float8_e4m3fn",
        "float8_e5m2": "e5m2 fp8_e5m2 f8_e5m2 f8e5m2 fp8e5m2",
        "int32": "int",
        "int4_block": "int4",
        "topk": "top_k",
    }.items()
    for alias in aliases.split()
}


def format_name(text: object, *, wire: bool = False) -> str:
    """The proper name of a format, however it was spelt. Only wires can be compressed."""
    known = WIRE_FORMATS if wire else TENSOR_FORMATS
    if not isinstance(text, str):
        return name_of(_as_dtype(text, known))
    spelt = plain(text)
    name = _ALIASES.get(spelt, spelt)
    if name in known:
        return name
    if name in COMPRESSED:
        raise ScenarioError(f'{name} is a format for messages only: set wire = "{name}"')
    if name in ("float8", "fp8"):
        raise ScenarioError(f"{text!r} could be float8_e4m3 (more digits) or float8_e5m2 (more range)")
    if name in ("float4", "fp4", "e2m1", "float4_e2m1"):
        raise ScenarioError(f"{text!r} needs scales, so it is a wire only: choose nvfp4 or mxfp4")
    raise ScenarioError(f"unknown format {text!r}. {nearest(name, known)}")


def _as_dtype(given: object, known: dict[str, Format]) -> np.dtype:
    import numpy as np

    if not isinstance(given, np.dtype | type):
        raise ScenarioError(f"a format is one of the names {', '.join(known)}; got {given!r}")
    return np.dtype(given)


def itemsize(name: str) -> int:
    return TENSOR_FORMATS[name].itemsize


def significant_bits(name: str) -> int:
    """Of a floating-point format, or of the largest value in a block of a wire that rounds."""
    return _BITS_IN_BLOCKS.get(name) or FLOATS[name].mantissa_bits + 1


def is_float(name: str) -> bool:
    return name in FLOATS


@cache
def numpy_dtype(name: str) -> np.dtype:
    import numpy as np

    if name in ("bfloat16", "float8_e4m3", "float8_e5m2"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, "float8_e4m3fn" if name == "float8_e4m3" else name))
    return np.dtype(name)


def name_of(dtype: np.dtype) -> str:
    """The format of arrays of this type."""
    if dtype.name == "float8_e4m3":
        raise ScenarioError(
            "ml_dtypes.float8_e4m3 (largest value 240) is not the type that GPUs use: "
            "convert the tensors to ml_dtypes.float8_e4m3fn"
        )
    name = "float8_e4m3" if dtype.name == "float8_e4m3fn" else dtype.name
    if name not in TENSOR_FORMATS:
        raise ScenarioError(f"tensors of type {dtype} cannot be reduced; use {', '.join(TENSOR_FORMATS)}")
    if not dtype.isnative:
        raise ScenarioError(f"the tensors' bytes are in a foreign order: convert with .astype({name!r})")
    return name
