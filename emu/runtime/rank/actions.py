"""What a rank's steps do to memory."""

from __future__ import annotations

from contextvars import Context
from struct import Struct
from typing import Any

import numpy as np

from emu.numerics.kernels import STORAGE
from emu.runtime import steps
from emu.runtime.protocol import Grant
from emu.runtime.steps import Part, Step

_AS_THEY_ARE = (steps.LEND, steps.SNAPSHOT)
_TAKING_IN = (steps.COPY, steps.COMBINE, steps.ADD_STATISTICS)
_DOUBLE = Struct("d")
_QUIET = Context()  # in which numpy says nothing of overflows; `np.errstate` would take longer than a sum
_QUIET.run(np.seterr, all="ignore")


class Actions:
    """One rank's work on the calls of a grant. Each has its region, which begins at `base` in the segment."""

    def __init__(self, part: Part, segment: np.ndarray, seed: int, grant: Grant) -> None:
        precision = part.precision
        self._part, self._segment, self._precision = part, segment, precision
        self._region, self._bytes = segment, segment.data
        self.reusable = not (precision.needs_statistics or precision.wire.error_feedback)  # for another call
        self._width = precision.work_bytes
        self._arithmetic = part.arithmetic(seed, grant.number)
        self._plain = not precision.recodes
        self._ufunc = self._arithmetic.plain_ufunc
        self._type = STORAGE[precision.accumulate]
        self._adds_doubles = self._ufunc is np.add and precision.accumulate == "float64"
        self._remainders: dict[tuple[int, int], Any] = {}
        self._new_remainders: dict[tuple[int, int], Any] = {}
        if precision.wire.error_feedback:
            # Timing iterations repeat a generation, and so all start from the same remainders.
            key, generation = grant.feedback
            part.residuals.pop((key, generation - 1), None)
            self._remainders = part.residuals.get((key, generation), {})
            part.residuals[key, generation + 1] = self._new_remainders

    def put(self, start: int, given: Any) -> None:
        self._bytes[start : start + len(given)] = given

    def do(self, at: int, step: Step, base: int, message: Any, flipped: int) -> Any:
        """Carry out a step, and return its payload if it sends one between nodes."""
        action, memory, start, size = step.action, self._bytes, base + step.target, step.size
        if action in _AS_THEY_ARE:
            return memory[start : start + size]
        if self._plain and not flipped:  # for a few bytes, numpy's views would cost more than the work
            if action == steps.COPY:
                first = base + step.source
                memory[start : start + size] = memory[first : first + size] if message is None else message
                return None
            if action == steps.COMBINE and self._ufunc:
                source, first = (memory, base + step.source) if message is None else (message, 0)
                if size == 8 and self._adds_doubles:  # the commonest reduction, in a tenth of numpy's time
                    total = _DOUBLE.unpack_from(memory, start)[0] + _DOUBLE.unpack_from(source, first)[0]
                    if total == total:  # else numpy chooses which NaN it is
                        _DOUBLE.pack_into(memory, start, total)
                        return None
                for offset, length, _, _, swapped, _ in self._part.pieces[at]:
                    mine = np.frombuffer(memory, self._type, length, start + offset * self._width)
                    theirs = np.frombuffer(source, self._type, length, first + offset * self._width)
                    left, right = (theirs, mine) if swapped else (mine, theirs)
                    _QUIET.run(self._ufunc, left, right, out=mine)
                return None
        self._region = self._segment[base:]
        if message is not None:  # compiled kernels take no read-only arrays
            message = np.frombuffer(bytearray(message) if isinstance(message, bytes) else message, np.uint8)
        payload = self._in_any_format(at, step, message, flipped)
        return None if payload is None else payload.data

    def _in_any_format(
        self, at: int, step: Step, message: np.ndarray | None, flipped: int
    ) -> np.ndarray | None:
        action, region = step.action, self._region
        target = region[step.target : step.target + step.size]
        if action == steps.ENCODE:
            return self._arithmetic.encode(target)
        if action == steps.FORWARD:
            return np.concatenate([region[kept : kept + size] for *_, size, kept in self._part.blocks[at]])
        if action in _TAKING_IN:
            source = region[step.source : step.source + step.size] if message is None else message
            self._take_in(at, step, target, self._flip(source, step) if flipped else source)
        else:
            self._convert(at, action, target)
        if self._part.settles.get(at):
            self._settle(at, target)
        return None

    def _take_in(self, at: int, step: Step, target: np.ndarray, source: np.ndarray) -> None:
        if step.source == steps.FROM_CODED_MESSAGE:
            decoded = target if step.action == steps.COPY else np.empty_like(target)
            self._decode(at, source, decoded)
            source = decoded
        elif at in self._part.blocks:  # exact values, and then encodings that this node will send on
            self._decode(at, source[step.size :], target)
            source = source[: step.size]
        if step.action == steps.COMBINE:
            width = self._width
            for offset, length, value, index, swapped, complete in self._part.pieces[at]:
                part = slice(offset * width, (offset + length) * width)
                mine, theirs = target[part], source[part]
                left, right = (theirs, mine) if swapped else (mine, theirs)
                self._arithmetic.combine(left, right, mine, value, index, bool(complete))
        elif step.action == steps.ADD_STATISTICS:
            with np.errstate(all="ignore"):
                target.view(np.float64)[:] += source.view(np.float64)
        elif source is not target:
            target[:] = source

    def _convert(self, at: int, action: int, work: np.ndarray) -> None:
        part, arithmetic, precision = self._part, self._arithmetic, self._precision
        tensor = self._region[part.tensor]
        if action == steps.MEASURE:
            work.view(np.float64)[:] = arithmetic.statistics(tensor)
        elif action == steps.LOAD and precision.converts:
            if precision.needs_statistics:
                arithmetic.use_statistics(self._region[part.statistics].view(np.float64).copy())
            arithmetic.load(tensor, work, part.rank)
        elif action == steps.STORE:
            width, item = self._width, precision.item_bytes
            for offset, length, value, index, *_ in part.pieces[at]:
                stop = offset + length
                arithmetic.store(
                    work[offset * width : stop * width], tensor[offset * item : stop * item], value, index
                )

    def _settle(self, at: int, target: np.ndarray) -> None:
        for offset, length, value, index, kept in self._part.settles[at]:
            work = target[offset * self._width : (offset + length) * self._width]
            encoded, remainder = self._arithmetic.settle(
                work, value, index, self._remainders.get((at, offset))
            )
            if remainder is not None:
                self._new_remainders[at, offset] = remainder
            if encoded is not None and kept >= 0:
                self._region[kept : kept + len(encoded)] = encoded

    def _decode(self, at: int, message: np.ndarray, work: np.ndarray) -> None:
        if not self._precision.blockwise:
            self._arithmetic.decode(message, work)
            return
        position = 0
        for offset, length, size, kept in self._part.blocks[at]:
            encoded = message[position : position + size]
            position += size
            self._arithmetic.decode(encoded, work[offset * self._width : (offset + length) * self._width])
            if kept >= 0:
                self._region[kept : kept + size] = encoded

    def _flip(self, message: np.ndarray, step: Step) -> np.ndarray:
        """Flip a high bit of the first value, which later roundings will not hide."""
        precision = self._precision
        width = precision.work_bytes // (1 + precision.compensated)
        if step.source == steps.FROM_CODED_MESSAGE:
            width = 4 if precision.blockwise else precision.wire_bytes(1)
        message = message.copy()
        message[min(width, len(message)) - 1] ^= 0x40
        return message
