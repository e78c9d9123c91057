"""Has Numba compile a loop, and gives it a door that ctypes can call without Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir

# A loop allocates nothing, so counting references to its arrays would be pure cost.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def machine_code(loop: Any, examples: Sequence[Any], options: Mapping[str, Any], target: Any) -> bytes:
    """A line with the type of its result, if it has one, and then an object file with the function `door`."""
    types = tuple(map(numba.typeof, examples))
    dispatcher = numba.njit(types, **_OPTIONS, **options)(_twin(loop))
    function = dispatcher.overloads[types]
    module = llvm.parse_assembly(dispatcher.inspect_llvm(types))
    module.link_in(llvm.parse_assembly(str(_door(function))))
    for needed in (each.name for each in module.functions if each.is_declaration):
        assert needed.startswith("llvm.") or hasattr(ctypes.pythonapi, needed), f"only Numba has {needed}"
    result = numba.types.unliteral(function.signature.return_type)
    return f"{'' if result is numba.types.none else result}\n".encode() + target.emit_object(module)


def _door(function: Any) -> ir.Module:
    """It takes numbers as they are, and anything else by its address."""
    context, types, result = function.target_context, function.signature.args, function.signature.return_type
    module, has_result = context.create_module("door"), result is not numba.types.none
    passed = [
        context.get_data_type(kind) if _is_number(kind) else context.get_data_type(kind).as_pointer()
        for kind in types
    ]
    returned = context.get_data_type(result) if has_result else ir.VoidType()
    door = ir.Function(module, ir.FunctionType(returned, passed), "door")
    builder = ir.IRBuilder(door.append_basic_block())
    arguments = [
        context.get_data_as_value(builder, kind, given if _is_number(kind) else builder.load(given))
        for kind, given in zip(types, door.args, strict=True)
    ]
    inner = context.declare_function(module, function.fndesc)
    status, value = context.call_conv.call_function(builder, inner, result, types, arguments)
    with builder.if_then(status.is_error, likely=False):  # a fault of ours, which must not pass for a result
        builder.call(ir.Function(module, ir.FunctionType(ir.VoidType(), []), "abort"), [])
    if has_result:
        builder.ret(context.get_value_as_data(builder, result, value))
    else:
        builder.ret_void()
    return module


def _is_number(kind: Any) -> bool:
    return isinstance(kind, numba.types.Number | numba.types.Boolean)


def _twin(function: FunctionType) -> FunctionType:
    """A copy whose callees Numba inlines, so that the function itself stays plain Python."""
    if "numba" in function.__globals__:  # its module has told Numba of them itself
        return function
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if isinstance(names.get(name), FunctionType):
            names[name] = _inlined(names[name])
    return FunctionType(function.__code__, names, argdefs=function.__defaults__)


@cache
def _inlined(function: FunctionType) -> Any:
    return numba.njit(forceinline=True, **_OPTIONS)(_twin(function))
