"""The user's own tensors, one for each rank, from .npy, .npz and .safetensors files.

Headers are read and checked first, so a bad or oversized file is refused before its data is touched.
Nothing is ever unpickled.
"""

from __future__ import annotations

import io
import math
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from emu.errors import ScenarioError
from emu.numerics.data import converted
from emu.numerics.formats import FLOATS, TENSOR_FORMATS, format_name, itemsize, name_of, numpy_dtype
from emu.numerics.kernels import STORAGE

SUFFIXES = (".npy", ".npz", ".safetensors")

_SAFETENSORS = {
    **{"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"},
    **{"F8_E4M3": "float8_e4m3", "F8_E5M2": "float8_e5m2"},
    **{name[0].upper() + name.split("int")[1]: name for name in TENSOR_FORMATS if "int" in name},
}
_PICKLED = "it holds pickled Python objects, which are never loaded: save plain arrays with numpy.save"
# What numpy and zipfile raise on damaged files.
_DAMAGE = (
    *(ValueError, EOFError, SyntaxError, RuntimeError, TypeError, OverflowError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@dataclass
class _Stored:
    """An array in a file, not yet read."""

    label: str
    dtype: str
    shape: tuple[int, ...]
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    offset: int
    swapped: bool = False
    fortran: bool = False

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * itemsize(self.dtype)

    def check_within(self, size: int) -> None:
        if self.offset + self.size_bytes > size:
            raise ScenarioError(
                f"it is truncated: {self.label} needs {self.size_bytes} bytes, "
                f"and only {max(size - self.offset, 0)} are there"
            )

    def read(self) -> np.ndarray:
        raw = np.empty(self.size_bytes, np.uint8)
        with self.open() as file:
            file.seek(self.offset)
            for start in range(0, raw.size, 1 << 24):
                piece = raw[start : start + (1 << 24)]
                piece[:] = np.frombuffer(file.read(piece.size), np.uint8, piece.size)
        array = raw.view(STORAGE[self.dtype])
        if self.swapped:
            array.byteswap(inplace=True)
        return array.view(numpy_dtype(self.dtype)).reshape(self.shape, order="F" if self.fortran else "C")


def describe_tensors(path: str | Path, ranks: int, dtype: str | None = None) -> tuple[str, int]:
    """The format and the element count of each rank's tensor, from the headers alone.

    `dtype` matters only for a file that has lost its type, as numpy's of bfloat16 have.
    """
    with _opened(Path(path), ranks, dtype) as (arrays, stacked):
        return arrays[0].dtype, math.prod(arrays[0].shape[stacked:])


def read_tensors(path: str | Path, ranks: int, dtype: str | None = None) -> list[np.ndarray]:
    """The first `ranks` tensors, flat, and converted to `dtype` if that is given."""
    with _opened(Path(path), ranks, dtype) as (arrays, stacked):
        first = arrays[0]
        if stacked and not first.fortran:
            first.shape = (ranks, *first.shape[1:])
        tensors = list(first.read()[:ranks]) if stacked else [each.read() for each in arrays]
        target = format_name(dtype or first.dtype)
        return [converted(np.ravel(each), target, rank) for rank, each in enumerate(tensors)]


@contextmanager
def _opened(path: Path, ranks: int, dtype: str | None) -> Iterator[tuple[list[_Stored], bool]]:
    """The arrays to use, and whether they are a single one whose first axis is the rank."""
    try:
        if path.exists() and not path.is_file():
            raise ScenarioError("it is not a regular file")
        with path.open("rb") as file:
            arrays, stacked = _headers(file, path, ranks, dtype and format_name(dtype))
            yield _chosen(arrays, stacked, ranks), stacked
    except ScenarioError as error:
        raise ScenarioError(f"cannot use the tensors in {path}: {error}") from None
    except OSError as error:
        raise ScenarioError(f"cannot read the tensors in {path}: {error.strerror or error}") from None
    except MemoryError:
        raise ScenarioError(f"the tensors in {path} do not fit in memory") from None
    except _DAMAGE as error:
        raise ScenarioError(
            f"cannot use the tensors in {path}: it is truncated or damaged ({error})"
        ) from None


def _headers(file: IO[bytes], path: Path, ranks: int, dtype: str | None) -> tuple[list[_Stored], bool]:
    start, size = file.read(9), path.stat().st_size
    file.seek(0)
    if start.startswith(np.lib.format.MAGIC_PREFIX):
        return [_npy("the array", lambda: nullcontext(file), size, dtype)], True
    if start[8:] == b"{" and start[4:8] == bytes(4):
        arrays = _safetensors(path)
    elif start.startswith(b"PK"):
        arrays = _npz(zipfile.ZipFile(file), dtype)
    elif start.startswith(b"\x80"):
        raise ScenarioError(_PICKLED)
    else:
        problem = "it is empty" if not size else "it is truncated, or of another kind"
        raise ScenarioError(f"{problem}; the formats are {', '.join(SUFFIXES)}")
    arrays.sort(key=lambda each: _natural(each.label))
    # A lone array cannot be one tensor for each of several ranks in any other way.
    return arrays, len(arrays) == 1 and ranks > 1 and len(arrays[0].shape) > 1


def _natural(name: str) -> list[Any]:
    """A key that puts rank2 before rank10."""
    return [
        int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name.lower()))
    ]


