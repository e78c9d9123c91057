"""The table of MPI's functions. Each row's signature follows from a Python function's annotations.

Parameters are the leading arguments in C and Fortran. What the function returns is written through the
trailing pointers. Nothing here depends on the language: `doors.bindings` knows how each passes an argument.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from types import NoneType, UnionType
from typing import Annotated, Any, Generic, NamedTuple, TypeVar, Union, get_args, get_origin, get_type_hints

from emu.integrations.mpi.constants import UNDEFINED
from emu.integrations.mpi.handles import MpiObject

Implementation = TypeVar("Implementation", bound=Callable[..., Any])
Kind = TypeVar("Kind", bound=MpiObject)


class Argument(Enum):
    INT = auto()
    COUNT = auto()  # an int, but a long in MPI 4's functions whose names end in _c
    LONG = auto()  # MPI_Aint, MPI_Offset and MPI_Count
    OLD_LONG = auto()  # in MPI-1's functions: MPI_Aint in C, but INTEGER in Fortran
    INDEX = auto()  # Fortran counts from 1
    ADDRESS = auto()
    TEXT = auto()
    ROOM = auto()  # for text. It comes as a function that writes there
    CALLBACK = auto()


class ArrayOf(NamedTuple):
    """A pointer, which is read as `array[:n]` and written as `array[i] = value`."""

    item: Argument | type[MpiObject]


Passed = Argument | ArrayOf | type[MpiObject]  # the last is a handle


class CValue(NamedTuple):
    """How one Python value travels as one or more arguments."""

    arguments: tuple[Passed, ...] = ()
    read: Callable[..., Any] | None = None  # takes those arguments; None if the one argument is the value
    needs: tuple[str, ...] = ()  # other parameters, which `read` takes first, to know the lengths of arrays
    outputs: tuple[Passed, ...] = ()  # the arguments of a result
    write: Any = None  # takes the value, and then those


class Handles(Generic[Kind]):
    """An array of handles, or the place of one. C's is a plain pointer; this translates Fortran's."""

    def __init__(self, kind: type[Kind], numbers: Any) -> None:
        self._kind, self._numbers = kind, numbers

    def __getitem__(self, at: int | slice) -> Any:
        found, handles = self._numbers[at], self._kind.from_fortran
        return (
            [handles.get(each, each) for each in found] if type(found) is list else handles.get(found, found)
        )

    def __setitem__(self, at: int, handle: int) -> None:
        self._numbers[at] = self._kind.to_fortran.get(handle, handle)


class Callback(NamedTuple):
    """A function of the program's."""

    address: int
    in_fortran: bool

    def handle_of(self, thing: MpiObject) -> int:
        return thing.to_fortran.get(thing.handle, thing.handle) if self.in_fortran else thing.handle


def _store(value: int, place: Any) -> None:
    place[0] = value


def _store_count(count: int, place: Any) -> None:
    place[0] = count
    if place[0] != count:  # it does not fit
        place[0] = UNDEFINED


def _store_all(values: Sequence[int], array: Any) -> None:
    for at, value in enumerate(values):
        array[at] = value


def _number(argument: Argument) -> CValue:
    return CValue((argument,), outputs=(ArrayOf(argument),), write=_store)


def _write_text(text: str, room: Callable[[str], int], length: Any = None) -> None:
    written = room(text)
    if length:
        length[0] = written


def shortened(text: str, room: int) -> str:
    """As much as fits in a C string of `room` bytes."""
    return text.encode(errors="surrogateescape")[: max(room - 1, 0)].decode(errors="ignore")


_PLAIN = {
    int: _number(Argument.INT),
    bool: _number(Argument.INT)._replace(read=bool),
    str: CValue((Argument.TEXT,), outputs=(Argument.ROOM,), write=_write_text),
    list[int]: CValue(outputs=(ArrayOf(Argument.INT),), write=_store_all),
    Callback: CValue((Argument.CALLBACK,)),
}
Count = Annotated[int, _number(Argument.COUNT)._replace(write=_store_count)]
Long = Annotated[int, _number(Argument.LONG)]
OldLong = Annotated[int, _number(Argument.OLD_LONG)]
Address = Annotated[int, _number(Argument.LONG)._replace(arguments=(Argument.ADDRESS,))]
Ignored = Address  # such as an info object whose hints make no difference
Text = Annotated[str, CValue(outputs=(Argument.ROOM, ArrayOf(Argument.INT)), write=_write_text)]  # and length
Room = Annotated[Callable[[str], int], CValue((Argument.ROOM,))]
Ints = Annotated[Any, CValue((ArrayOf(Argument.INT),))]
Counts = Annotated[Any, CValue((ArrayOf(Argument.COUNT),))]
Longs = Annotated[Any, CValue((ArrayOf(Argument.LONG),))]
OldLongs = Annotated[Any, CValue((ArrayOf(Argument.OLD_LONG),))]
Indices = Annotated[Any, CValue((ArrayOf(Argument.INDEX),))]


def _handle(kind: type[MpiObject], optional: bool) -> CValue:
    def write(value: MpiObject | None, place: Any) -> None:
        place[0] = kind.null if value is None else value.give()

    return CValue((kind,), kind.or_none if optional else kind.of, outputs=(ArrayOf(kind),), write=write)


def c_value(annotation: Any) -> CValue:
    optional = get_origin(annotation) in (Union, UnionType)
    if optional:
        (annotation,) = set(get_args(annotation)) - {NoneType}
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[-1]
    if get_origin(annotation) is Handles:
        return CValue((ArrayOf(*get_args(annotation)),))
    return _PLAIN.get(annotation) or _handle(annotation, optional)


class MpiFunction(NamedTuple):
    run: Callable[..., Any]
    parameters: dict[str, Any]  # annotations
    result: Any = NoneType
    gives_value: bool = False  # it returns its result, and no error code

    @classmethod
    def of(cls, run: Callable[..., Any], gives_value: bool = False) -> MpiFunction:
        parameters = get_type_hints(run, include_extras=True)
        return cls(run, parameters, parameters.pop("return"), gives_value)

    @property
    def results(self) -> tuple[Any, ...]:
        if self.result is NoneType or self.gives_value:
            return ()
        return get_args(self.result) if get_origin(self.result) is tuple else (self.result,)


# By their names in C. A row is worked out when it is first called, since a program uses few of them.
FUNCTIONS: dict[str, Callable[[], MpiFunction]] = {}
IN_FORTRAN: dict[str, Callable[[], MpiFunction]] = {}  # those that take other arguments there


def c_name(name: str) -> str:
    return f"MPI_{name.capitalize()}"


def function(implementation: Implementation) -> Implementation:
    """Offer this to programs, under MPI's spelling of its name."""
    return named(c_name(implementation.__name__))(implementation)


def named(*names: str, gives_value: bool = False) -> Callable[[Implementation], Implementation]:
    """Offer this under exactly these names."""

    def offer(implementation: Implementation) -> Implementation:
        FUNCTIONS.update(dict.fromkeys(names, partial(MpiFunction.of, implementation, gives_value)))
        return implementation

    return offer


def in_fortran(*names: str) -> Callable[[Implementation], Implementation]:
    def offer(implementation: Implementation) -> Implementation:
        IN_FORTRAN.update(dict.fromkeys(names, partial(MpiFunction.of, implementation)))
        return implementation

    return offer
