"""Reads Slurm's `topology.conf`, or what `scontrol show topology` prints: switches and their hosts."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from itertools import product
from math import prod

from emu.common.names import nearest
from emu.errors import CapacityError, ScenarioError
from emu.machine.link_tables import site_key
from emu.scenario.cluster import ClusterSettings

MAX_HOSTS = 2**18
_SETTING = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s=]*))(?:\s+|$)')
_KEYS = ("switchname", "nodes", "switches", "linkspeed", "level")


@dataclass
class Switch:
    name: str
    hosts: list[str] = field(default_factory=list)
    below: list[str] = field(default_factory=list)  # a switch that is named twice has two cables
    speed: str | None = None  # in no unit


@dataclass
class Tree:
    switches: dict[str, Switch]
    notes: list[str] = field(default_factory=list)


def read_tree(origin: str, text: str, settings: ClusterSettings) -> Tree:
    """Only the job's hosts, and the switches above them. Each host is on one leaf."""
    if settings.nodes_per_site is not None:
        raise ScenarioError(f"cluster.nodes_per_site: {origin} says where the nodes are. Set nodes or sites.")
    tree = Tree(_switches(origin, text))
    if len({switch.speed for switch in tree.switches.values()} - {None}) > 1:
        tree.notes.append(f"{origin} has several values of LinkSpeed. They have no unit, and are not read.")
    _one_leaf_each(origin, tree)
    job = _job(origin, tree, settings)
    for switch in tree.switches.values():
        switch.hosts = [host for host in switch.hosts if host in job]
    kept = {name for name, leaves in leaves_under(tree).items() if leaves}
    tree.switches = {name: switch for name, switch in tree.switches.items() if name in kept}
    for switch in tree.switches.values():
        switch.below = [name for name in switch.below if name in kept]
    return tree


def leaves_under(tree: Tree) -> dict[str, set[str]]:
    """For each switch, the leaves with hosts that it is or leads down to."""
    leaves: dict[str, set[str]] = {}
    for name in _upwards(tree.switches):
        switch = tree.switches[name]
        leaves[name] = {name} if switch.hosts else set().union(*(leaves[child] for child in switch.below))
    return leaves


def tiers(tree: Tree) -> dict[str, str]:
    """What each switch is called for its height."""
    heights: dict[str, int] = {}
    for name in _upwards(tree.switches):
        heights[name] = 1 + max((heights[child] for child in tree.switches[name].below), default=0)
    usual = {1: "leaf", 2: "spine", 3: "core"}
    return {name: usual.get(height, f"tier {height}") for name, height in heights.items()}


def _upwards(switches: dict[str, Switch]) -> list[str]:
    return list(TopologicalSorter({name: switch.below for name, switch in switches.items()}).static_order())


def expand(hostlist: str) -> list[str]:
    """The names in a list such as `rack[1-2]_n[01-04,09],login`. A range keeps its first number's width."""
    if not re.fullmatch(r"(?:[^\[\]]|\[[^\[\]]*\])*", hostlist):
        raise ScenarioError(f'the brackets of "{hostlist[:60]}" do not match')
    names: list[str] = []
    for item in re.findall(r"(?:[^\[\],\s]|\[[^\]]*\])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", item)
        ranges = [[_range(span) for span in piece.split(",")] for piece in pieces[1::2]]
        if len(names) + prod(sum(len(numbers) for numbers, _ in spans) for spans in ranges) > MAX_HOSTS:
            raise CapacityError(f'"{hostlist[:60]}" has more than {MAX_HOSTS:,} names, which is the limit')
        choices = [[piece] for piece in pieces]
        choices[1::2] = [[f"{n:0{width}}" for numbers, width in spans for n in numbers] for spans in ranges]
        names += map("".join, product(*choices))
    return names


