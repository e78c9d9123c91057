"""The inside of a node, for the terminal and the web page: its tree of parts, and tables of its levels."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

from emu.common.units import show_size, show_time
from emu.reports.cells import ABSENT, Column, counted, printable, span
from emu.results.machine import LevelFacts, MachineFacts, NodeKind

MAX_MATRIX_ROWS = 16
_RATES = {"link_bandwidth": "link", "memory_bandwidth": "memory", "cache_bandwidth": "cache"}


class Box(NamedTuple):
    """A node or one of its parts."""

    title: str
    ranks: str
    notes: list[str]  # the NICs beside this part and beside no smaller one alone, and rates of its own
    inside: list[Box]


def bytes_a_second(rate: float) -> str:
    return f"{rate / 1e12:.4g} TB/s" if rate >= 1e12 else f"{rate / 1e9:.4g} GB/s"


def ranks_in_words(ranks: list[int]) -> str:
    if len(ranks) < 2:
        return f"rank {ranks[0]}" if ranks else "no rank"
    if len(ranks) > 4 and len(steps := {b - a for a, b in pairwise(ranks)}) == 1 and steps != {1}:
        return f"ranks {ranks[0]}, {ranks[1]}, ..., {ranks[-1]}"
    stretches = [
        [rank for _, rank in each] for _, each in groupby(enumerate(ranks), lambda at: at[1] - at[0])
    ]
    texts = ["-".join(map(str, dict.fromkeys((each[0], each[-1])))) for each in stretches]
    return f"ranks {', '.join(texts if len(texts) <= 5 else [*texts[:3], '...', texts[-1]])}"


def _first_inside(number: int, level: LevelFacts) -> int:
    """The first of a level's parts that lies in this part of the level above."""
    count = level["count"]
    return sum(count[:number]) if isinstance(count, list) else number * count


def _totals(levels: list[LevelFacts]) -> list[int]:
    return list(accumulate(levels, _first_inside, initial=1))[1:]


def _own_rates(level: LevelFacts, number: int) -> list[str]:
    """A part's rates, where the parts of its level differ."""
    facts: Any = level
    differing = [key for key in _RATES if isinstance(facts[key], list) and len(set(facts[key])) > 1]
    return [
        f"{_RATES[key]} {bytes_a_second(rate)}"
        for key in differing
        for rate in facts[key][number : number + 1]
    ]


def node_box(machine: MachineFacts, kind: NodeKind, most: int) -> Box:
    """A node's tree of parts. If it has more than `most`, only the first of its siblings is opened."""
    levels = machine["levels"]
    brief = sum(_totals(levels)) > most

    def ranks(of_rank: list[int], wanted: range) -> str:
        return ranks_in_words([kind["first_rank"] + at for at, own in enumerate(of_rank) if own in wanted])

    def within(number: int, below: list[LevelFacts]) -> range:
        """The parts of the last of these levels that lie in this part of the level above them."""
        first, stop = number, number + 1
        for level in below:
            first, stop = _first_inside(first, level), _first_inside(stop, level)
        return range(first, stop)

    def nics_in(parts: range) -> list[int]:
        nics = enumerate(machine["nics"])
        return [at for at, nic in nics if nic["first_part"] in parts and nic["last_part"] in parts]

    def box(title: str, depth: int, number: int, opened: bool) -> Box:
        parts, inside = within(number, levels[depth:]), []
        nics = nics_in(parts)
        if opened and depth < len(levels):
            children, name = within(number, [levels[depth]]), printable(levels[depth]["name"])
            shown = [*children[:2], children[-1]] if brief and len(children) > 16 else children
            for child in shown:
                inside.append(box(f"{name} {child}", depth + 1, child, not brief or child == children[0]))
            if len(shown) < len(children):
                inside.insert(2, Box("...", "", [], []))
            deeper = {nic for child in shown for nic in nics_in(within(child, levels[depth + 1 :]))}
            nics = [nic for nic in nics if nic not in deeper]
        title += " ..." if not opened and depth < len(levels) else ""
        notes = [f"NIC {at}" for at in nics] if len(nics) <= 8 else [counted(len(nics), "NIC")]
        if len(machine["nics"]) > 1 and 0 < len(nics) <= 8 and (len(nics) > 1 or not depth):
            notes = [f"NIC {at} for {ranks(kind['nic_of_rank'], range(at, at + 1))}" for at in nics]
        notes += _own_rates(levels[depth - 1], number) if depth else []
        return Box(title, ranks(kind["part_of_rank"], parts), notes, inside)

    return box(printable(kind["first"]), 0, 0, True)


def _filled(
    title: str, values: Iterable[Any], shown: Callable[[Any], str], numeric: bool = True
) -> list[Column]:
    cells = [ABSENT if value is None else shown(value) for value in values]
    return [Column(title, cells, numeric)] if set(cells) != {ABSENT} else []


def _rates(rates: float | list[float]) -> str:
    each = rates if isinstance(rates, list) else [rates]
    return span(bytes_a_second(min(each)), bytes_a_second(max(each)))


def _joined_by(level: LevelFacts) -> str | None:
    """None for a plain switch."""
    if one_link := level.get("one_link"):
        return f"{'a mesh' if level.get('wiring') == 'mesh' else 'a matrix'}, {_rates(one_link)} for a pair"
    if level.get("crosses_cpu"):
        return "a CPU, at 3/4 of the link"
    nodes = level.get("nodes_per_switch", 1)
    switch = f"a switch for {nodes:,} nodes" if nodes > 1 else "a switch"
    if level.get("switch_reduces"):
        return f"{switch} that can add"
    return switch if nodes > 1 else None


def level_table(machine: MachineFacts) -> list[Column]:
    levels: list[Any] = machine["levels"]
    table = [
        *_filled("part", (level["name"] for level in levels), printable, False),
        *_filled("per node", _totals(levels), str),
        *_filled("link each way", (level["link_bandwidth"] for level in levels), _rates),
        *_filled("joined by", map(_joined_by, levels), str, False),
    ]
    columns: list[tuple[str, str, Callable[[Any], str]]] = [
        ("memory", "memory_bandwidth", _rates),
        ("cache", "cache_size", show_size),
        ("rate in cache", "cache_bandwidth", _rates),
        ("signalling across costs", "sync_overhead_s", show_time),
        ("cores", "cores", str),
    ]
    for title, key, shown in columns:
        table += _filled(title, (level[key] for level in levels), shown)
    return table if levels else []


def wiring_tables(machine: MachineFacts) -> list[list[Column]]:
    """For each level that a small matrix wires: how many links join each two parts."""
    tables = []
    for level in machine["levels"]:
        matrix, name = level.get("wiring", "switch"), printable(level["name"])
        if isinstance(matrix, list) and len(matrix) <= MAX_MATRIX_ROWS:
            table = [Column("links", [f"{name} {at}" for at in range(len(matrix))])]
            for at, column in enumerate(zip(*matrix, strict=False)):
                table.append(Column(str(at), [str(links or ABSENT) for links in column], True))
            tables.append(table)
    return tables


def slot_facts(machine: MachineFacts) -> list[tuple[str, str, str]]:
    """Each with its meaning, its value and its key."""
    facts = []
    for slot in machine.get("nic_slots", []):
        rate = f"{bytes_a_second(slot['link_bandwidth'])} each way"
        rate += ", 3/4 of it through a CPU" if slot["crosses_cpu"] else ""
        facts.append((f"PCIe link of NIC {', '.join(map(str, slot['nics']))}", rate, "nic_slots"))
    return facts
