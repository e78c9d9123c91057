"""Reads the functions and the lines of an executable or a library."""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from elftools.elf.elffile import ELFFile

_SYMBOL = np.dtype([("name", "u4"), ("info", "u1"), ("other", "V3"), ("address", "i8"), ("size", "i8")])
_FUNCTION = 2


@cache
def _opened(file: str) -> ELFFile:
    return ELFFile(Path(file).open("rb"))


@cache
def _functions(file: str) -> tuple[np.ndarray, Any]:
    """With their table of names. numpy reads in a moment what would take pyelftools seconds."""
    elf = _opened(file)
    table: Any = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    symbols = np.frombuffer(table.data(), _SYMBOL)
    return symbols[symbols["info"] & 15 == _FUNCTION], table.stringtable


def function_at(file: str, address: int) -> str:
    functions, names = _functions(file)
    around = functions[
        (functions["address"] <= address) & (address < functions["address"] + functions["size"])
    ]
    return names.get_string(int(around["name"][0])) if len(around) else ""


@cache
def debugging_data(file: str) -> Any:
    elf = _opened(file)
    return elf.get_dwarf_info(follow_links=False) if elf.get_section_by_name(".debug_line") else None


@cache
def _units(file: str) -> Any:
    return debugging_data(file).get_aranges()


@cache
def _lines(file: str, unit: int) -> list[tuple[int, str]]:
    """Where each line of a source file begins. No line begins at the end of a run of code."""
    data = debugging_data(file)
    program = data.line_program_for_CU(data.get_CU_at(unit))
    names = [Path(each.name.decode(errors="replace")).name for each in program["file_entry"]]
    if program["version"] < 5:
        names.insert(0, "")
    states = [entry.state for entry in program.get_entries() if entry.state]
    states.sort(key=lambda state: (state.address, not state.end_sequence))
    return [(each.address, "" if each.end_sequence else f"{names[each.file]}:{each.line}") for each in states]


def line_at(file: str, address: int) -> str:
    if not (data := debugging_data(file)):
        return ""
    listed = _units(file) and _units(file).cu_offset_at_addr(address)
    for unit in (
        (each.cu_offset for each in data.iter_CUs()) if listed is None else [listed]
    ):  # Clang lists none
        lines = _lines(file, unit)
        if (after := bisect_right(lines, address, key=lambda line: line[0])) and lines[after - 1][1]:
            return lines[after - 1][1]
    return ""
