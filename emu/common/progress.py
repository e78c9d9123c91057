"""Progress on standard error: a live bar on a terminal, and in a command's log a line now and then.

Work says what it is `doing`, which costs next to nothing. Inside `showing_progress`, a thread shows that.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.live import Live

_BAR_AFTER = 1.0  # seconds: quick work needs no bar, and is spared the import of rich


class Status:
    what: str = ""
    done: int = 0
    total: int = 0  # rows; 0 where the work has none
    in_logs: bool = False  # only a command writes lines to a log: a function's caller would not expect them


status = Status()
_display = threading.Lock()  # held by the outermost work, which alone is shown


def doing(what: str) -> None:
    status.what = what


@contextmanager
def showing_progress(what: str, *, at_once: bool = False) -> Iterator[None]:
    """`at_once` is for work that prints meanwhile, or whose real time must not be disturbed later on."""
    on_terminal = bool(sys.stderr and sys.stderr.isatty())
    with ExitStack() as stack:
        if (on_terminal or status.in_logs) and _display.acquire(blocking=False):
            stack.callback(_display.release)
            status.what, status.done, status.total = what, 0, 0
            began, over = time.monotonic(), threading.Event()
            if on_terminal and at_once:
                stack.enter_context(_bar(began, keeps_below=True))
            else:
                show = _show_bar if on_terminal else _write_lines
                thread = threading.Thread(target=show, args=(began, over), daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(over.set)
        yield


def _write_lines(began: float, over: threading.Event) -> None:
    while not over.wait(min(max((time.monotonic() - began) / 4, 3), 60)):
        rows = f"{status.done} of {status.total} rows done; " if status.total else ""
        seconds = time.monotonic() - began
        print(f"[{seconds:.0f} s] {rows}working on: {status.what}", file=sys.stderr, flush=True)


def _show_bar(began: float, over: threading.Event) -> None:
    if not over.wait(_BAR_AFTER):
        with _bar(began, keeps_below=False):  # a thread must not swap the streams under the work
            over.wait()


def _bar(began: float, keeps_below: bool) -> Live:
    """To keep below what is printed, it takes over the streams."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def line() -> Table:
        several = status.total > 1
        bar = ProgressBar(status.total if several else None, status.done, width=30)
        rows = f"{status.done}/{status.total} " if several else ""
        text = f"{rows}{time.monotonic() - began:.0f} s, working on: {status.what}"
        grid = Table.grid(padding=(0, 1))
        grid.add_row(bar, Text(text, no_wrap=True, overflow="ellipsis"))
        return grid

    return Live(
        console=Console(stderr=True),
        get_renderable=line,
        transient=True,
        refresh_per_second=2,
        redirect_stderr=keeps_below,
        redirect_stdout=keeps_below and sys.stdout.isatty(),  # rich sends it on to standard error
    )
