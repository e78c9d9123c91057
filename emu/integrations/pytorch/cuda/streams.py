"""`torch.cuda.Stream` and `torch.cuda.Event`, in emulated time."""

from __future__ import annotations

from typing import Any

import torch

from emu.gpu.launches import Mark
from emu.integrations.pytorch.cuda import device

_CUDA = 1  # torch's number for that type of device


class Stream:
    def __init__(
        self, device: Any = None, priority: int = 0, *, stream_id: int | None = None, **_: Any
    ) -> None:
        gpu = _started()
        self.stream_id = gpu.new_stream() if stream_id is None else stream_id
        self.priority, self.device_index, self.device_type = priority, gpu.selected.index, _CUDA
        self._outer: list[int] = []

    @property
    def device(self) -> torch.device:
        return torch.device("cuda", self.device_index)

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3

    def wait_event(self, event: Event) -> None:
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        self.wait_event(stream.record_event())

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        return self.record_event().query()

    def synchronize(self) -> None:
        self.record_event().synchronize()

    def is_capturing(self) -> bool:
        return False

    def __enter__(self) -> Stream:
        selected = device.get().selected
        self._outer.append(selected.stream)
        selected.stream = self.stream_id
        return self

    def __exit__(self, *_: object) -> None:
        device.get().selected.stream = self._outer.pop()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and other.stream_id == self.stream_id

    def __hash__(self) -> int:
        return self.stream_id

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.stream_id:#x}>"


class Event:
    def __init__(self, enable_timing: bool = False, *_: Any, **__: Any) -> None:
        self._timed = enable_timing
        self.mark: Mark | None = None

    @property
    def device(self) -> torch.device | None:
        return torch.device("cuda", device.get().selected.index) if self.mark else None

    def record(self, stream: Stream | None = None) -> None:
        gpu = _started()
        self.mark = gpu.launches.mark(stream.stream_id if stream else gpu.selected.stream, self._timed)

    def wait(self, stream: Stream | None = None) -> None:
        if self.mark:
            gpu = device.get()
            gpu.launches.wait(stream.stream_id if stream else gpu.selected.stream, self.mark)

    def query(self) -> bool:
        return not self.mark or device.get().has_reached(self.mark)

    def synchronize(self) -> None:
        if self.mark:
            device.get().launches.synchronize(self.mark)

    def elapsed_time(self, end: Event) -> float:
        """In milliseconds."""
        if not (self._timed and end._timed):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if not (self.mark and end.mark):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        began, ended = map(device.get().launches.time_of, (self.mark, end.mark))
        if began is None or ended is None:
            raise RuntimeError("Both events must be completed before calculating elapsed time.")
        return 1000 * (ended - began)


def _started() -> device.Device:
    torch.cuda._lazy_init()
    return device.get()
