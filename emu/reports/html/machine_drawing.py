"""A machine on the web page: its network as a picture, and each kind of node as boxes within boxes."""

from __future__ import annotations

from collections import Counter, defaultdict
from statistics import fmean

from emu.common.units import show_rate
from emu.reports.html.markup import figure, html_table, text
from emu.reports.text import machine_parts, machine_text
from emu.reports.text.machine_parts import Box
from emu.results.machine import LinkFacts, MachineFacts, NetworkFacts

MAX_BOXES, MAX_VERTICES, MAX_LINKS = 100, 300, 500
_WIDTH, _HEIGHT = 520, 300

Places = dict[str, tuple[float, float]]


def machine_as_html(machine: MachineFacts) -> str:
    network = machine["network"]
    tiers = text("\n".join(machine_text.tier_lines(network)))
    figures = [_picture(network), figure("Switches and links", "", f"<pre>{tiers}</pre>") if tiers else ""]
    for title, table in (
        ("Links between sites", machine_text.link_table(network, MAX_LINKS)),
        ("Parts of a node", machine_parts.level_table(machine)),
        *(("Links between parts", table) for table in machine_parts.wiring_tables(machine)),
    ):
        figures.append(
            figure(title, "", html_table(table, MAX_LINKS + 1), wide=len(table) > 3) if table else ""
        )
    for kind in machine["node_kinds"]:
        facts = "".join(
            f"<dt>{meaning}</dt><dd>{text(value)} <small>({key})</small></dd>"
            for meaning, value, key in machine_text.node_facts(machine, kind)
        )
        body = f"{_boxes(machine_parts.node_box(machine, kind, MAX_BOXES))}<dl>{facts}</dl>"
        figures.append(figure(machine_text.node_title(machine, kind), "", body, wide=bool(machine["levels"])))
    notes = "".join(f'<p class="note">{text(note)}</p>' for note in machine_text.unlisted(machine))
    return f'<div class="figures">{"".join(figures)}</div>{notes}'


def _boxes(box: Box) -> str:
    notes = "".join(f" <mark>{text(note)}</mark>" for note in box.notes)
    inside = f"<div>{''.join(map(_boxes, box.inside))}</div>" if box.inside else ""
    title = f"<b>{text(box.title)}</b> <small>{text(box.ranks)}</small>"
    return f'<div class="part">{title}{notes}{inside}</div>'


def _picture(network: NetworkFacts) -> str:
    rates = {_ends(link): link["bandwidth"] for link in network["links"]}
    names = list(dict.fromkeys(end for link in network["links"] for end in (link["source"], link["target"])))
    if not 0 < len(names) <= MAX_VERTICES:
        return ""
    tiers = [tier["name"] for tier in network["tiers"]]
    height = {
        name: tiers.index(tier) if (tier := network["tier_of"].get(name)) in tiers else 0 for name in names
    }
    flat = any(height[a] == height[b] for a, b in rates)
    places = _by_distance(list(rates)) if flat else _by_tier(height, list(rates))
    fastest, thin = max(rates.values()) or 1.0, 1 + len(rates) / 100
    marks = [
        f'<path class="wire" d="M{places[a][0]:.0f} {places[a][1]:.0f}'
        f'L{places[b][0]:.0f} {places[b][1]:.0f}" '
        f'stroke-width="{(0.7 + 3.3 * rate / fastest) / thin:.1f}">'
        f"<title>{text(a)} – {text(b)}: {show_rate(rate)}</title></path>"
        for (a, b), rate in rates.items()
    ]
    crowd, bottom = Counter(height.values()), max(y for _, y in places.values())
    letters = {level: max(len(name) for name in names if height[name] == level) for level in crowd}
    named = {
        level: crowd[level] <= 20 if flat else crowd[level] * (min(letters[level], 13) + 2) * 7 <= _WIDTH + 60
        for level in crowd
    }
    for name, (x, y) in places.items():
        title = f"<title>{text(name)}</title>"
        kind, radius = "send" if height[name] else "site", 6 if crowd[height[name]] <= 32 else 2.5
        marks.append(f'<circle class="{kind}" cx="{x:.0f}" cy="{y:.0f}" r="{radius}">{title}</circle>')
        if named[height[name]]:
            marks.append(
                _label(x, y - 11 if height[name] else y + 20, name if len(name) <= 13 else name[:12] + "…")
            )
    if tiers and not named.get(0, True):
        marks.append(_label(_WIDTH / 2, bottom + 22, f"{crowd[0]} × {tiers[0]}"))
    box = f"-50 -28 {_WIDTH + 100} {bottom + 56:.0f}"
    svg = f'<svg class="graph" viewBox="{box}" role="img">{"".join(marks)}</svg>'
    return figure("Network", "A thicker line is a faster link. Point at anything for its name.", svg)


def _ends(link: LinkFacts) -> tuple[str, str]:
    """The same for both of its directions, which are drawn as one line."""
    return min(link["source"], link["target"]), max(link["source"], link["target"])


def _label(x: float, y: float, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="middle">{text(words)}</text>'


def _by_tier(height: dict[str, int], edges: list[tuple[str, str]]) -> Places:
    """In rows with the nodes lowest, and each switch above what it serves."""
    neighbours, places = defaultdict(list), Places()
    for a, b in edges:
        neighbours[a].append(b)
        neighbours[b].append(a)
    levels = sorted(set(height.values()))
    for at, level in enumerate(levels):
        row = [name for name in height if height[name] == level]
        row.sort(
            key=lambda name: round(fmean([places[n][0] for n in neighbours[name] if n in places] or [0]))
        )
        y = (len(levels) - 1 - at) * min(90, _HEIGHT / len(levels))
        places |= {name: (_WIDTH * (place + 0.5) / len(row), y) for place, name in enumerate(row)}
    return places


def _by_distance(edges: list[tuple[str, str]]) -> Places:
    """With neighbours close together."""
    import networkx

    found = networkx.kamada_kawai_layout(networkx.Graph(edges))
    return {name: (_WIDTH * (x + 1) / 2, _HEIGHT * (y + 1) / 2) for name, (x, y) in found.items()}
