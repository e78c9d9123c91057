"""The way from a rank's emulated GPU to the ledger."""

from __future__ import annotations

from typing import TYPE_CHECKING

from emu.errors import ScenarioError
from emu.ledger.records import Finding, Queued

if TYPE_CHECKING:
    from emu.gpu.launches import Order
    from emu.gpu.prices import Gpu
    from emu.runtime.rank.agent import Agent


class GpuPort:
    def __init__(self, agent: Agent, gpu: Gpu) -> None:
        self._agent, self.gpu, self.cpu_cost = agent, gpu, agent.order.cpu_cost
        self._early: list[Order] = []  # from before the rank has joined

    def start(self) -> None:
        """From here on the rank pays for its launches, and not for this host's Python."""
        agent = self._agent
        agent.untimed.stop()
        with agent:
            if agent.order.paced:
                raise ScenarioError(
                    'a GPU script needs run.clock = "virtual": no GPU is there to be measured'
                )
            if sum(agent.order.sizes) == 1:
                agent.join()

    def joined(self) -> bool:
        return self._agent.joined

    def tell(self, orders: list[Order], ask: bool) -> Finding | None:
        agent = self._agent
        if not (ask or agent.joined):
            self._early += orders
            return None
        with agent:
            agent.join()
            if self._early:
                agent.tell(Queued(self._early))
                self._early = []
            if ask:
                return agent.question(Queued(orders, next(agent._tickets)))
            agent.tell(Queued(orders))
            return None
