"""One run's pictures: its timeline, its network and its trees."""

from __future__ import annotations

from collections import defaultdict
from itertools import groupby
from math import cos, hypot, pi, sin

from emu.common.units import show_time
from emu.reports.activity import LEVELS, stand_ins
from emu.reports.cells import percent
from emu.reports.html.markup import figure, key, text
from emu.results import Record, Training

MAX_TREES, _MAX_TREE_EDGES = 6, 128
_STATES = {
    "compute": "computing",
    "work": "copying, reducing, overhead",
    "send": "sending",
    "load": "link load",
}
_RADIUS = 150

Places = dict[str, tuple[float, float]]


def timeline(run: Record) -> str:
    activity = run.get("activity")
    if not activity:
        return ""
    rows = [(f"rank {row['rank']}", row, ("compute", "work", "send")) for row in activity["ranks"]]
    body, seen = [], set[str]()
    for name, row, known in rows + [(row["name"], row, ("load",)) for row in activity["links"]]:
        states = [state for state in known if row.get(state)]
        seen.update(states)
        steps = max((len(row[state]) for state in states), default=1)
        paths = "".join(_strip(state, row[state], line) for line, state in enumerate(states))
        box = f'viewBox="0 0 {steps} {LEVELS * max(len(states), 1)}" preserveAspectRatio="none"'
        body.append(f'<span title="{text(name)}">{text(name)}</span><svg {box}>{paths}</svg>')
    ticks = "".join(f"<span>{show_time(activity['duration_s'] * share)}</span>" for share in (0, 0.5, 1))
    totals = {"ranks": run.get("ranks") or 0, "links": (run.get("links") or {}).get("used", 0)}
    shown = [
        f"{'the busiest ' if kind == 'links' else ''}{len(activity[kind])} of {total:,} {kind}"
        for kind, total in totals.items()
        if len(activity[kind]) < total
    ]
    note = f" It shows {' and '.join(shown)}." if shown else ""
    note += f" {stand_ins(run)}".rstrip()
    if activity["duration_s"] < 0.9 * (run.get("predicted_s") or 0) and isinstance(run, Training):
        note += " Later steps repeat these."
    grid = f'<div class="timeline">{"".join(body)}<span></span><div class="ticks">{ticks}</div></div>'
    legend = key({state: meaning for state, meaning in _STATES.items() if state in seen})
    return figure("Timeline", f"Computed times. A gap is time spent waiting.{note}", grid + legend, wide=True)


def _strip(state: str, digits: str, line: int) -> str:
    floor = LEVELS * (line + 1)
    steps = "".join(f"V{floor - int(digit)}h{len(list(same))}" for digit, same in groupby(digits))
    return f'<path class="{state}" d="M0 {floor}{steps}V{floor}z"/>'


def network(run: Record) -> str:
    stored = run.get("links")
    if not stored or not (links := stored["busiest"]):
        return ""
    places, arrows = _places([link[:2] for link in links]), []
    hot = set()  # sites whose one node has their name, and whose NIC is the busiest link
    most = max(busy for *_, busy in links)
    for source, target, busy in sorted(links, key=lambda link: link[2]):
        kind, width = (
            "hot" if busy >= 0.98 * most else "load",
            (1 + 4 * min(busy, 1)) / (1 + len(places) / 40),
        )
        about = f"{text(source)} → {text(target)}: {percent(busy)}"
        if source != target:
            arrows.append(_arrow(places[source], places[target], kind, width, about))
        elif kind == "hot":
            hot.add(source)
    note = f" The busiest {len(links)} of {stored['used']:,} links." if len(links) < stored["used"] else ""
    legend = key({"hot": f"busiest, at {percent(most)}", "load": "others"})
    return figure(
        "Network", f"An arrow's width is its link's load.{note}", _graph(places, arrows, hot) + legend
    )


