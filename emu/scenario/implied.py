"""What a preset, a node file and GPUs imply for the `[cluster]` table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from emu.common.names import plain
from emu.scenario.levels import read_levels, with_gpu_defaults
from emu.scenario.presets import PRESETS
from emu.scenario.slurm import with_links_of_hosts
from emu.scenario.software import (
    Made,
    gpu_link,
)


def with_implied(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The table with what its node file, its preset and its GPUs imply, and warnings about that."""
    preset, warnings = PRESETS.get(plain(str(given.get("preset")))), list[str]()
    if isinstance(given.get("node_file"), str):
        from emu.scenario.node_files import with_node_file

        given, warnings = with_node_file(given)
    values = preset.values | given if preset else given
    if "memory_bandwidth" in given and isinstance(levels := values.get("levels"), list | tuple):
        for level in levels:
            if isinstance(level, Mapping) and "memory_bandwidth" in level:
                warnings.append(
                    f"cluster.memory_bandwidth has no effect: the level {level.get('name', '')} has its own"
                )
    return with_gpu_defaults(with_links_of_hosts(values)), warnings


def as_made(given: dict[str, Any], values: dict[str, Any]) -> Made:
    """What the preset or the node file says of the GPUs, whatever the scenario then changes."""
    source: dict[str, Any] = {key: given[key] for key in ("preset", "node_file") if key in given}
    if not source:
        return Made()
    if given.keys() & {"levels", "library"}:
        values = with_implied(source)[0]
    return Made(values.get("library"), gpu_link(read_levels(values.get("levels", []))))