def _range(span: str) -> tuple[range, int]:
    found = re.fullmatch(r"\s*([0-9]{1,18})(?:-([0-9]{1,18}))?\s*", span)
    if not (found and (numbers := range(int(found[1]), int(found[2] or found[1]) + 1))):
        raise ScenarioError(f'"{span[:40]}" is neither a number nor a rising range, as 7 or 01-16')
    return numbers, len(found[1])


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Without comments, and with each line that ends in a backslash joined to the next."""
    held: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = line.partition("#")[0].rstrip()
        held.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if whole := "".join(held).strip():
                yield number, whole
            held = []


def _switches(origin: str, text: str) -> dict[str, Switch]:
    switches: dict[str, Switch] = {}
    names = 0
    for number, line in _lines(text):
        try:
            switch = _switch(line)
            if switches.setdefault(switch.name, switch) is not switch:
                raise ScenarioError(f"the switch {switch.name} is defined twice")
            if (names := names + len(switch.hosts) + len(switch.below)) > MAX_HOSTS:
                raise CapacityError(f"the file has more than {MAX_HOSTS:,} names, which is the limit")
        except (ScenarioError, CapacityError) as error:
            raise type(error)(f"{origin}, line {number}: {error}") from None
    for switch in switches.values():
        for name in (name for name in switch.below if name not in switches):
            raise ScenarioError(
                f"{origin}: {switch.name} has a switch {name} below it, which no line defines"
            )
    try:
        _upwards(switches)
    except CycleError as error:
        raise ScenarioError(f"{origin}: the switch {error.args[1][0]} is below itself") from None
    return switches


def _switch(line: str) -> Switch:
    values, at = {}, 0
    while setting := _SETTING.match(line, at):
        values[setting[1].lower()], at = setting[2] or setting[3] or "", setting.end()
    if values.keys() & {"blockname", "blocksizes", "ringname"}:
        raise ScenarioError(
            "blocks and rings tell Slurm where to put jobs, and do not say what joins the nodes. "
            "If a block is an NVLink domain, set nodes_per_switch on the gpu level."
        )
    for key in (key for key in values if key not in _KEYS):
        raise ScenarioError(f"unknown key {key[:40]}. {nearest(key, _KEYS)}")
    if at < len(line):
        raise ScenarioError(f'expected KEY=VALUE, with no space in the value, not "{line[at:][:40]}"')
    if not values.get("switchname") or not (values.get("nodes") or values.get("switches")):
        raise ScenarioError("a line needs SwitchName, and either Nodes or Switches")
    switch = Switch(values["switchname"], speed=values.get("linkspeed"))
    if not values.get("switches"):
        switch.hosts = list(dict.fromkeys(expand(values["nodes"])))
    elif "nodes" in values and "level" not in values:  # scontrol lists all hosts below each switch
        raise ScenarioError(f"{switch.name} has both Nodes and Switches, which Slurm does not allow")
    else:
        switch.below = list(dict.fromkeys(expand(values["switches"])))
    return switch


def _one_leaf_each(origin: str, tree: Tree) -> None:
    """Leaves with the same hosts are their rails, and count as one leaf with all their cables."""
    first: dict[frozenset[str], str] = {}
    leaves = [switch for switch in tree.switches.values() if switch.hosts]
    stand_in = {leaf.name: first.setdefault(frozenset(leaf.hosts), leaf.name) for leaf in leaves}
    if rails := [name for name in stand_in if stand_in[name] != name]:
        tree.notes.append(
            f"{origin}: leaves with the same nodes, such as {stand_in[rails[0]]} and {rails[0]}, count as "
            "one leaf with all their uplinks. Set cluster.nics to the NICs that a node has."
        )
    for switch in tree.switches.values():
        switch.below = [stand_in.get(name, name) for name in switch.below]
    times = Counter(host for hosts in first for host in hosts)
    if twice := sorted(host for host in times if times[host] > 1):
        tree.notes.append(f"{origin}: a node on several leaves, such as {twice[0]}, uses only the first.")
    placed: set[str] = set()
    for leaf in leaves:
        leaf.hosts = [host for host in leaf.hosts if host not in placed]
        placed.update(leaf.hosts)


def _job(origin: str, tree: Tree, settings: ClusterSettings) -> set[str]:
    """The hosts that `sites` names, itself or by a switch above; and of those the first `nodes`."""
    hosts = [host for switch in tree.switches.values() for host in switch.hosts]
    if settings.sites:
        named = {site_key(host): [host] for host in hosts}
        for name, leaves in leaves_under(tree).items():
            named[site_key(name)] = [host for leaf in leaves for host in tree.switches[leaf].hosts]
        chosen: set[str] = set()
        for name in expand(",".join(map(str, settings.sites))):
            if site_key(name) not in named:
                raise ScenarioError(f'cluster.sites: {origin} has no node and no switch "{name}"')
            chosen.update(named[site_key(name)])
        hosts = [host for host in hosts if host in chosen]
    if (settings.nodes or 1) > len(hosts):
        raise ScenarioError(f"cluster.nodes is {settings.nodes or 1}, but {origin} gives only {len(hosts)}")
    return set(hosts[: settings.nodes])