def _chosen(arrays: list[_Stored], stacked: bool, ranks: int) -> list[_Stored]:
    if stacked:
        shape = arrays[0].shape
        if len(shape) < 2 and shape != (ranks,):
            raise ScenarioError(
                f"its shape is {shape}, which is one tensor: stack one for each of the {ranks} ranks "
                "along a first axis, with numpy.stack"
            )
        if shape[0] < ranks:
            raise ScenarioError(
                f"it has too few tensors for {ranks} ranks: the first axis of {shape} is the rank"
            )
        return arrays
    if len(arrays) < ranks:
        raise ScenarioError(f"it has too few tensors: {len(arrays)} for {ranks} ranks, which need one each")
    first = arrays[0]
    for each in arrays:
        if each.shape != first.shape:
            raise ScenarioError(
                f"the shapes are mixed: {first.label} is {first.shape} but {each.label} is {each.shape}; "
                "each array is one rank's tensor"
            )
        if each.dtype != first.dtype:
            raise ScenarioError(
                f"the types are mixed: {first.label} is {first.dtype} but {each.label} is {each.dtype}"
            )
    return arrays[:ranks]


def _npy(label: str, opener: Callable[[], Any], size: int, dtype: str | None) -> _Stored:
    npy = np.lib.format
    with opener() as file:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        )
        try:
            shape, fortran, stored = read_header(file)
        except ValueError as error:
            if "'<f1'" not in str(error):
                raise
            raise ScenarioError(
                "numpy cannot read back the float8_e5m2 that it saves: use .safetensors"
            ) from None
        offset = file.tell()
    if stored.hasobject:
        raise ScenarioError(f"{_PICKLED}, all of one shape")
    if min(shape, default=0) < 0:
        raise ValueError(f"the shape is {shape}")
    if stored.kind == "V" and stored.names is None and stored.itemsize <= 2:
        if dtype not in FLOATS or itemsize(dtype) != stored.itemsize:
            likely = "bfloat16" if stored.itemsize == 2 else "float8_e4m3"
            raise ScenarioError(
                f"numpy saved {stored.itemsize}-byte values without their type: "
                f'set dtype = "{likely}" if that is what they are, or use .safetensors'
            )
        name = dtype
    else:
        name = name_of(stored.newbyteorder("="))
    array = _Stored(label, name, shape, opener, offset, not stored.isnative, fortran)
    array.check_within(size)
    return array


def _npz(archive: zipfile.ZipFile, dtype: str | None) -> list[_Stored]:
    members = [each for each in archive.infolist() if not each.is_dir() and "__MACOSX" not in each.filename]
    for each in members:
        if each.filename.endswith(".pkl"):
            raise ScenarioError("it is a pickle from torch.save, which is never loaded: use .safetensors")
    for each in members:
        if not each.filename.lower().endswith(".npy"):
            raise ScenarioError(f"its member {each.filename!r} is not an array: write it with numpy.savez")
    return [
        _npy(repr(each.filename[:-4]), partial(archive.open, each), each.file_size, dtype) for each in members
    ]


def _safetensors(path: Path) -> list[_Stored]:
    import safetensors

    # The library cannot give numpy a float8 tensor, but it can give any tensor's bytes.
    contents = cache(lambda: dict(safetensors.deserialize(path.read_bytes())))

    def bytes_of(key: str) -> IO[bytes]:
        return io.BytesIO(contents()[key]["data"])

    try:
        with safetensors.safe_open(path, "numpy") as file:
            views = {key: file.get_slice(key) for key in file.offset_keys()}
            kinds = {key: (view.get_dtype(), tuple(view.get_shape())) for key, view in views.items()}
    except safetensors.SafetensorError as error:
        raise ValueError(error) from None
    for key, (code, _) in kinds.items():
        if code not in _SAFETENSORS:
            raise ScenarioError(f"{key!r} has type {code}; the types are {', '.join(_SAFETENSORS)}")
    return [
        _Stored(repr(key), _SAFETENSORS[code], shape, partial(bytes_of, key), offset=0)
        for key, (code, shape) in kinds.items()
    ]
