"""The matrix that `nvidia-smi topo -m` prints, as people paste it."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import permutations

from emu.errors import ScenarioError
from emu.scenario.node_files import gpu_models
from emu.scenario.node_files.gpu_links import Gpu
from emu.scenario.node_files.gpu_models import Model
from emu.scenario.node_files.gpu_server import Server, check_count, describe
from emu.scenario.node_files.nics import MAX_PORTS, Nic
from emu.scenario.node_files.node import NodeFile, Port

# Colour codes, whose escape character is often lost or replaced on the way; and the bars of Markdown.
_DECORATION = re.compile(r"(?:\x1b|\^\[|\\x1b|\\033|\\e|\ufffd|␛)?\[[0-9;]*m|\|")
_FIRST_ROW = re.compile(r"\bGPU0[\s|]+X\b", re.I)
_CELL = re.compile(r"\s*(X|NV\d{1,3}|PIX|PXB|PHB|NODE|SYS|SOC)", re.I)  # a terminal may swallow a tab
_MOST_LINKS = 18
_WHOLE_BUNDLES = (8, 12, 18)  # all links of an A800, an A100 or an H100: only a switch gives each pair these


def is_matrix(text: str) -> bool:
    return bool(_FIRST_ROW.search(text)) and not re.search(r"<(system|topology)\b", text)


def read(text: str) -> NodeFile:
    names, rows, affinity = _matrix(_DECORATION.sub(" ", text))

    def between(one: int, other: int) -> str:
        return rows[min(one, other)][max(one, other)] if min(one, other) < len(rows) else "SYS"

    def near(one: int, other: int) -> bool:
        if max(one, other) < len(rows) and affinity[one] and affinity[one] == affinity[other]:
            return True
        return between(one, other) in ("PIX", "PXB", "PHB", "NODE")

    domains = _groups(len(names), near)
    outer = _groups(len(names), lambda *pair: between(*pair) in ("PIX", "PXB"))
    inner = _groups(len(names), lambda *pair: between(*pair) == "PIX")
    ports = [(Port(), Port(), Port()) for _ in names]
    paths = [(ports[outer[at]][0], ports[inner[at]][1], ports[at][2]) for at in range(len(names))]
    gpus = [Gpu(names[at], domains[at], paths[at]) for at in range(len(rows))]
    nics = [Nic(names[at], domains[at], paths[at]) for at in range(len(rows), len(names))]
    _add_links(gpus, rows)
    linked = any(gpu.peers or gpu.to_switch for gpu in gpus)
    basis = "their NVLinks" if linked else "their lack of NVLinks"
    node = describe(Server(gpus, nics, _model(gpus), basis, counts_ports=True))
    if linked:  # the matrix counts links, and does not tell their generation
        node.assumed[:0] = [
            ("gpu", key) for key in ("link_bandwidth", "switch_reduces") if key in node.levels[-1]
        ]
    return node


def _matrix(text: str) -> tuple[list[str], list[list[str]], list[str]]:
    """The columns' names, the GPUs' rows, and each GPU's cores or NUMA domain, or "" if it has none."""
    first_row = _FIRST_ROW.search(text)
    at = first_row.start() if first_row else 0
    *before, header = re.split(r"\bGPU0\b", text[:at], flags=re.I)
    if not before:
        raise ScenarioError("lacks the first line of `nvidia-smi topo -m`, which names the columns")
    columns = re.split(r"CPU\s+Affinity", header, flags=re.I)[0]
    names = ["GPU0", *re.findall(r"(?:GPU|NIC)\d+|\w[\w.-]*", columns, re.I)]
    gpus = sum(bool(re.fullmatch(r"GPU\d+", name, re.I)) for name in names)
    check_count(gpus)
    if len(names) - gpus > MAX_PORTS:
        raise ScenarioError(f"lists {len(names) - gpus:,} network ports, and the limit is {MAX_PORTS}")
    rows, affinity = [], []
    for number, name in enumerate(names[:gpus]):
        if not (label := re.compile(rf"\b{re.escape(name)}\b", re.I).search(text, at)):
            raise ScenarioError(f"has a column for {name}, but no row. Paste the whole matrix.")
        row, at = list[str](), label.end()
        while cell := _CELL.match(text, at):
            row.append(cell[1].upper())
            at = cell.end()
        rest = text[at:].partition("\n")[0].split()
        if len(row) != len(names):
            found = f', and then "{rest[0][:20]}"' if rest and len(row) < len(names) else ""
            raise ScenarioError(
                f"has {len(names)} columns, but the row of {name} has {len(row)} entries such as X, NV4, PIX "
                f"or SYS{found}. Paste the whole output of `nvidia-smi topo -m`."
            )
        if row[number] != "X" or row.count("X") > 1:
            raise ScenarioError(f"must have one X in the row of {name}, in that GPU's own column")
        rows.append(row)
        affinity.append(rest[0] if rest and rest[0][0].isdigit() else "")
    for one, other in permutations(range(gpus), 2):
        if rows[one][other] != rows[other][one]:
            raise ScenarioError(
                f"gives {rows[one][other]} from {names[one]} to {names[other]}, but {rows[other][one]} back"
            )
    return names, rows, affinity


def _groups(count: int, joined: Callable[[int, int], bool]) -> list[int]:
    """For each device, the first one that a chain of such pairs joins it to."""
    first = list(range(count))
    for one, other in permutations(range(count), 2):
        if first[one] < first[other] and joined(one, other):
            first = [first[one] if each == first[other] else each for each in first]
    return first


def _add_links(gpus: list[Gpu], rows: list[list[str]]) -> None:
    """Through a switch, each pair shows all the links that a GPU has."""
    pairs = {
        (one, other): int(rows[one][other][2:]) if rows[one][other].startswith("NV") else 0
        for one, other in permutations(range(len(gpus)), 2)
    }
    fewest, most = min(pairs.values(), default=0), max(pairs.values(), default=0)
    switched = fewest and (most * (len(gpus) - 1) > _MOST_LINKS or (most in _WHOLE_BUNDLES and len(gpus) > 2))
    for (one, other), links in pairs.items():
        if switched and most > 4:
            gpus[one].to_switch = max(gpus[one].to_switch, links)
        elif links:
            gpus[one].peers[gpus[other]] = links


def _model(gpus: list[Gpu]) -> Model:
    links = max(gpu.to_switch + sum(gpu.peers.values()) for gpu in gpus)
    if not links:
        return gpu_models.named("L40S")
    if links == 4:  # as one bridge, or as a link to each of four others
        return gpu_models.named("A40" if max(len(gpu.peers) for gpu in gpus) == 1 else "P100 SXM2")
    return gpu_models.named(
        "V100 SXM2 16 GB" if links <= 6 else "A100 SXM 80 GB" if links <= 12 else "H100 SXM"
    )
