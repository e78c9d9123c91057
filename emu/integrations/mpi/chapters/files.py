"""Opening and closing files, their views and their positions."""

from __future__ import annotations

import os
import re
from pathlib import Path

import numpy as np

from emu.integrations.mpi import file as modes
from emu.integrations.mpi import process
from emu.integrations.mpi.chapters.communicators import meet
from emu.integrations.mpi.chapters.error_handling import notify
from emu.integrations.mpi.chapters.groups import MpiGroup
from emu.integrations.mpi.chapters.infos import MpiInfo
from emu.integrations.mpi.chapters.packing import pack_external_size
from emu.integrations.mpi.communicator import ErrorHandler, MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.datatype import Datatype
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.file import NO_FILE, MpiFile, View, failing_as_mpi
from emu.integrations.mpi.request import result_of
from emu.integrations.mpi.shared_memory import share
from emu.integrations.mpi.signatures import Handles, Ignored, Long, function

_ACCESS = {modes.READ_ONLY: os.O_RDONLY, modes.WRITE_ONLY: os.O_WRONLY, modes.READ_WRITE: os.O_RDWR}
_FROM_START, _FROM_HERE, _FROM_END, _WHERE_IT_IS = 600, 602, 604, -54278278
_DRIVER = re.compile(r"^(ufs|nfs|lustre|gpfs|pvfs2|panfs|xfs):")  # which a name may begin with


def _flags(mode: int) -> int:
    access = mode & sum(_ACCESS)
    require(access in _ACCESS, ErrorClass.AMODE, "the mode needs one of RDONLY, WRONLY and RDWR")
    creates = mode & (modes.CREATE | modes.EXCLUSIVE)
    require(access != modes.READ_ONLY or not creates, ErrorClass.AMODE, "RDONLY cannot create a file")
    is_sequential = mode & modes.SEQUENTIAL
    require(access != modes.READ_WRITE or not is_sequential, ErrorClass.AMODE, "RDWR cannot be SEQUENTIAL")
    return _ACCESS[access]


def _creation(mode: int) -> int:
    if not mode & modes.CREATE:
        return 0
    return os.O_CREAT | (os.O_EXCL if mode & modes.EXCLUSIVE else 0)


@function
def file_open(parent: MpiComm, name: str, mode: int, info: MpiInfo | None) -> MpiFile:
    """Rank 0 goes first, and creates it."""
    path, descriptor, failure = _DRIVER.sub("", name), -1, 0
    with failing_as_mpi(path):
        parent.require_one_group()
        flags, comm = _flags(mode), MpiComm(parent.next_context(), parent.members)
        if not comm.rank:
            try:
                descriptor = os.open(path, flags | _creation(mode), 0o666)
            except OSError as error:
                failure = error.errno or 0
        if failure := int(result_of(comm, comm.group.broadcast(np.array(failure), 0, wait=False))):
            raise OSError(failure, os.strerror(failure))
        descriptor = os.open(path, flags) if comm.rank else descriptor
        memory, lock = share(comm, 8)
        hints, whole_path = dict(info.hints if info else {}), str(Path(path).absolute())
        file = MpiFile(
            comm, whole_path, mode, descriptor, memory.view(np.int64), lock, hints, NO_FILE.error_handler
        )
        if mode & modes.APPEND:
            file.position = file.shared_position[0] = file_get_size(file)
        meet(comm)
        return file


@function
def file_close(handle: Handles[MpiFile]) -> None:
    with failing_as_mpi("the file"):
        file = MpiFile.to_free(handle[0])
        meet(file.comm)
        handle[0] = file.release()
        os.close(file.lock)
        os.close(file.descriptor)
        if file.mode & modes.DELETE_ON_CLOSE:
            if not file.comm.rank:
                Path(file.path).unlink(missing_ok=True)
            meet(file.comm)
        file.comm.leave()


@function
def file_delete(name: str, info: Ignored) -> None:
    with failing_as_mpi(name):
        Path(_DRIVER.sub("", name)).unlink()


def _resize(file: MpiFile, size: int, may_shrink: bool) -> None:
    require(size >= 0, ErrorClass.ARG, f"the size is {size}")
    require(not file.mode & modes.READ_ONLY, ErrorClass.READ_ONLY, "the file was opened for reading")
    meet(file.comm)
    try:
        with failing_as_mpi(file.path):
            if not file.comm.rank and (may_shrink or size > file_get_size(file)):
                os.ftruncate(file.descriptor, size)
    finally:
        meet(file.comm)


@function
def file_set_size(file: MpiFile, size: Long) -> None:
    _resize(file, size, may_shrink=True)


@function
def file_preallocate(file: MpiFile, size: Long) -> None:
    _resize(file, size, may_shrink=False)


@function
def file_get_size(file: MpiFile) -> Long:
    return os.fstat(file.descriptor).st_size


