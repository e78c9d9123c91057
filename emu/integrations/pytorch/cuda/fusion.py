"""What torch.compile makes of the operators that only stream.

The result of one is not written, and takes no memory, until a product or the script needs it. Then one kernel
makes it from the tensors that were written. Until then those stay, so `backward` can make it again.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from emu.gpu.prices import Work
from emu.integrations.pytorch.cuda.counting import WRITE_ONLY, bytes_of
from emu.integrations.pytorch.cuda.device import Allocation, Device, storage_of, tensors_in

if TYPE_CHECKING:
    from emu.integrations.pytorch.cuda.regions import Region
    from emu.integrations.pytorch.cuda.signatures import Operator

_MOST_SOURCES = 4  # large ones; a result with more is written, as a long sum of residuals is
_SMALL = 1 / 16  # of a result's bytes: a weight or a statistic beside it


class Fusion:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._loaded: set[int] = set()  # what the kernel that is being put together has read or made
        self.is_used = False

    def absorb(
        self,
        operator: Operator,
        operands: Sequence[Tensor],
        result: object,
        where: torch.device,
        region: Region,
    ) -> bool:
        """False if the operator needs a kernel of its own."""
        results = tensors_in(result) if operator.fuses else []
        places = [storage_of(each)._on_gpu for each in results]
        if not results or any(place and place.sources is None for place in places):
            return False  # as for one that changes a tensor in memory
        self.is_used, sources = True, {} if operator.name in WRITE_ONLY else _sources(operands)
        for tensor, place in zip(results, places, strict=True):
            storage = storage_of(tensor)
            storage._on_gpu = place = place or Allocation(self._device.memory, where)
            place.sources = sources
        most = max(each.numel() for each in (*operands, *results))
        large = sum(size > _SMALL * results[0].nbytes for size in sources.values())
        # A reduction and a random mask are kept, since they cannot be made again as cheaply.
        kept = [
            each for each in results if each.numel() < most or (operator.draws and each.dtype == torch.bool)
        ]
        self.write(results if large > _MOST_SOURCES else kept, region)
        return True

    def write(self, tensors: Sequence[Tensor], region: Region | None) -> None:
        """Those of them that are not in memory yet."""
        for tensor in tensors:
            storage = _storage(tensor)
            place = None if storage is None else storage._on_gpu
            if place and place.sources is not None:
                unread = {
                    id(each): size for each, size in place.sources.items() if id(each) not in self._loaded
                }
                self._loaded |= {*unread, id(place)}
                place.resize(size := storage.nbytes())
                work = Work(size + sum(unread.values()), kernels=1 if unread else 0)
                self._device.run(work, hosted=bool(unread) and not (region and region.replayed))

    def interrupt(self, operands: Sequence[Tensor], region: Region | None) -> None:
        """Before an operator that has a kernel of its own."""
        self.write(operands, region)
        self._loaded.clear()


def _storage(tensor: Tensor) -> Any:
    """A wrapper, such as a DTensor, has that of its contents."""
    if hasattr(type(tensor), "__tensor_flatten__"):
        return _storage(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    return storage_of(tensor) if tensor.layout == torch.strided else None


def _sources(operands: Sequence[Tensor]) -> dict[Allocation, int]:
    """The tensors in memory that these are made from, with the bytes that are read of each."""
    sources: dict[Allocation, int] = {}
    for operand in operands:
        if place := storage_of(operand)._on_gpu:
            own = {place: bytes_of([operand])} if place.sources is None else place.sources
            for source, size in own.items():
                sources[source] = max(size, sources.get(source, 0))
    return sources
