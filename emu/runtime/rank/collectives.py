"""The collectives of `comm`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from operator import index
from typing import Any

import msgpack
import numpy as np

from emu.common.names import plain
from emu.common.shipping import pack
from emu.ledger.records import Form
from emu.numerics.formats import name_of
from emu.runtime.rank.member import Member, movable
from emu.runtime.rank.pending import Pending, Series
from emu.runtime.rank.prepared import Prepared
from emu.schedule.views import View

Counts = Sequence[int] | None
_LOGICAL = {"land": "min", "lor": "max", "lxor": "bxor"}  # on values that are 0 or 1
_ON_BOOLEANS = {"sum": "max", "prod": "min", **{op: op for op in ("min", "max", "band", "bor", "bxor")}}
_NOT_OPTIONS = {"size", "count", "dtype", "data", "skew", "counts", "root", "op"}


class Collectives(Member):
    """`options` are keys of the collective's table. With `counts`, which has the elements of each rank's
    block, tensors are flat vectors, and what is gathered comes as a list of them.

    Error feedback keeps its remainders for each shape, and for each value of the option `key`.
    """

    def allreduce(
        self, tensor: Any, op: str | None = None, *, inplace: bool = False, wait: bool = True, **options: Any
    ) -> Any:
        """The reduction of all ranks' tensors."""
        with self._agent:
            if inplace and not (isinstance(tensor, np.ndarray) and tensor.flags.writeable):
                raise TypeError("allreduce with inplace=True needs a writable numpy array")
            array, op = self._operands("allreduce", tensor, op)
            series = self._series("allreduce", array, options, op=op, shape=array.shape)
            shaped = _shaped(array.dtype, array.shape)
            if not inplace:
                return self._call(series, array, shaped, wait)

            def store(pending: Pending) -> np.ndarray:
                tensor[...] = shaped(pending)
                return tensor

            return self._call(series, array, store, wait)

    def reduce(
        self, tensor: Any, root: int = 0, op: str | None = None, *, wait: bool = True, **options: Any
    ) -> Any:
        """The result on `root`, and None elsewhere."""
        with self._agent:
            array, op = self._operands("reduce", tensor, op)
            series = self._series("reduce", array, options, op=op, root=self._position(root))
            return self._call(
                series, array, _shaped(array.dtype, array.shape) if root == self.rank else nothing, wait
            )

    def reduce_scatter(
        self, tensor: Any, op: str | None = None, *, counts: Counts = None, wait: bool = True, **options: Any
    ) -> Any:
        """This rank's block of the result, cut along the first axis. Only a vector may be cut unevenly."""
        with self._agent:
            array, op = self._operands("reduce_scatter", tensor, op)
            if counts is None and array.ndim == 1 and self._order:
                counts = View(0, 0, array.size).split(self.size).counts.tolist()
            shape = (
                (-1,) if counts is not None or array.ndim == 1 else self._block_shape("reduce_scatter", array)
            )
            series = self._series(
                "reduce_scatter", array, options, op=op, counts=self._counts(counts, whole=array)
            )
            return self._call(series, self._in_order(array, counts), _shaped(array.dtype, shape), wait)

    def broadcast(self, tensor: Any, root: int = 0, *, wait: bool = True, **options: Any) -> Any:
        """`root`'s tensor. The others pass one of the same shape and type."""
        with self._agent:
            array = np.asarray(tensor)
            series = self._series("broadcast", array, options, root=self._position(root))
            return self._call(
                series, array if root == self.rank else None, _shaped(array.dtype, array.shape), wait
            )

    def all_gather(self, tensor: Any, *, counts: Counts = None, wait: bool = True, **options: Any) -> Any:
        """Every rank's tensor, stacked along a new first axis."""
        with self._agent:
            array = np.asarray(tensor)
            series = self._series("all_gather", array, options, counts=self._counts(counts, own=array))
            return self._call(
                series, array, self._gathered(array.dtype, series.form, (self.size, *array.shape)), wait
            )

    def gather(
        self, tensor: Any, root: int = 0, *, counts: Counts = None, wait: bool = True, **options: Any
    ) -> Any:
        """As `all_gather` on `root`, and None elsewhere. With `counts=()`, the others leave them to it."""
        with self._agent:
            array, mine = np.asarray(tensor), root == self.rank
            known = self._counts(counts, own=array, optional=not mine)
            series = self._series("gather", array, options, root=self._position(root), counts=known)
            finish = self._gathered(array.dtype, series.form, (self.size, *array.shape)) if mine else nothing
            return self._call(series, array, finish, wait)

    def scatter(
        self, tensor: Any, root: int = 0, *, counts: Counts = None, wait: bool = True, **options: Any
    ) -> Any:
        """This rank's block of `root`'s tensor, cut along the first axis. The others pass one like it; or,
        with `counts=()`, one like their own block.
        """
        with self._agent:
            array, mine = np.asarray(tensor), root == self.rank
            shape = self._block_shape("scatter", array) if counts is None else (-1,)
            known = self._counts(counts, whole=array if mine else None, optional=not mine)
            series = self._series("scatter", array, options, root=self._position(root), counts=known)
            given = self._in_order(array, counts) if mine else None
            return self._call(series, given, _shaped(array.dtype, shape), wait)

    def all_to_all(self, tensor: Any, *, counts: Counts = None, wait: bool = True, **options: Any) -> Any:
        """Block j of the first axis goes to rank j, and block j of the result came from it."""
        with self._agent:
            array = np.asarray(tensor)
            if counts is None:
                self._block_shape("all_to_all", array)
            series = self._series("all_to_all", array, options, counts=self._counts(counts, whole=array))
            finish = self._gathered(array.dtype, series.form, array.shape)
            return self._call(series, self._in_order(array, counts), finish, wait)

    def barrier(self, *, wait: bool = True, **options: Any) -> Any:
        """Returns once all ranks have entered."""
        with self._agent:
            return self._call(self._series("barrier", np.empty(0, np.uint8), options), None, nothing, wait)

    def prepare_collective(
        self, name: str, dtype: Any, count: int, op: str | None = None, root: int | None = None
    ) -> Prepared:
        """An allreduce, a reduce, a broadcast or a barrier. With a logical `op`, values must be 0 or 1."""
        if name not in ("allreduce", "reduce", "broadcast", "barrier"):
            raise ValueError(f"{name} cannot be prepared")
        with self._agent:
            like = np.empty(0, np.uint8) if name == "barrier" else np.broadcast_to(np.zeros((), dtype), count)
            more: dict[str, Any] = {"shape": like.shape} if name == "allreduce" else {}
            if name in ("allreduce", "reduce"):
                more["op"] = self._operands(name, like[:0], op)[1]
            if name in ("reduce", "broadcast"):
                more["root"] = self._position(root or 0)
            return Prepared(self._agent, self._form(name, like, {}, **more), self._terms)

    def _operands(self, name: str, tensor: Any, op: str | None) -> tuple[np.ndarray, str]:
        array = np.asarray(tensor)
        op = _operation(array.dtype, op or self._agent.order.ops[name])
        return ((array != 0).astype(array.dtype), _LOGICAL[op]) if op in _LOGICAL else (array, op)

    def _series(self, name: str, array: np.ndarray, options: dict[str, Any], **more: Any) -> Series:
        arguments = (name, array.dtype, array.size, *more.values())
        if options:
            if not all(isinstance(value, str) for value in options.values()):  # a table may change in place
                return self._agent.series(self._form(name, array, options, **more))
            arguments += tuple(options.items())
        if (series := self._known.get(arguments)) is None:
            series = self._known[arguments] = self._agent.series(self._form(name, array, options, **more))
        return series

    def _form(self, name: str, array: np.ndarray, options: dict[str, Any], **more: Any) -> Form:
        counts, more["key"] = more.get("counts"), options.pop("key", "")
        more["variant"] = options.pop("variant", "")
        elements = sum(counts) if counts else array.size
        if counts is not None and name not in ("all_gather", "reduce_scatter"):  # ranks may differ in them
            more["repeatable"] = False
        if options:
            for key in (key for key in options if plain(key) in _NOT_OPTIONS):
                raise TypeError(f"{name} takes no option {key}: its arguments and its tensor say that")
            shown = (f"{plain(key)}={getattr(value, '__name__', value)}" for key, value in options.items())
            more |= {"options": ", ".join(sorted(shown)), "packed_options": pack(options)}
            try:
                msgpack.packb(options)
            except TypeError:  # such as a function, whose name does not say all about it
                more["repeatable"] = False
        return Form(name, self._group, movable(array.dtype, name), array.itemsize, elements, **more)

    def _position(self, rank: int) -> int:
        return self._order.index(self._peer(rank)) if self._order else self._peer(rank)

    def _block_shape(self, name: str, array: np.ndarray) -> tuple[int, ...]:
        if not array.ndim or len(array) % self.size:
            raise ValueError(
                f"{name} needs a first axis that {self.size} ranks divide, not shape {array.shape}"
            )
        return (len(array) // self.size, *array.shape[1:])

    def _counts(
        self,
        counts: Counts,
        whole: np.ndarray | None = None,
        own: np.ndarray | None = None,
        optional: bool = False,
    ) -> tuple[int, ...] | None:
        """Check them against the whole vector or this rank's block, and put them in the cluster's order."""
        if counts is None or (optional and not len(counts)):
            return None if counts is None else ()
        counts = [index(count) for count in counts]
        if len(counts) != self.size or min(counts) < 0:
            raise ValueError(f"counts needs {self.size} numbers of zero or more, not {counts}")
        for array, wanted in ((whole, sum(counts)), (own, counts[self.rank])):
            if array is not None and array.size != wanted:
                raise ValueError(
                    f"the counts ask rank {self.rank} for {wanted} elements, and it has {array.size}"
                )
        return tuple(counts[rank] for rank in self._order or range(self.size))

    def _in_order(self, array: np.ndarray, counts: Counts) -> np.ndarray:
        """A vector of blocks, from the group's order into the cluster's."""
        if not self._order:
            return array
        blocks = np.split(array.reshape(-1), self.size if counts is None else np.cumsum(counts)[:-1])
        return np.concatenate([blocks[rank] for rank in self._order])

    def _gathered(self, dtype: np.dtype, form: Form, shape: tuple[int, ...]) -> Callable[[Pending], Any]:
        """Makes a block from each rank into the result."""
        if form.counts is None and not self._order:
            return _shaped(dtype, shape)

        def finish(pending: Pending) -> Any:
            assert pending.part and pending.output is not None
            sizes = pending.part.arrivals or [count * dtype.itemsize for count in form.counts or ()]
            blocks = np.split(pending.output, np.cumsum(sizes)[:-1] if sizes else self.size)
            blocks = [blocks[at].view(dtype) for at in np.argsort(self._order or range(self.size))]
            return blocks if sizes else np.concatenate(blocks).reshape(shape)

        return finish


@cache
def _operation(dtype: np.dtype, op: str) -> str:
    op = plain(op)
    if np.issubdtype(dtype, np.bool_):
        if op not in _ON_BOOLEANS | _LOGICAL:
            raise TypeError(f"op {op} has no meaning for booleans")
        return (_ON_BOOLEANS | _LOGICAL)[op]
    if op in (*_LOGICAL, "band", "bor", "bxor") and dtype.kind not in "iu":
        raise TypeError(f"op {op} is for integers and booleans, not for {dtype}")
    name_of(dtype)  # refuses what cannot be reduced
    return op


def _shaped(dtype: np.dtype, shape: tuple[int, ...]) -> Callable[[Pending], Any]:
    if shape == (-1,):
        return lambda pending: pending.output.view(dtype)
    return lambda pending: np.ndarray(shape, dtype, pending.output)


def nothing(pending: Pending) -> None:
    return None
