"""One-sided accesses: their buffers at the origin, and what they reach at the target."""

from __future__ import annotations

from collections.abc import Iterable
from zlib import crc32

import numpy as np

from emu.integrations.mpi import process
from emu.integrations.mpi.buffers import TypedBuffer
from emu.integrations.mpi.checks import calls, variables
from emu.integrations.mpi.checks.types import check_both_ends
from emu.integrations.mpi.communicator import MpiComm
from emu.integrations.mpi.constants import ErrorClass
from emu.integrations.mpi.errors import require
from emu.integrations.mpi.predefined import BYTE
from emu.mistakes.buffers import Watch, is_mapped
from emu.mistakes.regions import Region
from emu.mistakes.rule import Mistake
from emu.mistakes.windows import UNDER_LOCK, Accessed, Cleared, Completed, Effect

_MOST_RUNS = 4096  # an access with more is too costly to tell of
_reached: set[tuple[str, int]] = set()  # each window and target with accesses to complete


def accessed(
    comm: MpiComm,
    epoch: int,
    is_exclusive: bool,
    target: int,
    place: TypedBuffer,
    is_atomic: bool,
    given: TypedBuffer | None,
    into: TypedBuffer | None,
) -> Watch:
    """`comm` is the window's own, and `place` is in the target's addresses."""
    given = given if given and given.nbytes else None
    writing, reading = (Effect.UPDATE, Effect.FETCH) if is_atomic else (Effect.PUT, Effect.GET)
    effect = writing if given else reading
    for source, end in ((given, place), (place, into)):
        if source and end:
            check_both_ends(effect.value, source, end, must_fill=False)
    for data in filter(None, (given, into)) if variables.are_known() else ():
        variables.check(effect.value, data)
    sides = calls.Sides((given,) if given else (), (into,) if into else ())
    watch = calls.watch(effect.value, sides, calls.allowed_on(comm).eager_in_node)
    if given and not into and given.nbytes < place.nbytes:
        place = place.part(0, given.nbytes // place.datatype.size)
    if (
        place.nbytes
        and (given or into)
        and (region := calls.region_of(place)).as_runs().shape[1] <= _MOST_RUNS
    ):
        checksum = _checksum(given, watch) if given and effect is Effect.PUT else 0
        stays_open = epoch != UNDER_LOCK or not into
        _reached.add((comm.context, target))
        where = (comm.context, comm.members[target], epoch, is_exclusive)
        process.world.remark(Accessed(*where, effect, region, checksum, stays_open, watch.site))
    return watch


def _checksum(given: TypedBuffer, watch: Watch) -> int:
    """Equal long doubles may differ in the bytes that pad them."""
    element = given.datatype.element
    if element is not None and element.char in "gG":
        return crc32(given.read().view(np.longdouble).astype(float).tobytes())
    return watch.checksums.get(watch.buffers[0], 0)


def completed(comm: MpiComm, targets: Iterable[int]) -> None:
    if reached := [target for target in targets if (comm.context, target) in _reached]:
        _reached.difference_update((comm.context, target) for target in reached)
        process.world.remark(Completed(comm.context, tuple(comm.members[target] for target in reached)))


def cleared(comm: MpiComm) -> None:
    _reached.difference_update((comm.context, target) for target in range(comm.size))
    process.world.remark(Cleared(comm.context))


def check_memory(address: int, size: int) -> None:
    """Of a new window."""
    require(is_mapped(Region(address, address + size)), ErrorClass.ARG, "its memory has not been allocated")
    if variables.are_known():
        variables.check("MPI_Win_create", TypedBuffer(address, size, BYTE))


def broke_promise(promise: str) -> None:
    text = f"gives {promise} to its fence at {process.site(0)}, which has accesses to complete."
    process.world.remark(Mistake(text, "Leave that assertion out.", False))
