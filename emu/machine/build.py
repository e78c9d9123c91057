"""From `[cluster]` to a machine."""

from __future__ import annotations

from emu.machine.fabric import Fabric
from emu.machine.model import Machine
from emu.machine.software import in_force
from emu.machine.switched import Switched
from emu.scenario.cluster import ClusterSettings


def build(settings: ClusterSettings) -> Machine:
    settings = in_force(settings)
    return Machine(settings, _fabric(settings))


def under(machine: Machine, library: str | None) -> Machine:
    """The same resources, with the delays of a call that runs this library."""
    software = machine.settings.installed.running(library)
    if software == machine.settings.installed:
        return machine
    if software not in machine.under:
        machine.under[software] = build(machine.settings.having(software))
    return machine.under[software]


def _fabric(settings: ClusterSettings) -> Fabric:
    """Each kind is imported when it is asked for, which keeps the start quick."""
    fabric = settings.fabric
    if fabric and fabric.name == "fat_tree":
        from emu.machine.fabrics.fat_tree import FatTree

        return FatTree(settings, fabric)
    if fabric and fabric.name == "dragonfly":
        from emu.machine.fabrics.dragonfly import Dragonfly

        return Dragonfly(settings, fabric)
    if fabric and fabric.name == "torus":
        from emu.machine.fabrics.torus import Torus

        return Torus(settings, fabric)
    if settings.links is None:
        return Switched(settings)
    from emu.machine.graph import Graph

    return Graph(settings)
