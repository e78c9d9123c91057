"""`[cluster] levels`: the parts of a node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import prod
from typing import Annotated, Any

from emu.common.names import plain
from emu.errors import ScenarioError
from emu.scenario.fields import Count, Field, Moment, Name, Rate, Section, Size

MAX_LEVELS, MAX_PARTS = 8, 4096
# What a level called gpu has where the scenario does not say: round figures for a GPU with HBM.
GPU_DEFAULTS = {"core_bandwidth": "1 TB/s", "memory_bandwidth": "3 TB/s"}
_GPU_FLOPS = {"float32_ieee": "60 TFLOP/s", "float32": "500 TFLOP/s", "bfloat16": "1000 TFLOP/s"}


class Level(Section):
    """Equal parts of a node: its sockets, NUMA domains, groups of cores that share a cache, or GPUs."""

    name: Annotated[str, Name] = Field(
        "", max_length=40, description="What one part is called. Default: `level0`, `level1` and so on."
    )
    count: Count = Field(description="How many there are in each part of the level above.")
    link_bandwidth: Rate | None = Field(
        None, description="One part's link to its siblings, in each direction. Default: no limit."
    )
    sync_overhead: Moment | None = Field(
        None, description="What a signal or a message costs its sender when it crosses this level."
    )
    memory_bandwidth: Rate | None = Field(
        None, description="One part's memory, which reads and writes share. It replaces the node's."
    )
    cache_size: Size | None = Field(None, description="One part's cache.")
    cache_bandwidth: Rate | None = Field(
        None, description="What one rank copies or reduces in that cache. Default: `core_bandwidth`."
    )
    switch_reduces: bool = Field(
        False, description="On the outermost level: the switch between its parts can add, as with NVLS."
    )
    cores: Count | None = Field(
        None, description="On the innermost level: the most ranks that one part holds. Default: any number."
    )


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


def _check(levels: Sequence[Level]) -> None:
    if len(levels) > MAX_LEVELS or prod(level.count for level in levels) > MAX_PARTS:
        raise ScenarioError(f"a node may have up to {MAX_LEVELS} levels, and {MAX_PARTS:,} innermost parts")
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
    rates = {"core_bandwidth": GPU_DEFAULTS["core_bandwidth"], "flops": _GPU_FLOPS}
    return rates | cluster if gpus else cluster
