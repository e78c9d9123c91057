"""The collectives' tables, such as `[allreduce]`. Each has the keys that have a meaning for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import create_model

from emu.common.names import nearest, plain, plain_keys
from emu.errors import ScenarioError
from emu.numerics.data import GENERATORS
from emu.numerics.formats import format_name
from emu.numerics.precision import Precision
from emu.scenario.call_spec import BYTES, CallSpec
from emu.scenario.fields import Field, Index, Name, Section, Size, reader
from emu.schedule.collectives import COLLECTIVES, Collective, Goal
from emu.search.registry import Algorithm
from emu.software.libraries import MPIS, NONE
from emu.software.stack import Installed

PRECISION_KEYS = ("wire", "wire_across", "accumulate", "rounding", "compensated", "divide", "scale", "center")
MAX_MATRIX_RANKS = 4096
_VARIANTS = {"in_place": MPIS, "block": ("openmpi",)}  # of calls, and the libraries that have rules for each


def _is_file(data: str) -> bool:
    return "." in data or "/" in data


def _size(value: Any) -> Any:
    if value in (0, "0"):
        raise ScenarioError("must be above zero. For an empty tensor, write count = 0.")
    return value


def _data(value: Any) -> Any:
    text = str(value)
    if _is_file(text):
        return text
    if plain(text) not in GENERATORS:
        raise ScenarioError(f'"{text}" is neither a generator nor a file. {nearest(text, GENERATORS)}')
    return plain(text)


def _counts(value: Any) -> Any:
    try:
        counts = np.array(value)
    except ValueError:
        raise ScenarioError("must have rows of one length") from None
    if (
        counts.dtype.kind not in "iu"
        or counts.ndim not in (1, 2)
        or not 0 <= counts.min() <= counts.max() <= 2**40
    ):
        raise ScenarioError("must be a list of whole numbers from 0 to 2^40, or a list of such lists")
    return counts.tolist()


Format = Annotated[str, reader(format_name)]


class CollectiveSettings(Section):
    """What every collective's table has. A barrier's has no more."""

    collective: ClassVar[Collective]
    lists_sweep = True

    algorithm: Any = None

    @classmethod
    def filled(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        """Written out, the default algorithm would beat the library's choice."""
        return {key: value for key, value in super().filled(raw).items() if key != "algorithm" or key in raw}

    def precision(self, dtype: str | None = None, op: str | None = None) -> Precision:
        return BYTES

    def spec(self, members: Sequence[int], seed: int = 0) -> CallSpec:
        """The call that the table describes, among these ranks."""
        return CallSpec(Goal(self.collective, len(members), 1), BYTES, self.algorithm, members)


