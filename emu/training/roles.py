"""One step of training, written down for each rank. The ranks act it out, and the timer can play it alone."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeVar

from emu.gpu.prices import Gpu, Work, gpu_of, rates_of
from emu.machine.model import Machine
from emu.scenario.flops import rate
from emu.scenario.train import TrainSettings
from emu.training.models import LayerTable
from emu.training.recipe import Recipe

FORWARD, BACKWARD, UPDATE = "forward", "backward", "update"
SEND, RECEIVE, COLLECT = "send", "receive", "collect"
ALLREDUCE, ALL_GATHER, REDUCE_SCATTER = "allreduce", "all_gather", "reduce_scatter"
# How often a forward pass reads or writes each value that it keeps: in a product, a norm, a cast, an
# activation and a residual sum. With this, ResNet-50 and GPT-2 take about what they did on an H100.
_TOUCHES = 5

Call = TypeVar("Call")


class Action(NamedTuple):
    """SEND and the collectives only start a call, and COLLECT waits for those that have been started."""

    kind: str
    layers: range = range(0)
    part: int = 0  # of the batch
    seconds: float = 0.0
    peer: int = -1
    values: int = 0  # that the rank gives to the call
    only: str | None = None  # a COLLECT may wait for calls of this kind alone

    def take_awaited(self, started: list[tuple[Action, Call]]) -> list[tuple[Action, Call]]:
        """Remove the calls that this COLLECT waits for from those under way, and return them."""
        awaited = [each for each in started if self.only in (None, each[0].kind)]
        started[:] = [each for each in started if self.only not in (None, each[0].kind)]
        return awaited


@dataclass(frozen=True)
class Role:
    """What one rank does in every step."""

    actions: list[Action] = field(default_factory=list)
    layers: range = range(0)
    parts: list[range] = field(default_factory=list)  # its samples, as places in the batch
    in_flight: int = 0  # parts whose activations it holds at once
    memory: int = 0
    loading: float = 0.0  # seconds that its samples take to load
    prefetch: bool = True


class Loader:
    """A rank's input. With prefetch, a batch starts to load when the one before it is taken."""

    def __init__(self, role: Role) -> None:
        self._role, self._ready = role, role.loading
        self.stalled = 0.0
        # Loading that takes less than the rank's arithmetic is hidden, whatever the time is.
        self.needs_clock = role.prefetch and role.loading > sum(action.seconds for action in role.actions)

    def take(self, now: float) -> float:
        """How long the step that begins now waits for its batch."""
        stall = max(self._ready - now, 0.0) if self._role.prefetch else self._role.loading
        self._ready = now + stall + self._role.loading if self.needs_clock else 0.0
        self.stalled += stall
        return stall


class Workload:
    """A model on a cluster: the seconds and the bytes of any run of layers on any rank."""

    def __init__(self, model: LayerTable, recipe: Recipe, settings: TrainSettings, machine: Machine) -> None:
        self.model, self.recipe, self.settings, self.machine = model, recipe, settings, machine
        self.depth, node_of = len(model.layers), machine.layout.node_of
        self.flops: list[float] = machine.flops[node_of].tolist()
        self.limits: list[float] = (
            [float("inf")] * len(node_of) if machine.memory is None else machine.memory[node_of].tolist()
        )
        self._speedup = settings.bfloat16_speedup if recipe.storage == "bfloat16" else None
        self._gpu = cache(self._gpu_of)
        self._first_of: dict[tuple[float, float | None], int] = {}
        self._before = {
            name: [0, *accumulate(getattr(layer, name) for layer in model.layers)]
            for name in ("parameters", "activations", "fixed", FORWARD, BACKWARD)
        }

    def like(self, rank: int) -> int:
        """The first rank whose work takes the same time."""
        gpu = self._gpu(rank)
        return self._first_of.setdefault((self.flops[rank], gpu.memory_bandwidth if gpu else None), rank)

    def total(self, name: str, layers: range) -> int:
        return self._before[name][layers.stop] - self._before[name][layers.start]

    def seconds(self, kind: str, layers: range, samples: int, rank: int) -> float:
        if kind == UPDATE:
            return self.update_seconds(self.total("parameters", layers), rank)
        passes = 1 if kind == FORWARD else 2
        operations = self.total(kind, layers) * samples + self.total("fixed", layers) * passes
        if not (gpu := self._gpu(rank)):
            return operations / rate(self._rates(rank), self.recipe.storage)
        kernels = passes * len(layers)
        products = Work(0, operations, self.recipe.storage, kernels=kernels)
        activations = Work(_TOUCHES * passes * self.activation_bytes(layers, samples), kernels=kernels)
        return gpu.seconds(products) + gpu.seconds(activations)

    def update_seconds(self, parameters: int, rank: int) -> float:
        if gpu := self._gpu(rank):  # one kernel reads and writes all that is kept for them
            return gpu.seconds(Work(2 * parameters * self.recipe.parameter_bytes))
        return parameters * self.recipe.update_operations / self.flops[rank]

    def _rates(self, rank: int) -> dict[str, float]:
        stated = {"bfloat16": self.flops[rank] * self._speedup} if self._speedup else {}
        return rates_of(self.machine, rank) | stated

    def _gpu_of(self, rank: int) -> Gpu | None:
        gpu = gpu_of(self.machine, rank)
        return gpu and replace(gpu, rates=self._rates(rank))

    def work(self, kind: str, layers: range, samples: int, rank: int, part: int = 0) -> Action:
        return Action(kind, layers, part, self.seconds(kind, layers, samples, rank))

    def loading(self, samples: int) -> float:
        return samples * self.model.inputs * 4 / self.settings.load_bandwidth

    def activation_bytes(self, layers: range, samples: int) -> int:
        return self.total("activations", layers) * samples * self.recipe.item_bytes

    def memory(self, layers: range, samples: int) -> int:
        """Of a rank that keeps these layers whole."""
        held = self.total("parameters", layers) * self.recipe.parameter_bytes
        return held + self.activation_bytes(layers, samples)

    def room(self, layers: range, rank: int, held: int) -> int:
        """For how many samples' activations the rank has memory beside `held` bytes, up to a whole batch."""
        batch, free = self.settings.batch_size, self.limits[rank] - held
        if self.activation_bytes(layers, batch) <= free:
            return batch
        return 0 if free < 0 else int(free) // self.activation_bytes(layers, 1)


def shard_length(parameters: int, ranks: int) -> int:
    """A layer is padded with zeros, so that its shards are all of one length."""
    return -(-parameters // ranks)


def cut(sizes: list[int]) -> list[range]:
    return [range(*ends) for ends in pairwise([0, *accumulate(sizes)])]


def even_sizes(total: int, parts: int) -> list[int]:
    return [total // parts + (part < total % parts) for part in range(parts)]