def trees(run: Record) -> str:
    found = sorted((run.get("plan") or {}).get("trees") or (), key=lambda tree: -tree["share"])
    drawn = [tree for tree in found[:MAX_TREES] if 0 < len(tree["edges"]) <= _MAX_TREE_EDGES]
    if not drawn:
        return (
            f"<p>Its {len(found)} trees are too large to draw. The JSON lists them.</p>"
            if any(tree["edges"] for tree in found)
            else ""
        )
    places = _circle(sorted({name for tree in drawn for edge in tree["edges"] for name in edge}), _RADIUS)
    pictures = []
    for tree in drawn:
        arrows = [
            _arrow(places[a], places[b], "load", 2.5, f"{text(a)} → {text(b)}") for a, b in tree["edges"]
        ]
        about = f"{percent(tree['share'])} of the tensor, to {text(tree['root'])}"
        about += "; back along another tree" if tree.get("broadcast_edges") else ""
        pictures.append(f"<div>{_graph(places, arrows, {tree['root']})}<small>{about}</small></div>")
    note = f" The largest {len(drawn)} of {len(found)}." if len(drawn) < len(found) else ""
    grid = f'<div class="trees">{"".join(pictures)}</div>'
    return figure("Trees", f"Sums flow along the arrows to the root.{note}", grid, wide=True)


def _places(edges: list[list[str]]) -> Places:
    """Round a circle, with each switch or site that has nodes of its own further in, beside them."""
    neighbours = defaultdict[str, set[str]](set)
    for a, b in edges:
        neighbours[a].add(b)
        neighbours[b].add(a)
    ordered = sorted(neighbours, key=lambda name: (len(name), name))
    leaves = {name: min(neighbours[name]) for name in ordered if len(neighbours[name]) == 1}
    hubs = [name for name in ordered if name not in leaves]
    owners = [name for name in hubs if name in leaves.values()]
    if not owners or len(hubs) - len(owners) > 1 or any(owner in leaves for owner in leaves.values()):
        return _circle(sorted(neighbours), _RADIUS)
    places = _circle(sorted(leaves, key=lambda name: owners.index(leaves[name])), _RADIUS)
    for hub in hubs:
        own = [places[name] for name, owner in leaves.items() if owner == hub]
        x, y = (sum(place[at] for place in own) for at in (0, 1))
        scale = 0.5 * _RADIUS / hypot(x, y) if own and len(owners) > 1 and hypot(x, y) > 1 else 0.0
        places[hub] = (x * scale, y * scale) if own or len(owners) > 1 else (0.4 * _RADIUS, 0.1 * _RADIUS)
    return places


def _circle(names: list[str], radius: float) -> Places:
    turn = 2 * pi / len(names)
    return {
        name: (radius * sin(turn * (at + 0.5)), -radius * cos(turn * (at + 0.5)))
        for at, name in enumerate(names)
    }


def _arrow(start: tuple[float, float], end: tuple[float, float], kind: str, width: float, about: str) -> str:
    """A shaft with half a head, to the right of the line, so that the two directions lie side by side."""
    length = hypot(end[0] - start[0], end[1] - start[1]) or 1.0
    dx, dy = (end[0] - start[0]) / length, (end[1] - start[1]) / length
    neck = length - 13 - 2 * width
    outline = ((7, 0), (length - 7, 0), (neck, 2 * width + 1.5), (neck, width), (7, width))
    corners = " ".join(
        f"{start[0] + dx * along - dy * (aside + 0.6):.1f},{start[1] + dy * along + dx * (aside + 0.6):.1f}"
        for along, aside in outline
    )
    return f'<polygon class="{kind}" points="{corners}"><title>{about}</title></polygon>'


def _graph(places: Places, arrows: list[str], hot: set[str]) -> str:
    marks, every = [], -(-len(places) // 24)
    for at, (name, (x, y)) in enumerate(places.items()):
        kind, radius = ("hot", 8) if name in hot else ("site", 5 if every == 1 else 3)
        title = f"<title>{text(name)}</title>"
        marks.append(f'<circle class="{kind}" cx="{x:.0f}" cy="{y:.0f}" r="{radius}">{title}</circle>')
        inner = hypot(x, y) < 0.9 * _RADIUS
        if inner or (at % every == 0 and at + every <= len(places)):
            anchor = "middle" if inner or abs(x) < 15 else "start" if x > 0 else "end"
            x, y = (x, y - 11) if inner else (x * 1.08, y * 1.1 + 4)
            label = text(name if len(name) <= 13 else name[:12] + "…")
            marks.append(f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{label}</text>')
    return f'<svg class="graph" viewBox="-260 -182 520 364" role="img">{"".join(arrows + marks)}</svg>'
