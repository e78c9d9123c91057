"""Watches a rank's buffers while their calls are under way.

We copy a call's input when it starts, and store its result when it is waited for. A real library does either
at any moment in between. So a buffer gets a checksum at each end, and the calls that share bytes are noted.
Those are judged by what they store: the same bytes, written twice, harm nobody.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from math import inf
from typing import Any
from zlib import crc32

import numpy as np

from emu.mistakes.regions import Region, Regions, ranges
from emu.mistakes.rule import Mistake

_MOST_RIVALS = 8
_SURELY_MAPPED = 2**14  # bytes. A longer buffer may have been freed, or have been given too large a count
_msync = ctypes.CDLL(None).msync
_msync.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_MS_ASYNC = 1


@dataclass(eq=False, slots=True)
class Buffer:
    region: Region
    content: Callable[[], Any]  # its bytes, in one flat run; None if they are gone
    is_read: bool  # by the library
    is_written: bool
    is_copied_at_once: bool = False  # by the real library too, as a short send is

    def checksum(self) -> int | None:
        return crc32(content) if is_mapped(self.region) and (content := self.content()) is not None else None


@dataclass(eq=False, slots=True)
class Overlap:
    rival: Watch
    theirs: Buffer
    ours: Buffer
    common: Region
    before: bytes = b""  # just before this call stores its result

    @property
    def kind(self) -> tuple[int, int, bool]:
        return self.common.start, self.common.stop, self.theirs.is_read


@dataclass(eq=False, slots=True)
class Watch:
    """A call that is under way."""

    name: str
    site: str
    buffers: Sequence[Buffer]
    checksums: dict[Buffer, int] = field(default_factory=dict)  # of those that no other call writes
    places: list[tuple[Regions[Any], tuple[int, int]]] = field(default_factory=list)
    overlaps: list[Overlap] = field(default_factory=list)
    changed: list[Buffer] | None = None  # once it has been inspected
    stored: int | None = 0  # how many bytes, once it has ended; None for all
    is_read_early: bool = False  # it reads bytes that an earlier call has yet to write
    ended_at: float = inf  # in emulated time, if it is such a call, and blocks
    sent_at: float = -inf  # of a receive's message, if it is that earlier call

    def __str__(self) -> str:
        return f"{self.name} at {self.site}"

    def note(self, overlap: Overlap) -> None:
        """Each costs a look at its bytes, so one stands for all that are alike."""
        if len(self.overlaps) < _MOST_RIVALS and all(each.kind != overlap.kind for each in self.overlaps):
            self.overlaps.append(overlap)


class Watches:
    """One rank's. Each call is begun, inspected just before its result is stored, and then ended."""

    def __init__(self, report: Callable[[Mistake], None]) -> None:
        self._report, self._lock = report, threading.Lock()
        self.open: dict[Watch, None] = {}
        self._read: Regions[tuple[Watch, Buffer]] = Regions()
        self._written: Regions[tuple[Watch, Buffer]] = Regions()

    def begin(self, name: str, site: str, buffers: Sequence[Buffer], blocks: bool = False) -> Watch:
        """While a call `blocks`, the program cannot touch its buffers."""
        watch = Watch(name, site, buffers)
        with self._lock:
            shared = [buffer for buffer in buffers if self._note_rivals(watch, buffer)] if self.open else []
            if blocks:
                return watch
            self.open[watch] = None
            for buffer in buffers:
                regions = self._written if buffer.is_written else self._read
                watch.places.append((regions, regions.add(buffer.region, (watch, buffer))))
        for buffer in buffers:
            if buffer not in shared and (checksum := buffer.checksum()) is not None:
                watch.checksums[buffer] = checksum
        return watch

    def rivals(self, region: Region, is_written: bool) -> Iterator[tuple[tuple[Watch, Buffer], Region]]:
        """The calls under way that share bytes with it, where either writes them."""
        readers = self._read.overlapping(region) if is_written else ()
        return chain(self._written.overlapping(region), readers)

    def inspect(self, watch: Watch) -> None:
        if watch.changed is None:
            watch.changed = [each for each, was in list(watch.checksums.items()) if each.checksum() != was]
        for overlap in watch.overlaps:
            overlap.before = _bytes_in(overlap.common)

    def end(self, watch: Watch, stored: int | None = None) -> None:
        """`stored` is the length of a message, which may fill only the front of its buffer."""
        self.drop(watch)
        watch.stored = stored
        for buffer in watch.changed or ():
            self._report(_written_meanwhile(watch, buffer))
        overlaps, watch.overlaps = watch.overlaps, []
        for overlap in overlaps:
            if mistake := _raced(watch, overlap):
                self._report(mistake)

    def drop(self, watch: Watch) -> None:
        with self._lock:
            while watch.places:
                regions, key = watch.places.pop()
                regions.remove(key)
            self.open.pop(watch, None)

    def end_unwaited(self, watch: Watch, is_a_mistake: bool = True) -> None:
        """At the program's end."""
        given = [each for each in watch.checksums if each.is_read and not each.is_copied_at_once]
        changed = [each for each in given if each.checksum() != watch.checksums[each]]
        self.drop(watch)
        if changed:
            text = f"never waited for its {watch}, and wrote to its buffer, so the values depend on a race."
            self._report(Mistake(text, "Wait for the call before the buffer is used again.", True))
        elif is_a_mistake:
            self._report(Mistake(f"never completed its {watch}.", "Wait for every request.", False))

    def _note_rivals(self, watch: Watch, buffer: Buffer) -> bool:
        """Whether another call will write to it."""
        is_shared = False
        for (rival, theirs), common in islice(self.rivals(buffer.region, buffer.is_written), _MOST_RIVALS):
            if buffer.is_written:
                rival.checksums.pop(theirs, None)
                watch.note(Overlap(rival, theirs, buffer, common))
            if theirs.is_written:
                rival.note(Overlap(watch, buffer, theirs, common))
                watch.is_read_early |= not buffer.is_written
                buffer.is_copied_at_once = False  # it may come too late even so
            is_shared |= theirs.is_written
        return is_shared


