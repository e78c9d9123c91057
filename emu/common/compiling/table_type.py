"""Teaches Numba a table whose cells take one instruction to reach. Importing this loads Numba.

Of a plain array it must assume that an index may count from the end, that rows may have any width, and that
a write may change any other array. That is nearly half of the time of a loop that does little else.
"""

from __future__ import annotations

import operator
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model


class Table(types.Array):
    def __init__(self, field: str, example: Any) -> None:
        self.field, self.width = field, example.shape[1] if example.ndim == 2 else 1
        super().__init__(numba.from_dtype(example.dtype), example.ndim, "C", name=f"{field}[{self.width}]")

    @property
    def key(self) -> Any:
        return super().key, self.name


register_model(Table)(models.ArrayModel)


def type_of_tables(example: Any) -> Any:
    """For a named tuple of contiguous arrays."""
    return types.NamedTuple([Table(*each) for each in example._asdict().items()], type(example))


@lower_builtin(operator.getitem, Table, types.Integer)
@lower_builtin(operator.getitem, Table, types.BaseTuple)
def _read(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _marked(builder.load(_cell(context, builder, signature, arguments)), signature.args[0])


@lower_builtin(operator.setitem, Table, types.Integer, types.Any)
@lower_builtin(operator.setitem, Table, types.BaseTuple, types.Any)
def _write(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    table = signature.args[0]
    value = context.cast(builder, arguments[2], signature.args[2], table.dtype)
    _marked(builder.store(value, _cell(context, builder, signature, arguments)), table)


def _cell(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    table, index = signature.args[:2]
    given = [(arguments[1], index)]
    if table.ndim == 2:
        given = list(zip(cgutils.unpack_tuple(builder, arguments[1]), index, strict=True))
    row, *column = (context.cast(builder, value, kind, types.intp) for value, kind in given)
    data = context.make_array(table)(context, builder, arguments[0]).data
    first = builder.gep(data, [builder.mul(row, row.type(table.width))], inbounds=True)
    return builder.gep(first, column, inbounds=True) if column else first


def _marked(access: ir.Instruction, table: Table) -> ir.Instruction:
    """For LLVM's analysis of aliases, each table has a type of its own."""
    node, start = access.module.add_metadata, ir.IntType(64)(0)
    kind = node([table.field, node(["tables"]), start])
    access.set_metadata("tbaa", node([kind, kind, start]))
    return access
