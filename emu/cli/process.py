"""The command as a process: what interrupts it, and what happens when its output cannot be written."""

from __future__ import annotations

import errno
import gc
import io
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

from emu.common.collector import without_collector

_CLEAN_UP_SECONDS = 5


@contextmanager
def loading() -> Iterator[None]:
    """For imports and settings. They make no garbage, and what they make need never be searched for any."""
    with without_collector():
        yield
        gc.freeze()


class Interruptions:
    """Ctrl-C and SIGTERM raise KeyboardInterrupt. An impatient second one must not cut the clean-up short."""

    def __init__(self) -> None:
        self._last = -inf
        self._signals = [signal.SIGTERM]
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as it is in a shell's background job
            self._signals.append(signal.SIGINT)
        for number in self._signals:
            signal.signal(number, self._handle)
        sys.unraisablehook = self._repeat_if_lost

    @property
    def happened(self) -> bool:
        return self._last > -inf

    def ignore(self) -> None:
        for number in self._signals:
            signal.signal(number, signal.SIG_IGN)

    def _handle(self, *_: object) -> None:
        if time.monotonic() > self._last + _CLEAN_UP_SECONDS:
            self._last = time.monotonic()
            raise KeyboardInterrupt

    def _repeat_if_lost(self, unraisable: Any) -> None:
        """Python drops an exception that is raised inside a finaliser, and imports run many of those."""
        if isinstance(unraisable.exc_value, KeyboardInterrupt):
            self._last = -inf
            threading.Timer(0.01, interrupt).start()
        else:
            sys.__unraisablehook__(unraisable)


def interrupt() -> None:
    os.kill(os.getpid(), signal.SIGTERM)


class _Stream(io.FileIO):
    """Remembers its first failure, and drops what is written from then on."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        if not self.failure:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
                if self.fileno() == 1:
                    interrupt()  # nobody will read the rest; the finished rows still reach their files
        return len(data)


class Streams:
    """Takes over standard output and standard error, so that no `print` can end in a traceback."""

    def __init__(self) -> None:
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if stream is None:  # it is closed, and the next file to be opened would take its number
                os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
        self._output = _Stream(1, "w", closefd=False)
        sys.stdout = _as_text(self._output, sys.stdout)
        sys.stderr = _as_text(_Stream(2, "w", closefd=False), sys.stderr)

    def finish(self, status: int) -> int:
        """The exit status, given the command's own and what became of its output."""
        sys.stdout.flush()
        if not (failure := self._output.failure):
            return status
        if failure.errno == errno.EPIPE:  # as after `| head`, which other programs take in silence
            return 128 + signal.SIGPIPE
        print(f"error: cannot write to standard output: {failure.strerror}", file=sys.stderr)
        return 2


def _as_text(stream: _Stream, original: Any) -> io.TextIOWrapper:
    encoding = original.encoding if original else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(stream), encoding, "backslashreplace", line_buffering=True)
