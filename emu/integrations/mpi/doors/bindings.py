"""Writes the Python function behind a door: it reads the arguments as C or Fortran passes them, calls the
chapter, and stores the results. It is written out for each function, so that a call does only its own work.
"""

from __future__ import annotations

import ctypes
import re
import struct
from collections.abc import Callable
from ctypes import POINTER, c_char, c_int, c_long
from functools import cache, partial
from typing import Any, NamedTuple

from emu.integrations.mpi import process
from emu.integrations.mpi.abi import either
from emu.integrations.mpi.constants import IN_PLACE, STATUS_IGNORE, UNDEFINED, UNWEIGHTED, WEIGHTS_EMPTY
from emu.integrations.mpi.signatures import (
    FUNCTIONS,
    IN_FORTRAN,
    Argument,
    ArrayOf,
    Callback,
    Handles,
    MpiFunction,
    Passed,
    c_name,
    c_value,
)

_FORTRAN_NAME = re.compile(r"p?mpi_(\w+?)(_cptr)?_{0,2}|ompix?_(\w+)_f")
_OWNERS = ("comm", "window", "file")  # the parameters whose error handler is told of a failure
# Fortran's special addresses are those of variables: a symbol, an offset, and what it stands for in C.
FORTRAN_ADDRESSES = {
    "mpich": [
        ("mpipriv1_", 0, 0),
        ("mpipriv1_", 4, IN_PLACE),
        ("mpipriv1_", 8, STATUS_IGNORE),
        ("mpipriv2_", 0, STATUS_IGNORE),
        ("mpifcmb5_", 0, UNWEIGHTED),
        ("mpifcmb9_", 0, WEIGHTS_EMPTY),
    ],
    "openmpi": [
        ("mpi_fortran_bottom_", 0, 0),
        ("mpi_fortran_in_place_", 0, IN_PLACE),
        ("mpi_fortran_status_ignore_", 0, STATUS_IGNORE),
        ("mpi_fortran_statuses_ignore_", 0, STATUS_IGNORE),
        ("mpi_fortran_unweighted_", 0, UNWEIGHTED),
        ("mpi_fortran_weights_empty_", 0, WEIGHTS_EMPTY),
    ],
}


class Entry(NamedTuple):
    """What door.c needs to know of a function."""

    run: Callable[..., int]  # takes two readings of the CPU clock, the caller's address, and the arguments
    count: int  # type: ignore[assignment]
    ints: int  # a bit for each argument that has only 32 bits


def address_of(symbol: str) -> int:
    """As the program sees it, which may have its own copy of a library's variable."""
    return ctypes.addressof(c_char.in_dll(ctypes.pythonapi, symbol))


def entry(symbol: str, report: Callable[[BaseException, str, Any], int]) -> Entry | None:
    """None if we lack it. `report` takes an error, the function's name and its owner, and gives the code."""
    if in_fortran := _FORTRAN_NAME.fullmatch(symbol.lower() if symbol.isupper() else symbol):
        name = c_name(in_fortran[1] or in_fortran[3])
        row = IN_FORTRAN.get(name) or FUNCTIONS.get(name)
        return _Fortran(name, row(), report).entry() if row else None
    name = symbol.removeprefix("P")
    if name in FUNCTIONS:
        return _C(name, FUNCTIONS[name](), report).entry()
    if name.endswith("_c") and name[:-2] in FUNCTIONS:
        return _LargeC(name, FUNCTIONS[name[:-2]](), report).entry()
    return None


