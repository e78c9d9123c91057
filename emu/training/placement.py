"""Gives runs of layers to ranks, at most one to each."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import islice, pairwise
from math import inf

import numpy as np

from emu.common.units import show_size
from emu.errors import CapacityError, ScenarioError
from emu.timing.conditions import Conditions
from emu.training.pipeline import ModelPipeline, Stage
from emu.training.rehearsal import rehearse
from emu.training.roles import BACKWARD, FORWARD, cut, even_sizes

MAX_PLACEMENTS = 50_000
_DRAWS, _BUDGETS = 2000, 48
_ALIKE = (
    *("ranks_per_node", "flops", "bandwidth", "latency"),
    *("message_overhead", "sync_overhead", "core_bandwidth", "memory_bandwidth"),
)


def place(pipeline: ModelPipeline, method: str) -> list[Stage]:
    _check_could_fit(pipeline)
    stages = _METHODS[method](pipeline)
    if stages and all(map(pipeline.fits, stages)):
        return stages
    hint = 'Try more train.micro_batches, precision = "bfloat16" or more memory.'
    # Among equal memories, the greedy walk that fills each rank finds a fit if there is one.
    alike = len(set(pipeline.workload.limits)) == 1
    if method == "optimal" or (alike and (method == "greedy" or not greedy(pipeline))):
        raise ScenarioError(
            f"the model fits no placement: its layers cannot be cut to suit cluster.memory. {hint}"
        )
    other = "optimal" if method == "greedy" else "greedy"
    raise ScenarioError(
        f'train.placement: the model fits no {method} placement within cluster.memory. Try "{other}". {hint}'
    )


def _check_could_fit(pipeline: ModelPipeline) -> None:
    workload = pipeline.workload
    needs = [workload.memory(range(at, at + 1), pipeline.samples) for at in range(workload.depth)]
    if max(needs) > max(workload.limits):
        raise ScenarioError(
            f"the model fits no placement: layer {workload.model.layers[needs.index(max(needs))].name} alone "
            f"needs {show_size(max(needs))}, and cluster.memory is at most {show_size(max(workload.limits))}"
        )
    if sum(needs) > sum(workload.limits):
        raise ScenarioError(
            f"the model fits no placement: it needs {show_size(sum(needs))}, "
            f"and all ranks together have {show_size(sum(workload.limits))} of cluster.memory"
        )


def even(pipeline: ModelPipeline) -> list[Stage]:
    """As many layers on each rank, in rank order."""
    workload = pipeline.workload
    sizes = even_sizes(workload.depth, min(workload.depth, len(workload.flops)))
    return [Stage(*stage) for stage in enumerate(cut(sizes))]


def random(pipeline: ModelPipeline) -> list[Stage]:
    """Random cuts, on ranks in a random order. Drawn again until it fits."""
    depth, ranks = pipeline.workload.depth, len(pipeline.workload.flops)
    generator = np.random.default_rng([pipeline.workload.recipe.seed, 2])
    for _ in range(_DRAWS):
        cuts = sorted((1 + generator.permutation(depth - 1)[: ranks - 1]).tolist())
        order = generator.permutation(ranks).tolist()
        stages = [
            Stage(rank, range(*ends)) for rank, ends in zip(order, pairwise([0, *cuts, depth]), strict=False)
        ]
        if all(map(pipeline.fits, stages)):
            return stages
    return []


def greedy(pipeline: ModelPipeline) -> list[Stage]:
    """A layer stays with its stage while that is within a budget, or goes where it would finish first.

    Without a budget the first rank would keep every layer. A range of them is tried, and the best step kept.
    """
    workload, choices = pipeline.workload, _Choices(pipeline)
    whole = range(workload.depth)
    alone = [_busy(pipeline, Stage(rank, whole)) for rank in range(len(workload.flops))]
    least = min(alone) / min(len(alone), workload.depth)
    budgets = [*np.geomspace(least, min(alone), _BUDGETS).tolist(), inf]
    found = [_walk(pipeline, choices, budget, False) for budget in budgets]
    if len(set(workload.limits)) > 1:
        found += [_walk(pipeline, choices, budget, True) for budget in budgets]
    distinct = dict.fromkeys(tuple(stages) for stages in found if stages)
    return list(min(distinct, key=pipeline.least_time, default=()))


def _busy(pipeline: ModelPipeline, stage: Stage) -> float:
    """The seconds of both passes over one micro-batch."""
    seconds = pipeline.workload.seconds
    return sum(seconds(kind, stage.layers, pipeline.samples, stage.rank) for kind in (FORWARD, BACKWARD))


def _walk(pipeline: ModelPipeline, choices: _Choices, budget: float, roomiest_first: bool) -> list[Stage]:
    workload, stages = pipeline.workload, list[Stage]()

    def there_and_back(source: int, target: int, below: int) -> float:
        ways = ((source, target), (target, source))
        return sum(sum(pipeline.transfer(*way, below, pipeline.samples)) for way in ways)

    def finish(stage: Stage) -> tuple[float, float]:
        links = there_and_back(stages[-1].rank, stage.rank, stage.layers.start - 1) if stages else 0.0
        return -workload.limits[stage.rank] if roomiest_first else 0, links + _busy(pipeline, stage)

    while (start := stages[-1].layers.stop if stages else 0) < workload.depth:
        free = choices.after(stages)
        opening = [Stage(rank, range(start, start + 1)) for rank in free]
        if not (opening := list(filter(pipeline.fits, opening))):
            return []
        stage = min(opening, key=finish)
        following = choices.after([*stages, stage])
        longer = [Stage(stage.rank, range(start, stop)) for stop in range(start + 1, workload.depth + 1)]
        longer = list(filter(pipeline.fits, longer))
        if following and budget < inf:
            # A cut whose link would be the bottleneck is passed over, for an earlier one or else a later one.
            cuts = [
                each
                for each in longer
                if each.layers.stop == workload.depth
                or pipeline.transfer(each.rank, following[0], each.layers[-1], pipeline.samples)[0] <= budget
            ]
            longer = [each for each in cuts if _busy(pipeline, each) <= budget] or cuts[:1] or longer
        stages.append(longer[-1])
    return stages


def optimal(pipeline: ModelPipeline) -> list[Stage]:
    """Every placement is bounded from below, and the timer plays them until no bound is under the best."""
    workload = pipeline.workload
    tried = list(islice(_all(pipeline, _Choices(pipeline), []), MAX_PLACEMENTS + 1))
    if len(tried) > MAX_PLACEMENTS:
        raise CapacityError(
            f'train.placement: "optimal" is for small cases, and {workload.depth} layers on '
            f'{len(workload.flops)} ranks have over {MAX_PLACEMENTS:,} placements. Use "greedy".'
        )
    whole = [stages for stages in tried if stages]
    best, shortest = list[Stage](), inf
    for bound, number in sorted((pipeline.least_time(stages), number) for number, stages in enumerate(whole)):
        if bound >= shortest * (1 - 1e-12):
            break
        conditions = Conditions(workload.machine, (), workload.recipe.seed)
        seconds = rehearse(pipeline.roles(whole[number]), workload.recipe, conditions, 2).step_time
        if seconds < shortest:
            best, shortest = whole[number], seconds
    return best


def _all(pipeline: ModelPipeline, choices: _Choices, stages: list[Stage]) -> Iterator[list[Stage]]:
    """Each way to go on from these stages. A dead end is an empty list, so that the limit counts it."""
    start, depth = stages[-1].layers.stop if stages else 0, pipeline.workload.depth
    if start == depth:
        yield stages
        return
    last = len(stages) + 1 == len(pipeline.workload.flops)
    for rank in choices.after(stages):
        for stop in range(depth, depth - 1 if last else start, -1):
            stage = Stage(rank, range(start, stop))
            yield from _all(pipeline, choices, [*stages, stage]) if pipeline.fits(stage) else [[]]


class _Choices:
    """The ranks worth trying for the next stage: of ranks that could be swapped, only one."""

    def __init__(self, pipeline: ModelPipeline) -> None:
        machine = pipeline.workload.machine
        settings, self._layout = machine.settings, machine.layout
        kinds: dict[Hashable, list[int]] = {}
        domain = self._layout.parts.nodes_per_switch
        for node, position in enumerate(machine.fabric.positions().tolist()):
            values = [settings.by_node(key) for key in _ALIKE] + [settings.memory or [0]]
            place = position, node // domain if domain > 1 else 0
            kinds.setdefault((place, *(each[node % len(each)] for each in values)), []).append(node)
        self._kinds = list(kinds.values())

    def after(self, stages: Sequence[Stage]) -> list[int]:
        layout, taken = self._layout, {stage.rank for stage in stages}
        used = dict.fromkeys(int(layout.node_of[stage.rank]) for stage in stages[::-1])
        fresh = [next((node for node in kind if node not in used), None) for kind in self._kinds]
        nodes = [*used, *(node for node in fresh if node is not None)]
        ranks = (next((rank for rank in layout.ranks_of(node) if rank not in taken), None) for node in nodes)
        return [rank for rank in ranks if rank is not None]


_METHODS: dict[str, Callable[[ModelPipeline], list[Stage]]] = {
    "random": random,
    "even": even,
    "greedy": greedy,
    "optimal": optimal,
}
