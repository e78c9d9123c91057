"""`[cluster] levels`: the parts of a node."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeVar

from pydantic import Discriminator, Tag, WithJsonSchema

from emu.common.names import plain
from emu.common.units import parse_rate
from emu.errors import ScenarioError
from emu.scenario.fields import Count, Field, Moment, Name, Rate, Section, Size, reader
from emu.scenario.wiring import MAX_WIRED_PARTS, Matrix, cut_off, read_wiring

MAX_LEVELS, MAX_PARTS = 8, 4096
# What a level called gpu has where the scenario does not say: round figures for a GPU with HBM.
GPU_DEFAULTS = {"core_bandwidth": "1 TB/s", "memory_bandwidth": "3 TB/s"}
_GPU_FLOPS = {"float32_ieee": "60 TFLOP/s", "float32": "500 TFLOP/s", "bfloat16": "1000 TFLOP/s"}
_RATES = ("link_bandwidth", "memory_bandwidth", "cache_bandwidth")

T = TypeVar("T")
OneOrEach = Annotated[
    Annotated[T, Tag("one")] | Annotated[list[T], Tag("each")],
    Discriminator(lambda value: "each" if isinstance(value, list | tuple) else "one"),
]
_WIRING_SCHEMA = WithJsonSchema({"type": ["string", "array"], "title": "name or matrix"})


class Level(Section):
    """Parts of a node: its sockets, NUMA domains, groups of cores that share a cache, or GPUs.

    A rate may be a list, with one value for each of the node's parts of this level.
    """

    name: Annotated[str, Name] = Field(
        "", max_length=40, description="What one part is called. Default: `level0`, `level1` and so on."
    )
    count: OneOrEach[Count] = Field(
        description="How many there are in each part of the level above. A list has a value for each."
    )
    link_bandwidth: OneOrEach[Rate] | None = Field(
        None, description="One part's links to its siblings together, in each direction. Default: no limit."
    )
    wiring: Annotated[str | Matrix, reader(read_wiring), _WIRING_SCHEMA] = Field(
        "switch",
        description="`switch`; `mesh`, a link between each two siblings; or a matrix of how many links join "
        "each two siblings, or each two of the node's parts of this level.",
    )
    nodes_per_switch: Count | None = Field(
        None,
        description="On the outermost level: its switch joins the parts of this many nodes, in order. "
        "Their traffic uses no NIC.",
    )
    sync_overhead: Moment | None = Field(
        None, description="What a signal or a message costs its sender when it crosses this level."
    )
    memory_bandwidth: OneOrEach[Rate] | None = Field(
        None, description="One part's memory, which reads and writes share. It replaces the node's."
    )
    cache_size: Size | None = Field(None, description="One part's cache.")
    cache_bandwidth: OneOrEach[Rate] | None = Field(
        None, description="What one rank copies or reduces in that cache. Default: `core_bandwidth`."
    )
    switch_reduces: bool = Field(
        False, description="On the outermost level: the switch between its parts can add, as with NVLS."
    )
    cores: Count | None = Field(
        None, description="On the innermost level: the most ranks that one part holds. Default: any number."
    )

    @property
    def largest_count(self) -> int:
        return max(self.count) if isinstance(self.count, list) else self.count

    def slowest(self, key: str) -> float | None:
        """One of its rates, for the part that has least."""
        rate = getattr(self, key)
        return min(rate) if isinstance(rate, list) else rate


def read_levels(value: Any) -> list[Level]:
    if not (isinstance(value, list | tuple) and all(isinstance(item, Mapping | Level) for item in value)):
        raise ScenarioError('must be a list of tables, outermost first, as [{ name = "socket", count = 2 }]')
    levels = [
        item if isinstance(item, Level) else Level.read(item, f"levels[{at}]")
        for at, item in enumerate(value)
    ]
    levels = [
        level.model_copy(update={"name": level.name or f"level{at}"}) for at, level in enumerate(levels)
    ]
    _check(levels)
    return levels


def totals(levels: Sequence[Level]) -> list[int]:
    """How many parts of each level a node has."""
    found = [1]
    for at, level in enumerate(levels):
        if isinstance(level.count, list) and len(level.count) != found[-1]:
            above = f"{found[-1]} of {levels[at - 1].name}" if at else "one node"
            raise ScenarioError(
                f"{level.name}.count lists {len(level.count)} values, and needs one for each part above it: "
                f"{above}"
            )
        found.append(sum(level.count) if isinstance(level.count, list) else level.count * found[-1])
        if at >= MAX_LEVELS or found[-1] > MAX_PARTS:
            raise ScenarioError(
                f"a node may have up to {MAX_LEVELS} levels, and {MAX_PARTS:,} innermost parts"
            )
    return found[1:]


def _check_rates(level: Level, total: int) -> None:
    for key in _RATES:
        if isinstance(rates := getattr(level, key), list) and len(rates) != total:
            raise ScenarioError(
                f"{level.name}.{key} lists {len(rates)} values, and needs one for each of the node's {total} "
                f"parts of that level. To try each in turn, put {level.name}.{key} under [sweep]."
            )


def _check_wiring(level: Level, total: int, above: Level | None) -> None:
    name, wiring = level.name, level.wiring
    if level.nodes_per_switch and (above or not level.link_bandwidth):
        raise ScenarioError("nodes_per_switch belongs on the outermost level, beside its link_bandwidth")
    if wiring == "switch":
        return
    if level.nodes_per_switch or level.switch_reduces:
        key = "nodes_per_switch" if level.nodes_per_switch else "switch_reduces"
        raise ScenarioError(f'{name}.{key} needs a switch, and its wiring has none: set wiring = "switch"')
    if not level.link_bandwidth:
        raise ScenarioError(f"{name}.wiring needs link_bandwidth beside it: the sum of one part's links")
    if total > MAX_WIRED_PARTS:
        raise ScenarioError(f"{name} has {total} parts, and without a switch the limit is {MAX_WIRED_PARTS}")
    if isinstance(wiring, str):
        return
    counts = set(level.count) if isinstance(level.count, list) else {level.count}
    sizes = sorted({total, *counts} if len(counts) == 1 else {total})
    if len(wiring) not in sizes:
        raise ScenarioError(
            f"{name}.wiring has {len(wiring)} rows, and needs one for each part: "
            f"{' or '.join(map(str, sizes))}"
        )
    if (lost := cut_off(wiring)) and not (above and above.link_bandwidth and above.wiring == "switch"):
        raise ScenarioError(
            f"{name}.wiring leaves {name} {', '.join(map(str, lost))} cut off from the others. "
            "Add links, or a level above it with the link_bandwidth that such traffic takes."
        )


def _check(levels: Sequence[Level]) -> None:
    for at, total in enumerate(totals(levels)):
        _check_rates(levels[at], total)
        _check_wiring(levels[at], total, levels[at - 1] if at else None)
    names = [level.name for level in levels]
    for level in levels:
        if level.name in ("node", "nic"):
            raise ScenarioError(f'"{level.name}" already has a meaning: give that level another name')
        if names.count(level.name) > 1:
            raise ScenarioError(f'two levels are called "{level.name}": give each a name of its own')
        if level.cores and level is not levels[-1]:
            raise ScenarioError(f"cores belongs on the innermost level, {names[-1]}, not on {level.name}")
        if level.switch_reduces and not (level is levels[0] and level.link_bandwidth):
            raise ScenarioError("switch_reduces belongs on the outermost level, beside its link_bandwidth")
        if level.cache_bandwidth and not level.cache_size:
            raise ScenarioError(f"{level.name} has a cache_bandwidth, and needs a cache_size beside it")
    if len(memories := [level.name for level in levels if level.memory_bandwidth]) > 1:
        raise ScenarioError(
            f"{' and '.join(memories)} each have a memory_bandwidth: memory sits at one level"
        )


def with_gpu_defaults(cluster: dict[str, Any]) -> dict[str, Any]:
    """A `[cluster]` table as written, in which GPUs get a GPU's rates and not a CPU's."""
    levels = cluster.get("levels")
    if not (isinstance(levels, list | tuple) and all(isinstance(level, Mapping) for level in levels)):
        return cluster
    gpus = [level for level in levels if plain(str(level.get("name"))) == "gpu"]
    if gpus and not any("memory_bandwidth" in table for table in (cluster, *levels)):
        memory = {"memory_bandwidth": GPU_DEFAULTS["memory_bandwidth"]}
        cluster = cluster | {"levels": [{**level, **memory} if level in gpus else level for level in levels]}
    return {"core_bandwidth": _copy_rate(gpus[0]), "flops": _GPU_FLOPS} | cluster if gpus else cluster


def _copy_rate(gpu: Mapping[str, Any]) -> str:
    """A GPU copies at half the rate of its memory, since it reads and writes each byte."""
    stated = gpu.get("memory_bandwidth")
    try:
        return f"{max(map(parse_rate, stated if isinstance(stated, list) else [stated])) / 2e9:.12g} GB/s"
    except (ScenarioError, ValueError):  # there is none, or the level's own check will say what is wrong
        return GPU_DEFAULTS["core_bandwidth"]
