"""`[cluster] node_file`: a node's parts and NICs from what hwloc, NCCL, RCCL or nvidia-smi writes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from emu.common.names import plain
from emu.common.textfiles import read_text
from emu.errors import ScenarioError
from emu.scenario.node_files import hwloc, nccl, nvidia_smi
from emu.scenario.node_files.node import NodeFile, Table

MAX_BYTES = 8 * 2**20
_KINDS = (
    "A node file is the output of `lstopo --of xml`, which has <topology>; the topology file of NCCL or "
    "RCCL, which has <system>; or the output of `nvidia-smi topo -m`."
)


def with_node_file(given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """`[cluster]` with what its file says, and the warnings. Keys that are given win, level by level."""
    path = Path(given["node_file"])
    node = _read(path)
    tables = {"": node.cluster} | {level["name"]: level for level in node.levels}
    changes, listed = {"": given}, given.get("levels", [])
    for level in listed if isinstance(listed, list | tuple) else [listed]:
        name = plain(str(level.get("name"))) if isinstance(level, dict) else ""
        if not name or name not in tables:
            known = ", ".join(level["name"] for level in node.levels)
            raise ScenarioError(
                f"beside node_file, each of levels must name one of the file's levels: {known}"
            )
        changes[name] = {plain(key): value for key, value in level.items()}
    _drop_what_no_longer_fits(tables, changes)
    assumed = [
        _setting(name, key, tables[name][key])
        for name, key in node.assumed
        if key in tables[name] and key not in changes.get(name, ())
    ]
    warnings = [
        f"{path.name} {remark.text}"
        for remark in node.remarks
        if not any(key in changes.get(name, ()) for name, key in remark.unless)
    ]
    if assumed:
        warnings.append(
            f"{path.name} does not give these figures, so they are assumed{node.basis}: "
            f"{', '.join(assumed)}. Set them under [cluster], or calibrate."
        )
    levels = [level | changes.get(level["name"], {}) for level in node.levels]
    return node.cluster | given | {"levels": levels}, warnings


def assumed_figures(path: Path) -> list[tuple[str, str]]:
    """Those that the file does not give: each as a level's name, or "", and a key."""
    return _read(path).assumed


def _drop_what_no_longer_fits(tables: dict[str, Table], changes: dict[str, Table]) -> None:
    for name, changed in changes.items():
        table = tables[name]
        if any(key in changed and changed[key] != table.get(key) for key in ("nics", "count")):
            tables[""].pop("nic_slots", None)
        if changed.get("wiring", "switch") != "switch":
            table.pop("switch_reduces", None)


def _setting(level: str, key: str, value: object) -> str:
    name = f"{level}.{key}" if level else key
    if isinstance(value, list | dict):
        return name
    return f"{name} = {'true' if value is True else value}"


def _read(path: Path) -> NodeFile:
    text = read_text(path, MAX_BYTES).strip()
    try:
        if nvidia_smi.is_matrix(text):
            return nvidia_smi.read(text)
        if not text.startswith("<"):
            raise ScenarioError(f"is not valid XML, and has no matrix of GPUs. {_KINDS}")
        return _read_xml(text)
    except ScenarioError as error:
        raise ScenarioError(f"{path} {error}") from None


def _read_xml(text: str) -> NodeFile:
    from defusedxml import DefusedXmlException, ElementTree

    try:
        root = ElementTree.fromstring(text)
    except DefusedXmlException:
        raise ScenarioError("declares XML entities, which are not read. Write them out.") from None
    except ElementTree.ParseError as error:
        raise ScenarioError(f"is not valid XML: {error}") from None
    reader = {"topology": hwloc.read, "system": nccl.read}.get(root.tag)
    if reader is None:
        raise ScenarioError(f"is XML of another kind: it begins with <{root.tag[:40]}>. {_KINDS}")
    try:
        return reader(root)
    except (ValueError, KeyError, ArithmeticError) as error:
        raise ScenarioError(f"has an attribute that is missing or is no number: {error}") from None
    except RecursionError:
        raise ScenarioError("nests its devices deeper than any PCIe tree") from None
