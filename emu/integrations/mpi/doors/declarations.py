"""Reads where a C or C++ program keeps its variables, and what they hold."""

from __future__ import annotations

import platform
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from math import prod
from typing import Any, NamedTuple

from elftools.dwarf.dwarf_expr import DWARFExprParser

from emu.integrations.mpi.doors.symbols import debugging_data

FRAME_POINTER = 29 if platform.machine() == "aarch64" else 6  # its number among DWARF's registers
_LARGEST_UNIT = 2**19  # bytes of debugging data, which take seconds to read
_FORTRAN = (0x07, 0x08, 0x0E, 0x22, 0x23, 0x2D)  # whose programs rightly run past a variable's end
_ALIASES = ("DW_TAG_typedef", "DW_TAG_const_type", "DW_TAG_volatile_type", "DW_TAG_atomic_type")
_SCOPES = ("DW_TAG_subprogram", "DW_TAG_lexical_block", "DW_TAG_inlined_subroutine")
_KINDS = {4: "float", 5: "int", 7: "uint"}  # by DWARF's encoding


class Base(Enum):
    """What a variable's offset counts from."""

    FILE = auto()
    FRAME = auto()  # the address above its function's frame
    FRAME_POINTER = auto()


class Variable(NamedTuple):
    name: str
    base: Base
    offset: int
    size: int
    element: str  # numpy's name, if it is a number or an array of them
    code: range  # in which a local one is alive


def variables_at(file: str, address: int) -> Iterator[Variable]:
    """The statics of the source file with this code, and the locals that are alive there."""
    if data := debugging_data(file):
        listed = data.get_aranges() and data.get_aranges().cu_offset_at_addr(address)
        for unit in data.iter_CUs() if listed is None else [data.get_CU_at(listed)]:  # Clang lists none
            if listed is not None or address in _code_of(unit.get_top_DIE()):
                yield from (
                    each for each in _declared(unit) if each.base is Base.FILE or address in each.code
                )


@cache
def _declared(unit: Any) -> list[Variable]:
    top = unit.get_top_DIE()
    if unit.size > _LARGEST_UNIT or _value(top, "language") in _FORTRAN:
        return []
    return list(_within(top, None, range(0)))


def _within(scope: Any, base: Base | None, code: range) -> Iterator[Variable]:
    if scope.tag == "DW_TAG_subprogram":
        known = {"DW_OP_call_frame_cfa": Base.FRAME, f"DW_OP_reg{FRAME_POINTER}": Base.FRAME_POINTER}
        base = known.get(_operation(scope, "frame_base")[0])
    if scope.tag in _SCOPES:
        code = _code_of(scope)
    for entry in scope.iter_children():
        if entry.tag in (*_SCOPES, "DW_TAG_namespace"):
            yield from _within(entry, base, code)
        elif entry.tag in ("DW_TAG_variable", "DW_TAG_formal_parameter"):
            operation, offset = _operation(entry, "location")
            own_base = {"DW_OP_addr": Base.FILE, "DW_OP_fbreg": base}.get(operation)
            size, element = _layout(_type_of(entry)) if own_base else (0, "")
            if own_base and size:
                yield Variable(_name_of(entry), own_base, offset, size, element, code)


def _code_of(scope: Any) -> range:
    """Empty for code that lies in several pieces."""
    low, high = _value(scope, "low_pc"), scope.attributes.get("DW_AT_high_pc")
    if low is None or not high:
        return range(0)
    return range(low, high.value if high.form == "DW_FORM_addr" else low + high.value)


def _operation(entry: Any, attribute: str) -> tuple[str, int]:
    """With its argument. Only an expression of one operation says something that holds everywhere."""
    found = entry.attributes.get(f"DW_AT_{attribute}")
    if not (found and isinstance(found.value, list)):
        return "", 0
    operations = DWARFExprParser(entry.cu.structs).parse_expr(found.value)
    return (operations[0].op_name, (operations[0].args or [0])[0]) if len(operations) == 1 else ("", 0)


def _layout(kind: Any) -> tuple[int, str]:
    """A type's size, or 0 if that is not fixed, and its element."""
    while kind and kind.tag in _ALIASES:
        kind = _type_of(kind)
    if not kind:
        return 0, ""
    if kind.tag == "DW_TAG_array_type":
        size, element = _layout(_type_of(kind))
        return size * prod(map(_length, kind.iter_children())), element
    size = _value(kind, "byte_size") or 0
    number = _KINDS.get(_value(kind, "encoding")) if kind.tag == "DW_TAG_base_type" else None
    return size, f"{number}{8 * size}" if number else ""


def _length(dimension: Any) -> int:
    for name, more in (("count", 0), ("upper_bound", 1)):
        found = dimension.attributes.get(f"DW_AT_{name}")
        if found and found.form.startswith(("DW_FORM_data", "DW_FORM_udata", "DW_FORM_implicit_const")):
            return found.value + more
    return 0


def _declaring(entry: Any, attribute: str) -> Any:
    """The entry that has this attribute: an inlined variable, or a definition, may leave it to another."""
    while entry and attribute not in entry.attributes:
        links = [
            name for name in ("DW_AT_abstract_origin", "DW_AT_specification") if name in entry.attributes
        ]
        entry = entry.get_DIE_from_attribute(links[0]) if links else None
    return entry


def _type_of(entry: Any) -> Any:
    entry = _declaring(entry, "DW_AT_type")
    return entry and entry.get_DIE_from_attribute("DW_AT_type")


def _name_of(entry: Any) -> str:
    entry = _declaring(entry, "DW_AT_name")
    return _value(entry, "name").decode(errors="replace") if entry else "without a name"


def _value(entry: Any, attribute: str) -> Any:
    found = entry.attributes.get(f"DW_AT_{attribute}")
    return found.value if found else None