def is_mapped(region: Region) -> bool:
    if region.stop - region.start <= _SURELY_MAPPED:
        return True
    start = region.start if region.runs is None else region.stop - 1  # its gaps need not be
    first_page = start - start % mmap.PAGESIZE
    return not _msync(first_page, region.stop - first_page, _MS_ASYNC)


def _bytes_in(region: Region) -> bytes:
    if not is_mapped(region):
        return b""
    if region.runs is None:
        return ctypes.string_at(region.start, region.stop - region.start)
    span = np.ctypeslib.as_array((ctypes.c_uint8 * (region.stop - region.start)).from_address(region.start))
    starts, stops = region.runs
    return span[ranges(starts - region.start, stops - starts)].tobytes()


def _fills(watch: Watch, buffer: Buffer, up_to: int) -> bool:
    """Whether the call has stored something below that address."""
    if watch.stored is None or buffer.region.runs is not None:
        return watch.stored != 0
    return watch.stored > 0 and buffer.region.start + watch.stored >= up_to


def _written_meanwhile(watch: Watch, buffer: Buffer) -> Mistake:
    if buffer.is_written:
        starts, stops = buffer.region.as_runs()
        is_harmful = watch.stored is None or watch.stored >= int((stops - starts).sum())
    else:
        is_harmful = not buffer.is_copied_at_once
    outcome = ", so the values depend on a race" if is_harmful else ""
    text = f"wrote to a buffer of its {watch} before it waited for that call{outcome}."
    return Mistake(text, "Wait first, or give the call a buffer of its own.", is_harmful)


def _raced(watch: Watch, overlap: Overlap) -> Mistake | None:
    """For a call that has just stored its result."""
    rival, theirs, ours = overlap.rival, overlap.theirs, overlap.ours
    if watch.stored == 0 or not (theirs.is_read or rival.stored != 0):  # the later of two writers is judged
        return None
    differs = _bytes_in(overlap.common) != overlap.before
    if not differs and ours.region.is_same(theirs.region):
        return None
    if theirs.is_read:
        may_be_its_answer = watch.sent_at > rival.ended_at  # as in ScaLAPACK's reductions
        is_harmful = differs and not (theirs.is_copied_at_once or may_be_its_answer)
    else:
        # Between two plain buffers that are merely shifted, equal values are luck.
        shifted = ours.region.runs is theirs.region.runs is None and ours.region.start != theirs.region.start
        reached = overlap.common.start + 1
        both_stored = _fills(watch, ours, reached) and _fills(rival, theirs, reached)
        is_harmful = both_stored and (differs or shifted)
    outcome = ", so the values depend on a race" if is_harmful else ""
    text = f"has overlapping buffers in its {rival} and its {watch}, which are under way together{outcome}."
    return Mistake(text, "Give each call a buffer of its own, or wait for the first.", is_harmful)