@function
def file_sync(file: MpiFile) -> None:
    """All ranks see one file of one host, so nothing has to be written out."""
    meet(file.comm)


@function
def file_set_view(
    file: MpiFile, start: Long, item: Datatype, pattern: Datatype, representation: str, info: MpiInfo | None
) -> None:
    representation = representation.lower()
    known = representation in ("native", "internal", "external32")
    require(known, ErrorClass.UNSUPPORTED_DATAREP, f"there is no representation {representation!r}")
    require(item.committed and pattern.committed, ErrorClass.TYPE, "a datatype has not been committed")
    require(item.size and not pattern.size % item.size, ErrorClass.TYPE, "the filetype is not made of etypes")
    for name, datatype in (("etype", item), ("filetype", pattern)):
        steps = np.diff(datatype.offsets)
        require(datatype.true_lower >= 0, ErrorClass.IO, f"the {name} has a negative displacement")
        require((steps >= 0).all(), ErrorClass.IO, f"the {name}'s displacements decrease")
        if not file.mode & modes.READ_ONLY:
            is_apart = (steps >= datatype.lengths[:-1]).all()
            require(is_apart, ErrorClass.IO, f"the {name} overlaps itself, and the file is for writing")
    if representation == "external32":
        require_same_size_outside(pattern)
    meet(file.comm)
    if start == _WHERE_IT_IS:
        start = file_get_byte_offset(file, int(file.shared_position[0]))
        meet(file.comm)
    require(start >= 0, ErrorClass.ARG, f"the displacement is {start}")
    file.view, file.position = View(start, item, pattern, representation), 0
    file_set_info(file, info)
    _set_shared_position(file, 0)


def require_same_size_outside(datatype: Datatype) -> None:
    same = pack_external_size("external32", 1, datatype) == datatype.size
    require(
        same, ErrorClass.UNSUPPORTED_OPERATION, "longs and wide characters in external32 are not emulated"
    )


@function
def file_get_view(file: MpiFile) -> tuple[Long, Datatype, Datatype, str]:
    return file.view.start, file.view.item, file.view.pattern, file.view.representation


@function
def file_get_type_extent(file: MpiFile, datatype: Datatype) -> Long:
    if file.view.representation == "external32" and datatype.predefined:
        return pack_external_size("external32", 1, datatype)
    return datatype.extent


@function
def file_get_byte_offset(file: MpiFile, offset: Long) -> Long:
    require(offset >= 0, ErrorClass.ARG, f"the offset is {offset}")
    return next(file.view.runs(offset * file.view.item.size, 1))[0]


def _sought(file: MpiFile, here: int, offset: int, whence: int) -> int:
    bases = {_FROM_START: 0, _FROM_HERE: here, _FROM_END: file.view.items_before(file_get_size(file))}
    require(whence in bases, ErrorClass.ARG, "it seeks from MPI_SEEK_SET, MPI_SEEK_CUR or MPI_SEEK_END")
    require(bases[whence] + offset >= 0, ErrorClass.ARG, "that position is before the start of the view")
    return bases[whence] + offset


def _set_shared_position(file: MpiFile, position: int) -> None:
    """After a barrier, so that no rank is still at the old one."""
    if not file.comm.rank:
        file.shared_position[0] = position
    meet(file.comm)


@function
def file_seek(file: MpiFile, offset: Long, whence: int) -> None:
    file.position = _sought(file, file.position, offset, whence)


@function
def file_seek_shared(file: MpiFile, offset: Long, whence: int) -> None:
    meet(file.comm)
    position = _sought(file, int(file.shared_position[0]), offset, whence)
    meet(file.comm)
    _set_shared_position(file, position)


@function
def file_get_position(file: MpiFile) -> Long:
    return file.position


@function
def file_get_position_shared(file: MpiFile) -> Long:
    process.world.await_turn()
    return int(file.shared_position[0])


@function
def file_set_atomicity(file: MpiFile, is_atomic: bool) -> None:
    file.is_atomic = is_atomic
    meet(file.comm)


@function
def file_get_atomicity(file: MpiFile) -> bool:
    return file.is_atomic


@function
def file_get_amode(file: MpiFile) -> int:
    return file.mode


@function
def file_get_group(file: MpiFile) -> MpiGroup:
    return MpiGroup(file.comm.members)


@function
def file_set_info(file: MpiFile, info: MpiInfo | None) -> None:
    file.hints |= info.hints if info else {}


@function
def file_get_info(file: MpiFile) -> MpiInfo:
    return MpiInfo(file.hints)


@function
def file_set_errhandler(file: MpiFile | None, handler: ErrorHandler) -> None:
    (file or NO_FILE).error_handler = handler


@function
def file_get_errhandler(file: MpiFile | None) -> ErrorHandler:
    return (file or NO_FILE).error_handler


@function
def file_call_errhandler(file: MpiFile | None, code: int) -> None:
    notify(file or NO_FILE, code)
