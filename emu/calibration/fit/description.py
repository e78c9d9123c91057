"""The machine that a fit starts from: its structure, its software, and which of its rates it states."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.machine.software import in_force
from emu.scenario import document
from emu.scenario.cluster import ClusterSettings
from emu.scenario.implied import with_implied
from emu.scenario.levels import Level
from emu.scenario.model import Source, blame
from emu.scenario.node_files import assumed_figures
from emu.scenario.presets import PRESETS
from emu.software.libraries import NONE, ON_GPUS

_REPLACED = ("preset", "node_file", "nodes", "ranks_per_node", "message_time", "software", "rated")
_RATED = {"gpu_link_bandwidth": "gpu.link_bandwidth"}  # the other keys of `rated` are their figures' names


@dataclass(frozen=True)
class Description:
    """A figure is named by its key, as `latency`, or by its level and its key, as `socket.link_bandwidth`."""

    name: str | None  # None where the logs suggested it
    keys: dict[str, Any]  # of [cluster], with its preset and its node file written out
    caps: dict[str, str]  # the rates that it states, as it writes them
    files: tuple[Path, ...] = ()  # those that it was read from

    @classmethod
    def of(cls, machine: Source) -> Description:
        """From a preset's name, a scenario's file, or its tables."""
        name, given, files = _cluster_table(machine)
        with blame(name):
            settings = ClusterSettings.read(given, "cluster")
            _check(settings)
        keys = with_implied(given)[0]
        levels = {
            level.name: {plain(key): value for key, value in table.items() if value is not None}
            | {"name": level.name}
            for table, level in zip(keys.get("levels", ()), settings.levels or (), strict=True)
        }
        keys = {key: value for key, value in keys.items() if key not in _REPLACED}
        for key, label in given.get("rated", {}).items():  # an earlier calibration kept the labels there
            level, _, key = _RATED.get(key, key).rpartition(".")
            (levels.get(level, {}) if level else keys)[key] = label
        if settings.rated and "rated" not in given:  # a preset's GPU whose link is slowed stays that GPU
            keys["rated"] = {key: f"{rate!r} B/s" for key, rate in settings.rated.items()}
        keys |= {"levels": list(levels.values())} if levels else {}
        keys |= {"library": settings.installed.library}
        if settings.node_file:
            files += (Path(settings.node_file),)
            assumed = {f"{level}.{key}".lstrip(".") for level, key in assumed_figures(files[-1])}
            stated = _rates(keys).keys() - assumed - {"core_bandwidth"} | _rates(given).keys()
        else:
            stated = set(_rates((PRESETS[settings.preset].values if settings.preset else {}) | given))
        caps = {figure: text for figure, text in _rates(keys).items() if figure in stated}
        return cls(name, keys, caps, files).running(settings.installed.library)

    def running(self, library: str) -> Description:
        """With its transport written out too, so that a fitted rate does not change that."""
        other = replace(self, keys=self.keys | {"library": library})
        transport = {"transport": other.settings.installed.stack().transport} if other.has_library else {}
        return replace(other, keys=other.keys | transport)

    @cached_property
    def settings(self) -> ClusterSettings:
        """With the figures of its library and transport, where it states none."""
        return in_force(ClusterSettings.read(self.keys, "cluster"))

    @property
    def library(self) -> str:
        return self.keys["library"]

    @property
    def has_library(self) -> bool:
        return self.library != NONE

    @property
    def has_gpu_library(self) -> bool:
        return self.library in ON_GPUS

    @property
    def levels(self) -> list[Level]:
        return self.settings.levels or []

    @property
    def has_gpus(self) -> bool:
        return any(level.name == "gpu" for level in self.levels)

    def value(self, figure: str) -> float:
        """As stated, or else its default; or zero. Of parts that differ, the fastest's."""
        value = self._value(figure)
        return max(value) if isinstance(value, list | tuple) else value or 0.0

    def is_uneven(self, figure: str) -> bool:
        value = self._value(figure)
        return isinstance(value, list | tuple) and len(value) > 1

    def _value(self, figure: str) -> Any:
        name, _, key = figure.rpartition(".")
        return getattr(next((level for level in self.levels if level.name == name), self.settings), key, None)


def _cluster_table(machine: Source) -> tuple[str, dict[str, Any], tuple[Path, ...]]:
    files: tuple[Path, ...] = ()
    if isinstance(machine, Mapping):
        name, folder, tables = "machine", Path.cwd(), machine
    elif plain(name := str(machine)) in PRESETS and not Path(name).is_file():
        return plain(name), {"preset": name}, files
    elif Path(name).exists():
        files = (Path(name).absolute(),)
        folder, tables = files[0].parent, document.read_file(Path(name))
    else:
        raise ScenarioError(f'--machine: "{name}" is neither a file nor a preset. {nearest(name, PRESETS)}')
    with blame(name):
        return name, document.normalise(tables, folder)["cluster"], files


def _check(settings: ClusterSettings) -> None:
    if settings.links is not None:
        raise ScenarioError(
            "--machine cannot fit a graph of links, as each link has a rate of its own. Leave out links."
        )
    for key, value in settings:
        if key not in ("levels", "ranks_per_node") and isinstance(value, list) and len(value) > 1:
            raise ScenarioError(
                f"--machine fits equal nodes, and cluster.{key} differs by node. Give one value."
            )


def _rates(cluster: Mapping[str, Any]) -> dict[str, str]:
    tables = [("", cluster)]
    for at, level in enumerate(cluster.get("levels", ())):
        level = {plain(key): value for key, value in level.items()}
        tables.append((plain(level.get("name") or f"level{at}") + ".", level))
    return {
        owner + key: value[0] if isinstance(value, list) else value
        for owner, table in tables
        for key, value in table.items()
        if key.endswith("bandwidth") and value is not None
    }
