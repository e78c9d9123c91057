"""The predefined datatypes."""

from __future__ import annotations

import numpy as np

from emu.integrations.mpi.datatype import Datatype, joined, placed
from emu.integrations.mpi.handles import Known

# Each has its number in MPICH, which with its size makes its handle, and its Fortran handle in Open MPI.
_BASIC = {
    "i1": {"CHAR": (0x01, 34), "SIGNED_CHAR": (0x18, 36), "CHARACTER": (0x1A, 5), "INTEGER1": (0x2D, 8)}
    | {"INT8_T": (0x37, 58), "LOGICAL1": (0x47, 29)},
    "u1": {"UNSIGNED_CHAR": (0x02, 35), "BYTE": (0x0D, 1), "PACKED": (0x0F, 2), "UINT8_T": (0x3B, 59)},
    "i2": {"SHORT": (0x03, 37), "INTEGER2": (0x2F, 9), "INT16_T": (0x38, 60), "LOGICAL2": (0x48, 30)},
    "u2": {"UNSIGNED_SHORT": (0x04, 38), "UINT16_T": (0x3C, 61)},
    "i4": {"INT": (0x05, 39), "WCHAR": (0x0E, 33), "INTEGER": (0x1B, 7), "LOGICAL": (0x1D, 6)}
    | {"INTEGER4": (0x30, 10), "INT32_T": (0x39, 62), "LOGICAL4": (0x49, 31)},
    "u4": {"UNSIGNED": (0x06, 40), "UINT32_T": (0x3D, 63)},
    "i8": {"LONG": (0x07, 41), "LONG_LONG_INT": (0x09, 43), "INTEGER8": (0x31, 11), "INT64_T": (0x3A, 64)}
    | {"AINT": (0x43, 66), "OFFSET": (0x44, 67), "COUNT": (0x45, 72), "LOGICAL8": (0x4A, 32)},
    "u8": {"UNSIGNED_LONG": (0x08, 42), "UNSIGNED_LONG_LONG": (0x19, 44), "UINT64_T": (0x3E, 65)},
    "bool": {"C_BOOL": (0x3F, 68), "CXX_BOOL": (0x33, 54)},
    "f2": {"FLOAT16_T": (0x46, 74)},
    "f4": {"FLOAT": (0x0A, 45), "REAL": (0x1C, 13), "REAL4": (0x27, 14)},
    "f8": {"DOUBLE": (0x0B, 46), "DOUBLE_PRECISION": (0x1F, 17), "REAL8": (0x29, 15)},
    "longdouble": {"LONG_DOUBLE": (0x0C, 47)},
    "c8": {"C_FLOAT_COMPLEX": (0x40, 69), "CXX_FLOAT_COMPLEX": (0x34, 55), "COMPLEX": (0x1E, 18)}
    | {"COMPLEX8": (0x28, 19)},
    "c16": {"C_DOUBLE_COMPLEX": (0x41, 70), "CXX_DOUBLE_COMPLEX": (0x35, 56), "DOUBLE_COMPLEX": (0x22, 22)}
    | {"COMPLEX16": (0x2A, 20)},
    "clongdouble": {"C_LONG_DOUBLE_COMPLEX": (0x42, 71), "CXX_LONG_DOUBLE_COMPLEX": (0x36, 57)},
    "V16": {"REAL16": (0x2B, 16)},  # numpy has no quadruple precision, so these can only be moved
    "V32": {"COMPLEX32": (0x2C, 21)},
}
_PAIRS = {  # a value and its index, for MPI_MINLOC and MPI_MAXLOC
    "FLOAT_INT": ("FLOAT", "INT", 0x8C000000, 48),
    "DOUBLE_INT": ("DOUBLE", "INT", 0x8C000001, 49),
    "LONG_INT": ("LONG", "INT", 0x8C000002, 51),
    "SHORT_INT": ("SHORT", "INT", 0x8C000003, 53),
    "LONG_DOUBLE_INT": ("LONG_DOUBLE", "INT", 0x8C000004, 50),
    "2INT": ("INT", "INT", 0x4C000816, 52),
    "2INTEGER": ("INTEGER", "INTEGER", 0x4C000820, 25),
    "2REAL": ("REAL", "REAL", 0x4C000821, 23),
    "2DOUBLE_PRECISION": ("DOUBLE_PRECISION", "DOUBLE_PRECISION", 0x4C001023, 24),
}
_MARKERS = {"LB": (0x4C000010, 4), "UB": (0x4C000011, 3)}  # MPI-1's way to set a struct's bounds
_SYMBOLS = {  # Open MPI's, where they are not the name in lower case
    "DOUBLE_PRECISION": "dblprec",
    "2DOUBLE_PRECISION": "2dblprec",
    "COMPLEX": "cplex",
    "DOUBLE_COMPLEX": "dblcplex",
    "CXX_FLOAT_COMPLEX": "cxx_cplex",
    "CXX_DOUBLE_COMPLEX": "cxx_dblcplex",
    "CXX_LONG_DOUBLE_COMPLEX": "cxx_ldblcplex",
    "LONG_DOUBLE_INT": "longdbl_int",
    "FLOAT16_T": "short_float",
}
PREDEFINED: dict[str, Datatype] = {}


def _predefine(datatype: Datatype, name: str, handle: int, in_fortran: int) -> None:
    datatype.name, datatype.committed = f"MPI_{name}", True
    PREDEFINED[name] = datatype.predefine(
        Known(handle, f"mpi_{_SYMBOLS.get(name, name.lower())}", in_fortran)
    )


def _predefine_all() -> None:
    for code, names in _BASIC.items():
        element = np.dtype(code)
        size = element.itemsize
        for name, (number, in_fortran) in names.items():
            basic = Datatype(np.array([0]), np.array([size]), 0, size, (), element, element.alignment)
            _predefine(basic, name, 0x4C000000 | size << 8 | number, in_fortran)
    for name, (first, second, handle, in_fortran) in _PAIRS.items():
        value, index = PREDEFINED[first], PREDEFINED[second]
        pair = joined([value, placed(index, max(value.size, index.size), 1)])
        pair.element = np.dtype([("value", value.element), ("index", index.element)])
        _predefine(pair, name, handle, in_fortran)
    for name, handles in _MARKERS.items():
        _predefine(joined([]), name, *handles)


_predefine_all()
PREDEFINED["C_FLOAT_COMPLEX"].name = "MPI_C_COMPLEX"  # as the real libraries call it
BYTE = PREDEFINED["BYTE"]
