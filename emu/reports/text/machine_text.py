"""A machine in the terminal. The web page draws the same tables and the same tree of parts."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from emu.common.units import show_rate, show_speed, show_time
from emu.reports.cells import Column, aligned, counted, printable, span
from emu.reports.text.machine_parts import (
    Box,
    bytes_a_second,
    level_table,
    node_box,
    slot_facts,
    wiring_tables,
)
from emu.results.machine import LinkKind, MachineFacts, NetworkFacts, NodeKind

MAX_LINES, MAX_LINKS = 24, 40  # of a node's tree of parts; of the list of a graph's links


def node_title(machine: MachineFacts, kind: NodeKind) -> str:
    if kind["nodes"] == machine["nodes"]:
        return "Each node" if machine["nodes"] > 1 else "The node"
    more = f" and {kind['nodes'] - 1:,} more like it" if kind["nodes"] > 1 else ""
    return printable(kind["first"]) + more


def node_facts(machine: MachineFacts, kind: NodeKind) -> list[tuple[str, str, str]]:
    """Each with its meaning, its value and its key. Later kinds have only what differs from the first."""
    first = machine["node_kinds"][0]
    return [fact for fact in _facts(machine, kind) if kind is first or fact not in _facts(machine, first)]


def _facts(machine: MachineFacts, kind: NodeKind) -> list[tuple[str, str, str]]:
    nic, memory, speed = kind["nic_bandwidth"], kind["memory_bandwidth"], kind["cpu_speed"]
    nics = f"{len(machine['nics'])} × " if len(machine["nics"]) > 1 else ""
    direct = any(set(link["between"]) == {"node"} for link in machine["network"]["link_kinds"])  # a torus
    facts = [
        (
            "all its links together" if direct else "network card (NIC)",
            "no limit" if nic is None else f"{nics}{show_rate(nic)} each way",
            "bandwidth",
        ),
        *slot_facts(machine),
        ("a rank copies or reduces", bytes_a_second(kind["core_bandwidth"]), "core_bandwidth"),
        ("its memory reads and writes", bytes_a_second(memory) if memory else "", "memory_bandwidth"),
        ("sending to another node costs", show_time(kind["message_overhead_s"]), "message_overhead"),
        ("signalling in the node costs", show_time(kind["sync_overhead_s"]), "sync_overhead"),
        ("a rank computes", show_speed(kind["flops"]), "flops"),
        ("relative speed of its cores", f"{speed:g}" if speed != 1 else "", "cpu_speed"),
        ("ranks are placed", printable(machine["binding"]) if machine["levels"] else "", "binding"),
    ]
    return [fact for fact in facts if fact[1]]


def link_table(network: NetworkFacts, most: int) -> list[Column]:
    """A graph's links. One that is the same in both directions is listed once."""
    links = {
        (link["source"], link["target"]): link for link in network["links"] if link["latency_s"] is not None
    }
    rows, listed = [], set()
    for (source, target), link in links.items():
        back = links.get((target, source))
        both = bool(back and (back["bandwidth"], back["latency_s"]) == (link["bandwidth"], link["latency_s"]))
        if not (both and (target, source) in listed):
            listed.add((source, target))
            ends = printable(f"{source} {'↔' if both else '→'} {target}")
            rows.append((ends, show_rate(link["bandwidth"]), show_time(link["latency_s"] or 0.0)))
    if len(rows) > most:
        rows[most:] = [(f"and {len(rows) - most:,} more", "", "")]
    titles = ("link", "bandwidth", "latency")
    return [Column(title, [row[at] for row in rows], at > 0) for at, title in enumerate(titles) if rows]


def tier_lines(network: NetworkFacts) -> list[str]:
    """The kinds of switch from the top down to the nodes, with the links that join them."""
    lines, order = [], [tier["name"] for tier in network["tiers"]]
    for height, tier in reversed(list(enumerate(network["tiers"]))):
        lines.append(f"{tier['count']:,} × {tier['name']}")
        for kind in sorted(network["link_kinds"], key=lambda kind: len(set(kind["between"]))):
            ends = set(kind["between"])
            if ends == {tier["name"]}:
                lines.append(f"  ↔ joined to each other by {_links(kind)}")
            elif tier["name"] in ends and ends <= set(order[: height + 1]):
                far = "" if order[height - 1] in ends else f", down to the tier {min(ends - {tier['name']})}"
                lines.append(f"  │ {_links(kind)}{far}")
    if latency := network["latency_s"]:
        lines += ([""] if lines else []) + [
            f"Latency from the first node to others: {span(*map(show_time, latency))}"
        ]
    return list(map(printable, lines))


def _links(kind: LinkKind) -> str:
    number, rates = kind["directed_links"], span(*map(show_rate, kind["bandwidth"]))
    if kind["key"] == "links" or number % 2:  # a graph's links may run one way only
        return f"{counted(number, 'one-way link')} of {rates} ({kind['key']})"
    return f"{counted(number // 2, 'link')} of {rates} each way ({kind['key']})"


def unlisted(machine: MachineFacts) -> list[str]:
    rest = machine["nodes"] - sum(kind["nodes"] for kind in machine["node_kinds"])
    return [f"Not shown: {counted(rest, 'node')} of still other kinds."] if rest > 0 else []


def _tree(box: Box, lead: str = "", below: str = "") -> Iterator[tuple[str, str, str]]:
    yield lead + box.title, box.ranks, "; ".join(box.notes)
    for at, part in enumerate(box.inside, 1):
        last = at == len(box.inside)
        yield from _tree(part, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))


def _untitled(rows: Iterable[tuple[str, ...]]) -> str:
    return aligned([Column("", list(cells)) for cells in zip(*rows, strict=True)]).removeprefix("\n")


def machine_as_text(machine: MachineFacts) -> str:
    network = machine["network"]
    sections = [("Network", ["\n".join(tier_lines(network)), aligned(link_table(network, MAX_LINKS))])]
    sections.append(("Parts of a node", list(map(aligned, [level_table(machine), *wiring_tables(machine)]))))
    for kind in machine["node_kinds"]:
        facts = ((meaning, value, f"({key})") for meaning, value, key in node_facts(machine, kind))
        tree = _tree(node_box(machine, kind, MAX_LINES))
        sections.append((node_title(machine, kind), [_untitled(tree), _untitled(facts)]))
    paragraphs = [printable(machine["heading"])]
    for title, blocks in sections:
        if body := "\n\n".join(filter(None, blocks)):
            paragraphs.append("\n".join([title, *(f"  {line}".rstrip() for line in body.split("\n"))]))
    return "\n\n".join(paragraphs + unlisted(machine))
