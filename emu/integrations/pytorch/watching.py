"""Shows torch's tensors to `emu.mistakes.buffers` while their calls are under way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from emu.errors import EmuError
from emu.integrations.pytorch.library import Library, is_called_by, is_dense
from emu.integrations.pytorch.tensors import array_of, is_hollow
from emu.mistakes.buffers import Buffer, Watch, Watches
from emu.mistakes.regions import Region
from emu.mistakes.rule import Mistake
from emu.runtime.rank.sites import call_site

_MESSAGES = {"send": "isend", "recv": "irecv", "recv_any_source": "irecv"}
_works: dict[Watch, Any] = {}
_library: Library  # any group's will do, to tell of a mistake


def _report(mistake: Mistake) -> None:
    try:
        _library.comm.remark(mistake)
    except EmuError as error:
        raise dist.DistBackendError(str(error)) from None


_watches = Watches(_report)


def before_call(library: Library, call: str, given: Mapping[str, Any]) -> Watch | None:
    """`given` has the arguments of the operator `call`, by their names."""
    global _library
    blocks = is_called_by("send", "recv") if call in _MESSAGES else not given.get("async_op", True)
    if blocks and not _watches.open:
        return None
    _library, buffers = library, list(_buffers(call, given, library.comm.rank))
    if not library.is_gloo and call not in _MESSAGES:  # NCCL would first finish the group's earlier calls
        rivals = [
            _works.get(rival)
            for buffer in buffers
            for (rival, _), _ in _watches.rivals(buffer.region, buffer.is_written)
        ]
        for work in rivals:
            if work and work.queue is library:
                work.exception()
    return _watches.begin(_MESSAGES.get(call, call.removesuffix("_base")), call_site(), buffers, blocks)


def after_call(library: Library, call: str, watch: Watch | None, work: Any) -> None:
    """`work` is None if the call has failed, or has none."""
    if work and not library.is_gloo and call not in _MESSAGES:
        work.queue = library
    if watch and work:
        work.watching = partial(_ending, watch)
        _works[watch] = work
    elif watch:
        _watches.drop(watch)


def is_idle() -> bool:
    return not _watches.open


def finish_on_gpu() -> None:
    """A script that waits for its whole GPU has waited for every call there."""
    for work in [work for work in _works.values() if work.is_on_gpu]:
        work.exception()


def end_unwaited(works: Mapping[Any, None], is_excused: bool, is_a_mistake: bool) -> None:
    for watch in [watch for watch, work in _works.items() if work in works]:
        del _works[watch]
        if is_excused:
            _watches.drop(watch)
        else:
            _watches.end_unwaited(watch, is_a_mistake)


def forget() -> None:
    while _works:
        _watches.drop(_works.popitem()[0])


@contextmanager
def _ending(watch: Watch) -> Iterator[None]:
    _works.pop(watch, None)
    _watches.inspect(watch)
    try:
        yield
    finally:
        _watches.drop(watch)
    _watches.end(watch)


def _buffers(call: str, given: Mapping[str, Any], rank: int) -> Iterator[Buffer]:
    for name, value in given.items():
        is_read, is_written = name.startswith("input"), name.startswith("output")
        if name == "tensors":
            is_root = given.get("root_rank", rank) == rank
            is_read = not call.startswith("recv") and (is_root or call == "reduce")
            is_written = call != "send" and is_root != (call == "broadcast")
        for tensor in _tensors_in(value) if is_read or is_written else ():
            if tensor.layout == torch.strided and tensor.numel() and is_dense(tensor) and _has_memory(tensor):
                region = Region(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)
                yield Buffer(region, partial(_content, tensor), is_read, is_written)


def _tensors_in(value: Any) -> list[torch.Tensor]:
    return (
        [value] if isinstance(value, torch.Tensor) else [each for part in value for each in _tensors_in(part)]
    )


def _has_memory(tensor: torch.Tensor) -> bool:
    return bool(tensor.untyped_storage().nbytes()) and not is_hollow(array_of(tensor))


def _content(tensor: torch.Tensor) -> np.ndarray | None:
    return array_of(tensor).ravel("K").view(np.uint8) if _has_memory(tensor) else None
