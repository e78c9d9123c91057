"""Has Numba compile a loop, and gives it a door that Python can call without Numba."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from functools import cache
from types import FunctionType
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir

from emu.common.compiling.arguments import are_tables
from emu.common.compiling.table_type import type_of_tables

# A loop allocates nothing, so counting references to its arrays would be pure cost.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "no_cpython_wrapper": True}


def machine_code(loop: Any, examples: Sequence[Any], options: Mapping[str, Any], target: Any) -> bytes:
    """An object file with the function `door`."""
    types = tuple(type_of_tables(each) if are_tables(each) else numba.typeof(each) for each in examples)
    dispatcher = numba.njit(types, **_OPTIONS, **options)(_twin(loop))
    module = llvm.parse_assembly(dispatcher.inspect_llvm(types))
    module.link_in(llvm.parse_assembly(str(_door(dispatcher.overloads[types], bool(options.get("nogil"))))))
    for needed in (each.name for each in module.functions if each.is_declaration):
        assert needed.startswith("llvm.") or hasattr(ctypes.pythonapi, needed), f"only Numba has {needed}"
    return target.emit_object(module)


def _door(function: Any, frees_gil: bool) -> ir.Module:
    """A built-in function of Python's. It takes numbers, and anything else as the bytes of its structure."""
    context, types, result = function.target_context, function.signature.args, function.signature.return_type
    module, any_object = context.create_module("door"), context.get_value_type(numba.types.pyobject)
    signature = ir.FunctionType(any_object, [any_object, any_object.as_pointer(), ir.IntType(64)])
    door = ir.Function(module, signature, "door")
    builder = ir.IRBuilder(door.append_basic_block())
    python, arguments = context.get_python_api(builder), []
    for at, kind in enumerate(types):
        given = builder.load(builder.gep(door.args[1], [ir.IntType(64)(at)]))
        if isinstance(kind, numba.types.Number | numba.types.Boolean):
            arguments.append(python.to_native_value(kind, given).value)
        else:
            pointer = context.get_value_type(kind).as_pointer()
            arguments.append(builder.load(builder.bitcast(python.bytes_as_string(given), pointer)))
    with builder.if_then(python.c_api_error(), likely=False):
        builder.ret(python.get_null_object())
    thread = python.save_thread() if frees_gil else None
    inner = context.declare_function(module, function.fndesc)
    status, value = context.call_conv.call_function(builder, inner, result, types, arguments)
    if frees_gil:
        python.restore_thread(thread)
    with builder.if_then(status.is_error, likely=False):
        python.err_set_string("PyExc_RuntimeError", "a compiled loop has failed. This is a fault in smp-emu.")
        builder.ret(python.get_null_object())
    builder.ret(python.from_native_value(numba.types.unliteral(result), value))
    return module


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
