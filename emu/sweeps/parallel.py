"""Spreads points over this host's cores, or over a Dask cluster."""

from __future__ import annotations

import os
import selectors
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from multiprocessing.connection import Connection

import cloudpickle

from emu.common.shipping import pack
from emu.errors import EmuError, ScenarioError
from emu.results import Record
from emu.runtime.commands import python_calling
from emu.scenario.model import Point
from emu.scenario.sweep import Variant
from emu.sweeps.points import Task, Worker, is_measured


def spread_out(
    task: Task, variants: dict[int, Variant], workers: int, dask: str | None
) -> Iterator[tuple[int, Record]]:
    """Each point's number and row, as it is finished."""
    return _on_dask(task, variants, dask) if dask else _on_cores(task, variants, workers)


def _on_cores(task: Task, variants: dict[int, Variant], workers: int) -> Iterator[tuple[int, Record]]:
    waiting = iter(variants.items())
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())

        def hand_out(connection: Connection) -> None:
            if item := next(waiting, None):
                connection.send_bytes(pack((task, item[1])))
                selector.register(connection, selectors.EVENT_READ, (connection, item[0]))

        for connection in [_start_worker(stack) for _ in range(min(workers, len(variants)))]:
            hand_out(connection)
        while selector.get_map():
            for key, _ in selector.select():
                connection, number = key.data
                selector.unregister(connection)
                try:
                    record = connection.recv()
                except (EOFError, OSError):
                    raise EmuError(
                        f"the process that worked on point {number + 1} died, perhaps for lack of memory. "
                        "Try --workers 1."
                    ) from None
                hand_out(connection)
                yield number, record


def _start_worker(stack: ExitStack) -> Connection:
    ours, theirs = socket.socketpair()
    with theirs:
        # multiprocessing's own workers would import the user's __main__ again, and outlive a killed parent.
        command = python_calling(__name__, "serve", theirs.fileno())
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, pass_fds=[theirs.fileno()], start_new_session=True
        )
    stack.enter_context(process)  # closes its standard input, and waits
    return stack.enter_context(Connection(ours.detach()))


def serve(descriptor: int) -> None:
    """A worker's life. The end of its standard input means that its parent is done, or gone."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def watch() -> None:
        os.read(0, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait(3)  # a compiled loop does not see signals
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
    connection, worker = Connection(descriptor), None
    try:
        while True:
            task, variant = cloudpickle.loads(connection.recv_bytes())
            worker = worker or Worker(task)
            connection.send_bytes(pack(worker.work(worker.prepare(Point.of(variant)))))
    except (EOFError, OSError, KeyboardInterrupt):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    finally:
        if worker:
            worker.release()
    os._exit(0)


def _one_point(task: Task, variant: Variant) -> Record:
    with Worker(task) as worker:
        return worker.work(worker.prepare(Point.of(variant)))


def _on_dask(task: Task, variants: dict[int, Variant], address: str) -> Iterator[tuple[int, Record]]:
    try:
        import distributed
    except ImportError:
        raise ScenarioError("--dask needs Dask: install smp-emu with its `dask` extra") from None
    if any(is_measured(task.command, Point.of(variant)) for variant in variants.values()):
        raise ScenarioError(
            "--dask runs points side by side, which spoils measured times: add --clock virtual"
        )
    try:
        client = distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ScenarioError(f"--dask: no scheduler answers at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=30)
        except TimeoutError:
            raise ScenarioError(f"--dask: the scheduler at {address} has no workers") from None
        futures = {client.submit(_one_point, task, v, pure=False): number for number, v in variants.items()}
        for future in distributed.as_completed(futures, loop=client.loop):
            try:
                yield futures[future], future.result()
            except EmuError:
                raise
            except Exception as error:
                raise EmuError(
                    f"Dask failed on point {futures[future] + 1}: {error!r}. Every worker needs the same "
                    "smp-emu, and the scenario's files at the same paths."
                ) from None