class VectorSettings(CollectiveSettings):
    paths = ("data",)

    size: Annotated[Size, reader(_size)] = Field(
        "1 MiB", description="Bytes in the whole vector, as nccl-tests counts them."
    )
    count: Index | None = Field(
        None, le=2**50, description="Elements in the whole vector, instead of `size`."
    )
    dtype: Format = Field("float32", description="The tensors' format.")
    wire: Any = Field(
        None,
        description="Format on the way: a name, or a table with `name`, `block`, `ratio`, `scale_rule` "
        "and `error_feedback`. Default: `dtype`.",
    )
    wire_across: Annotated[str, Name] = Field(
        "node",
        description="`wire` applies to all that crosses this level, such as `gpu`, or a higher one.",
    )
    rounding: Annotated[Literal["nearest", "stochastic"], Name] = Field(
        "nearest", description="How values are narrowed."
    )
    data: Annotated[str, reader(_data)] = Field(
        "normal",
        description="A generator's name, or a .npy, .npz or .safetensors file with each rank's input.",
    )

    @classmethod
    def read(cls, raw: Mapping[str, Any], table: str) -> Self:
        for key in raw if not cls.collective.reduces else ():
            if plain(key) in _Reducing.model_fields.keys() - cls.model_fields.keys():
                raise ScenarioError(
                    f"{table}.{key} is for reductions, and {cls.collective.name} only moves values: leave it "
                    "out. Its formats are set by dtype, wire and rounding."
                )
        return super().read(raw, table)

    @classmethod
    def names_file(cls, key: str, value: str) -> bool:
        return _is_file(value)

    @classmethod
    def filled(cls, raw: Mapping[str, Any]) -> dict[str, Any]:
        filled = super().filled(raw)
        sources = filled["data"] if isinstance(filled["data"], list) else [filled["data"]]
        from_file = ("size", "dtype") if any(_is_file(str(data)) for data in sources) else ()
        unsaid = {*from_file, *(("size",) if raw.keys() & {"count", "counts"} else ())} - raw.keys()
        return {key: value for key, value in filled.items() if key not in unsaid}

    @property
    def source(self) -> str | Path:
        """Of the inputs: a generator's name, or a file."""
        return Path(self.data) if _is_file(self.data) else self.data

    def precision(self, dtype: str | None = None, op: str | None = None) -> Precision:
        keys = {key: value for key, value in self if key in PRECISION_KEYS}
        try:
            return Precision.of(dtype or self.dtype, op or getattr(self, "op", "sum"), **keys)
        except ScenarioError as error:
            raise ScenarioError(f"{self.collective.name}: {error}") from None

    def spec(self, members: Sequence[int], seed: int = 0) -> CallSpec:
        name, given, ranks = self.collective.name, self.model_fields_set, len(members)
        if {"size", "count"} <= given:
            raise ScenarioError(f"{name}.size and {name}.count both give the length: keep one")
        dtype, count = self._in_file(ranks) if _is_file(self.data) else (None, None)
        precision = self.precision(None if "dtype" in given else dtype)
        if count is None:
            count = self._elements(precision)
        elif given & {"size", "count"} and self._elements(precision) != count:
            raise ScenarioError(
                f"{name}.data: the tensors of {self.data} have {count:,} elements, not "
                f"{self._elements(precision):,}. Leave out size and count: the file gives them."
            )
        if (root := getattr(self, "root", 0)) >= ranks:
            raise ScenarioError(f"{name}.root is {root}, but the {ranks} ranks are 0 to {ranks - 1}")
        return CallSpec(self._goal(ranks, count, root, seed), precision, self.algorithm, members)

    def _goal(self, ranks: int, count: int, root: int, seed: int) -> Goal:
        return Goal(self.collective, ranks, count, root)

    def _in_file(self, ranks: int) -> tuple[str, int]:
        from emu.numerics.tensor_files import describe_tensors

        wanted = self.dtype if "dtype" in self.model_fields_set else None
        dtype, count = describe_tensors(Path(self.data), ranks, wanted)
        return dtype, count * (ranks if self.collective.before == "block" else 1)

    def _elements(self, precision: Precision) -> int:
        if self.count is not None:
            return self.count
        count, left = divmod(self.size, precision.item_bytes)
        if left:
            raise ScenarioError(
                f"{self.collective.name}.size: {self.size} bytes is not a whole number of {precision.dtype} "
                f"elements. Write size = {(count + 1) * precision.item_bytes}, or use count."
            )
        return count


class _Reducing(VectorSettings):
    op: Annotated[Literal["sum", "avg", "prod", "min", "max", "band", "bor", "bxor"], Name] = Field(
        "sum", description="The reduction. The last three are bitwise and, or and exclusive or, for integers."
    )
    accumulate: Format | None = Field(None, description="Format of partial sums in a node. Default: `dtype`.")
    compensated: bool = Field(False, description="Carry a Kahan correction with partial sums in a node.")
    divide: Annotated[Literal["after", "before"], Name] = Field(
        "after", description="Whether `avg` divides after the sum or before it."
    )
    scale: bool = Field(
        False, description="Scale by a shared power of two into the narrowest format's range."
    )
    center: bool = Field(False, description="Take a shared offset off the values before they are narrowed.")


class _Rooted(VectorSettings):
    root: Index = Field(0, description="The rank that holds the whole vector.")


