"""The predefined callbacks that copy and delete attributes, such as MPI_COMM_DUP_FN."""

from __future__ import annotations

from emu.integrations.mpi.signatures import Ignored, Long, c_name, in_fortran, named


def _of_open_mpi(what: str) -> list[str]:
    return [f"OMPI_C_MPI_{kind}{what}_FN" for kind in ("", "COMM_", "TYPE_", "WIN_")]


@named("MPIR_Dup_fn", *_of_open_mpi("DUP"))
def _keep(owner: Ignored, key: int, state: Long, value: Long) -> tuple[Long, bool]:
    return value, True


@named(*_of_open_mpi("NULL_COPY"), *_of_open_mpi("NULL_DELETE"))
def _do_nothing() -> None:
    pass


def _in_fortran(what: str) -> list[str]:
    return [c_name(f"{kind}{what}_fn") for kind in ("", "comm_", "type_", "win_")]


@in_fortran(*_in_fortran("dup"))
def _keep_in_fortran(owner: Ignored, key: int, state: Ignored, value: Long) -> tuple[Long, bool]:
    return value, True


@in_fortran(*_in_fortran("null_copy"))
def _drop(owner: Ignored, key: int, state: Ignored, value: Ignored, copy: Ignored) -> bool:
    return False


@in_fortran(*_in_fortran("null_delete"))
def _let_go(owner: Ignored, key: int, value: Ignored, state: Ignored) -> None:
    pass
