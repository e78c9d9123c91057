"""Lays MSCCL's input, output and scratch buffers over a call's one `data`.

MSCCL needs equal chunks, and may have separate buffers for the input and the output. Where `data` is not
like that, they are scratch memory, in which each block is padded to whole chunks.
"""

from __future__ import annotations

from emu.schedule.collectives import Collective
from emu.schedule.group import Group
from emu.schedule.msccl.reading import Chunks, MscclFile
from emu.schedule.views import Blocks, View


class MscclBuffers:
    def __init__(
        self,
        file: MscclFile,
        collective: Collective,
        world: Group,
        data: View,
        given: Blocks,
        kept: Blocks,
        longest: int,
    ) -> None:
        """`given` and `kept` cut `data` before and after the call. No rank has a block over `longest`."""
        self._collective, self._world, self._data, self._given, self._kept = (
            collective,
            world,
            data,
            given,
            kept,
        )
        self.chunk = -(-longest // (file.chunks // len(given)))
        length = self.chunk * file.chunks
        self._staged = not file.in_place or bool(
            (given.counts != length // len(given)).any() or (kept.counts != given.counts).any()
        )
        self._input = world.scratch(length) if self._staged else data
        self._output = self._input if file.in_place else world.scratch(length)
        self._whole = {"i": self._input, "o": self._output}
        for name, holder in (("i", collective.before), ("o", collective.after)):
            if holder == "block":
                self._whole[name] = self._whole[name].split(world.size)[world.rank]
        used = [
            c for b in file.ranks[world.rank].values() for s in b.steps for c in (s.source, s.target) if c
        ]
        self._whole["s"] = world.scratch(
            self.chunk * max((c.stop for c in used if c.buffer == "s"), default=0)
        )

    def __getitem__(self, chunks: Chunks) -> View:
        return self._whole[chunks.buffer][chunks.first * self.chunk : chunks.stop * self.chunk]

    def load(self, root: int) -> None:
        for block, slot in self._pairs(self._given, self._input, self._collective.before, root):
            self._world.stage(slot[: len(block)], block)
            for padding in slot[len(block) :].chunks(max(len(self._data), 1)):  # any values will do
                self._world.stage(padding, self._data[: len(padding)])

    def unload(self, root: int) -> None:
        for block, slot in self._pairs(self._kept, self._output, self._collective.after, root):
            self._world.stage(block, slot[: len(block)])

    def _pairs(self, blocks: Blocks, buffer: View, holder: str, root: int) -> list[tuple[View, View]]:
        """The blocks that this rank holds, each with its place in the buffer."""
        me = self._world.rank
        if not self._staged or (holder == "root" and me != root):
            return []
        pairs = list(zip(blocks, buffer.split(len(blocks)), strict=True))
        return [pairs[me]] if holder == "block" else pairs
