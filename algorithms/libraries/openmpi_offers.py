"""The rules that a file could give Open MPI for one call, beside what it would choose by itself."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from emu.algorithms.libraries.library import Call
from emu.algorithms.libraries.openmpi import OPEN_MPI, fixed_rule
from emu.algorithms.libraries.openmpi_numbers import FUNCTIONS, SAME_TYPES, Numbered

# With shorter segments, the real library is much slower than predicted.
_SEGMENT_BYTES, _MOST_SEGMENTS = (2**11, 2**13, 2**15, 2**17, 2**19), 1024


class Offer(NamedTuple):
    algorithm: Numbered
    segment: int  # in bytes; 0 for none
    assumes: str

    @property
    def label(self) -> str:
        return f"{self.algorithm.name}(segment_size={self.segment})" if self.segment else self.algorithm.name


def offers(function: str, call: Call) -> Iterator[Offer]:
    """Without those in whose place Open MPI would run another."""
    for algorithm in FUNCTIONS[function].algorithms:
        if OPEN_MPI.pick(call, algorithm.name) != algorithm.name:
            continue
        yield Offer(algorithm, 0, algorithm.assumes)
        for segment in _SEGMENT_BYTES if algorithm.segments else ():
            if segment < call.size <= segment * _MOST_SEGMENTS:
                # Each rank rounds a segment to whole elements of its own datatype.
                yield Offer(algorithm, segment, SAME_TYPES if function == "bcast" else algorithm.assumes)


def own_choice(function: str, call: Call) -> str:
    return OPEN_MPI.pick(call, fixed_rule(call, function))


def functions_of(collective: str) -> list[str]:
    return [name for name, function in FUNCTIONS.items() if function.collective == collective]