class _C:
    longs: tuple[Argument, ...] = (Argument.LONG, Argument.OLD_LONG)

    def __init__(self, name: str, function: MpiFunction, report: Callable[..., int]) -> None:
        self.name, self.function, self.report = name, function, report
        self.names: dict[str, Any] = {"process": process, "__name__": __name__}
        self.is_int: list[bool] = []  # for each argument so far

    def entry(self) -> Entry:
        function, values = self.function, dict(self.function.parameters)
        values = {name: c_value(annotation) for name, annotation in values.items()}
        passed = {name: [self.take(each) for each in value.arguments] for name, value in values.items()}
        body = []
        for name, value in sorted(values.items(), key=lambda pair: bool(pair[1].needs)):
            given = [*(f"the_{other}" for other in value.needs), *passed[name]]
            body.append(f"the_{name} = {self.call(value.read, *given) if value.read else given[0]}")
        body.append(f"result = {self.call(function.run, *(f'the_{name}' for name in values))}")
        for at, result in enumerate(map(c_value, function.results)):
            part = f"result[{at}]" if len(function.results) > 1 else "result"
            body.append(self.call(result.write, part, *map(self.take, result.outputs)))
        owner = "None"
        for name in _OWNERS:
            if name in values and values[name].read:
                owner = self.call(values[name].arguments[0].find, *passed[name])
        ending = self.ending()
        source = _TEMPLATE.format(
            arguments="".join(f", a{at}" for at in range(len(self.is_int))) + self.lengths(),
            body="\n            ".join(body),
            code="result" if function.gives_value else "0",
            report=self.call(self.report, "error", repr(self.name), owner),
            ending=ending,
        )
        exec(compile(source, f"{__file__}: {self.name}", "exec"), self.names)
        run = self.names["enter"]
        return Entry(run, run.__code__.co_argcount - 3, sum(bit << at for at, bit in enumerate(self.is_int)))

    def call(self, function: Callable[..., Any], *arguments: str) -> str:
        name = f"f{len(self.names)}"
        self.names[name] = function
        return f"{name}({', '.join(arguments)})"

    def next_argument(self, is_int: bool = False) -> str:
        self.is_int.append(is_int)
        return f"a{len(self.is_int) - 1}"

    def c_type(self, passed: Passed) -> Any:
        if isinstance(passed, type):
            return passed.c_type
        return c_long if passed in self.longs else c_int

    def take(self, passed: Passed) -> str:
        """The expression for the next argument."""
        if isinstance(passed, ArrayOf):
            pointer = POINTER(self.c_type(passed.item))
            return self.call(pointer.from_buffer_copy, self.call(_pack, self.next_argument()))
        if passed is Argument.TEXT:
            return self.call(_c_text, self.next_argument())
        if passed is Argument.ROOM:
            return self.call(partial(partial, _write_c_text), self.next_argument())
        if passed is Argument.CALLBACK:
            return self.call(Callback, self.next_argument(), "False")
        return self.next_argument(passed is not Argument.ADDRESS and self.c_type(passed) is c_int)

    def ending(self) -> str:
        return "pass"

    def lengths(self) -> str:
        return ""


class _LargeC(_C):
    longs = (*_C.longs, Argument.COUNT)


class _Fortran(_C):
    """Every argument is a pointer. The error code follows them, and then the length of each text."""

    longs = (Argument.LONG,)
    texts = 0

    def take(self, passed: Passed) -> str:
        address = self.next_argument()
        if isinstance(passed, ArrayOf):
            item = c_int if isinstance(passed.item, type) else self.c_type(passed.item)
            array = self.call(POINTER(item).from_buffer_copy, self.call(_pack, address))
            if isinstance(passed.item, type):
                return self.call(partial(Handles, passed.item), array)
            return self.call(_FromOne, array) if passed.item is Argument.INDEX else array
        if isinstance(passed, type):
            number = f"{self.call(c_int.from_address, address)}.value"
            return self.call(passed.from_fortran.get, number, number)
        if passed in (Argument.TEXT, Argument.ROOM):
            self.texts += 1
            read = _fortran_text if passed is Argument.TEXT else partial(partial, _write_fortran_text)
            return self.call(read, address, f"length{self.texts} & 0x7FFFFFFF")
        if passed is Argument.CALLBACK:
            return self.call(Callback, address, "True")
        if passed is Argument.ADDRESS:
            return self.call(_special_addresses().get, address, address)
        return f"{self.call(self.c_type(passed).from_address, address)}.value"

    def ending(self) -> str:
        if self.function.gives_value:
            return "pass"
        code = self.next_argument()
        return f"if {code}: {self.call(c_int.from_address, code)}.value = code"  # optional under mpi_f08

    def lengths(self) -> str:
        return "".join(f", length{n + 1}" for n in range(self.texts))


_TEMPLATE = """
def enter(left, entered, caller{arguments}):
    try:
        process.caller = caller
        process.arrive(left, entered)
        try:
            {body}
        finally:
            process.depart()
        code = {code}
    except BaseException as error:  # nothing can be raised through C
        code = {report}
    {ending}
    return code
"""
_pack = struct.Struct("l").pack


class _FromOne:
    def __init__(self, indices: Any) -> None:
        self._indices = indices

    def __setitem__(self, at: int, index: int) -> None:
        self._indices[at] = index if index == UNDEFINED else index + 1


@cache
def _special_addresses() -> dict[int, int]:
    rows = either(FORTRAN_ADDRESSES["mpich"], FORTRAN_ADDRESSES["openmpi"])
    return {address_of(symbol) + offset: meaning for symbol, offset, meaning in rows}


def _c_text(address: int) -> str:
    return ctypes.string_at(address).decode(errors="surrogateescape") if address else ""


def _write_c_text(address: int, text: str) -> int:
    data = text.encode(errors="surrogateescape")
    ctypes.memmove(address, data + b"\0", len(data) + 1)
    return len(data)


def _fortran_text(address: int, length: int) -> str:
    return ctypes.string_at(address, length).decode(errors="surrogateescape").strip(" ")


def _write_fortran_text(address: int, length: int, text: str) -> int:
    data = text.encode(errors="surrogateescape")[:length]
    ctypes.memmove(address, data.ljust(length), length)
    return len(data)
