"""A rank's process: it connects to its parent, and then runs one job after another."""

from __future__ import annotations

import os
import socket
import threading
import time
from contextlib import suppress
from typing import NoReturn

import numpy.random  # here, in the launcher: each rank would otherwise load it by itself

from emu.runtime.protocol import JobOrder, Ready
from emu.runtime.rank.agent import Agent
from emu.runtime.rank.host import run_job
from emu.runtime.rank.progress import Progress
from emu.runtime.rank.stand_in import stand_in
from emu.runtime.rank.switch import act_as_switch
from emu.transports.channel import Channel
from emu.transports.outbox import Outbox
from emu.transports.signals import Signals
from emu.transports.sockets import Endpoint


def serve(rank: int, ranks: int, folder: str, signals: Signals, outbox: Outbox) -> NoReturn:
    numpy.random.seed()  # as in a process of its own: forks would all draw the same numbers
    _take_turns_calmly()
    loop = Progress(
        rank,
        ranks,
        folder,
        Channel(_connect(f"{folder}/control")),
        signals,
        outbox,
        Endpoint(folder, rank, ranks),
    )
    if rank >= ranks:  # it never gets a job
        act_as_switch(loop)
    agents: list[Agent] = []
    loop.handlers[JobOrder] = lambda *order: agents.append(Agent(loop, JobOrder(*order)))
    loop.channel.send(Ready(rank, os.getpid()))
    threading.Thread(target=stand_in, args=(loop, ranks), name="emu-progress", daemon=True).start()
    while True:
        with loop:
            loop.run_until(lambda: agents)
        run_job(agents.pop())


def _take_turns_calmly() -> None:
    """A thread that we wake need not take our core at once: we are about to sleep, or to send more.

    That spares a small call a third of its switches. Later threads, ZeroMQ's too, inherit it.
    """
    with suppress(AttributeError, OSError):  # only Linux has it, and a sandbox may refuse
        if os.sched_getscheduler(0) == os.SCHED_OTHER:
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def _connect(path: str) -> socket.socket:
    while True:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(path)
        except ConnectionRefusedError:  # macOS refuses when the queue is full, where Linux waits
            connection.close()
            if os.getppid() == 1:
                raise
            time.sleep(0.05)
        else:
            return connection
