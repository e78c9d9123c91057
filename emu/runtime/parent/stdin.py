"""Standard input, which rank 0 of a script inherits. A sweep or a restart must read all of it again."""

from __future__ import annotations

import os
import select
import stat
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

_CHUNK, _GLANCE = 65536, 0.05


class StandardInput:
    def __init__(self) -> None:
        self._start: int | None = None  # where a file stood before the first run
        self._kept: IO[bytes] | None = None  # what has come through a pipe so far

    @contextmanager
    def for_one_run(self, folder: str, again: bool) -> Iterator[str]:
        """The file for rank 0 to read, or "" for our own input."""
        mode = os.fstat(0).st_mode if again and sys.__stdin__ else 0
        if stat.S_ISREG(mode):
            self._start = os.lseek(0, 0, os.SEEK_CUR) if self._start is None else self._start
            os.lseek(0, self._start, os.SEEK_SET)
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            yield ""
            return
        self._kept = self._kept or tempfile.TemporaryFile()  # noqa: SIM115
        os.mkfifo(path := f"{folder}/stdin")
        feeder = threading.Thread(target=self._feed, args=(path, over := threading.Event()), daemon=True)
        feeder.start()
        try:
            yield path
        finally:
            over.set()
            feeder.join()

    def _feed(self, path: str, over: threading.Event) -> None:
        assert self._kept
        kept, pipe, sent = self._kept.fileno(), None, 0
        while pipe is None:
            with suppress(OSError):  # until the rank has opened its end
                pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
            if pipe is None and over.wait(0.002):
                return
        with suppress(BrokenPipeError):
            while not over.is_set():
                if data := os.pread(kept, _CHUNK, sent):
                    if select.select([], [pipe], [], _GLANCE)[1]:
                        sent += os.write(pipe, data)
                elif select.select([0], [], [], _GLANCE)[0] and not os.write(kept, os.read(0, _CHUNK)):
                    break
        os.close(pipe)