class _InBlocks(VectorSettings):
    whole_keys = ("counts",)

    counts: Annotated[list[Any], reader(_counts)] | None = Field(
        None,
        description="Elements in each rank's block, instead of `size`. For an all-to-all, a row for each "
        "sender with a column for each receiver; one row stands for all.",
    )
    skew: float | None = Field(
        None,
        ge=0,
        le=64,
        description="Makes the blocks uneven: the k-th largest has a share of 1/k^skew, and the seed "
        "decides whose it is. In an all-to-all, all ranks favour the same receivers.",
    )

    def _goal(self, ranks: int, count: int, root: int, seed: int) -> Goal:
        name, transposes = self.collective.name, self.collective.transposes
        if self.counts is None and not self.skew:
            return Goal(self.collective, ranks, count, root)
        if _is_file(self.data):
            raise ScenarioError(
                f"{name}: the tensors of a file are of one length. Leave out counts and skew."
            )
        if self.counts is not None and (extra := self.model_fields_set & {"size", "count", "skew"}):
            raise ScenarioError(f"{name}.counts and {name}.{min(extra)} both give the blocks: keep one")
        if transposes and ranks > MAX_MATRIX_RANKS:
            raise ScenarioError(f"{name}: uneven blocks are limited to {MAX_MATRIX_RANKS:,} ranks")
        counts = np.array(self.counts) if self.skew is None else _skewed(count, ranks, self.skew, seed)
        if counts.shape not in ((ranks,), (ranks,) * (1 + transposes)):
            shown, needed = (" × ".join(map(str, s)) for s in (counts.shape, (ranks,) * (1 + transposes)))
            raise ScenarioError(f"{name}.counts has {shown} entries, but {ranks} ranks need {needed}")
        return Goal.uneven(self.collective, counts, root)


def _skewed(count: int, ranks: int, skew: float, seed: int) -> np.ndarray:
    shares = np.cumsum(np.random.default_rng([seed, 3]).permutation(np.arange(1.0, ranks + 1) ** -skew))
    return np.diff(np.rint(shares / shares[-1] * count).astype(np.int64), prepend=0)


@cache
def table_of(name: str) -> type[CollectiveSettings]:
    """The class of one collective's table."""
    collective = COLLECTIVES[name]
    kinds = {_InBlocks: collective.has_blocks, _Rooted: collective.rooted, _Reducing: collective.reduces}
    bases: Any = (
        (CollectiveSettings,) if name == "barrier" else tuple(kind for kind, has in kinds.items() if has)
    )
    description = (
        'A name, `"mine.py:my_ring"`, `"msccl.xml"`, or a table of `name`, `label` and parameters. '
        "Under a library, the default is that library's choice."
    )
    algorithm = Annotated[Any, reader(partial(Algorithm.of, collective=name))]
    table = create_model(
        name,
        __base__=bases,
        __doc__=f"{collective.summary} A list here sweeps over its values.",
        algorithm=(algorithm, Field(collective.default, description=description)),
    )
    table.collective = collective
    return table


class CallTables:
    """The settings of any collective, from its table or from the defaults."""

    def __init__(self, tables: Mapping[str, Any], software: Installed | None = None) -> None:
        self.written = {name: table for name, table in tables.items() if name in COLLECTIVES}
        self._software = software or Installed()
        self._read = {name: self._settings(name) for name in self.written}

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = self._settings(name)
        return self._read[name]

    def names_algorithm(self, name: str) -> bool:
        return plain_keys(self._table(name)).get("algorithm") is not None

    def for_library(self, spec: CallSpec, asked: str | None, variant: str = "") -> CallSpec:
        """A program's call, on a group for which it has `asked` for a library."""
        if asked is None:
            return spec
        library, name = self._software.library_for(asked), spec.collective.name
        if library == NONE or spec.goal.is_message or self.names_algorithm(name):
            return replace(spec, library=library)
        chosen = {"name": library, variant: True} if library in _VARIANTS.get(variant, ()) else library
        return replace(spec, library=library, algorithm=Algorithm.of(chosen, name))

    def _settings(self, name: str) -> Any:
        table = self._table(name)
        if self._software.library != NONE and not self.names_algorithm(name):
            table = plain_keys(table) | {"algorithm": self._software.library}
        return table_of(name).read(table, name)

    def _table(self, name: str) -> Mapping[str, Any]:
        """A reduction with no table of its own keeps to the all-reduce's precision."""
        shared = ("op", *PRECISION_KEYS) if "op" in table_of(name).model_fields else ()
        inherited = {key: value for key, value in self.written.get("allreduce", {}).items() if key in shared}
        return self.written.get(name, inherited)

    def changed(self, name: str, options: Mapping[str, Any]) -> "CallTables":
        """With these keys laid over one table. None puts a key back to its default."""
        options, lengths = plain_keys(options), {"size", "count", "counts"}
        replaced = lengths if lengths & options.keys() else ()
        kept = {key: value for key, value in self._table(name).items() if key not in replaced}
        return CallTables(self.written | {name: kept | options}, self._software)
