"""Who competes for a library's tuning file: only what that library has, as it runs it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.nccl_model import methods
from emu.algorithms.libraries.openmpi_algorithms import OPEN_MPI
from emu.common.names import plain
from emu.errors import ScenarioError
from emu.search.context import Context
from emu.search.registry import Algorithm

LIBRARIES = {"openmpi": "Open MPI", "nccl": "NCCL"}
_SEGMENT_BYTES, _MOST_SEGMENTS = (2**11, 2**13, 2**15, 2**17, 2**19), 1024
_LIKE_NCCLS = {"ring": "ring", "chain": "ring", "double_binary_tree": "tree"}


def entrants_for(
    library: str, context: Context, listed: Sequence[Algorithm]
) -> tuple[list[Algorithm], list[str]]:
    """The library's own forms of the listed algorithms, and warnings about those that it lacks."""
    collective, tables, lacking = context.goal.collective.name, list[dict[str, Any]](), list[str]()
    offered = _offered(library, context)
    for algorithm in listed:
        asked = {"name": algorithm.spelling, **algorithm.given}
        if library == "nccl" and algorithm.spelling in _LIKE_NCCLS and not algorithm.given:
            asked = {"name": "nccl", "algorithm": _LIKE_NCCLS[algorithm.spelling]}
        asked = {} if algorithm.spelling == "auto" else asked
        found = [asked | table for table in offered if _agrees(asked, table)]
        tables += [each for table in found for each in _segmented(table, context)]
        lacking += [algorithm.label] * (not found)
    if not tables:
        has = ", ".join(Algorithm.of(table, collective).label for table in offered)
        raise ScenarioError(
            f"{LIBRARIES[library]} does not have {', '.join(lacking)} for this {collective}. "
            f"Leave `algorithm` out, or list some of these: {has}"
        )
    warnings = [f"{', '.join(lacking)} did not compete: not in {LIBRARIES[library]} for this call"]
    return [Algorithm.of(table, collective) for table in tables], warnings * bool(lacking)


def _offered(library: str, context: Context) -> list[dict[str, Any]]:
    collective = context.goal.collective.name
    if library == "openmpi":
        return [each.ours for each in OPEN_MPI[collective].algorithms if each.runs(context.goal)]
    return [{"name": "nccl", **method._asdict()} for method in methods(Graph.of(context), collective)]


def _segmented(table: dict[str, Any], context: Context) -> list[dict[str, Any]]:
    """Open MPI's pipeline, for each size of segment. It pays for a message far more than for a few bytes."""
    if table["name"] != "chain" or "chunks" in table:
        return [table]
    size = max(context.count * context.item_bytes, 1)
    counts = {min(max(size // segment, 1), _MOST_SEGMENTS) for segment in (*_SEGMENT_BYTES, size)}
    return [table | {"chunks": chunks} for chunks in sorted(counts)]


def _agrees(asked: dict[str, Any], table: dict[str, Any]) -> bool:
    return all(plain(str(asked[key])) == str(table[key]) for key in asked.keys() & table.keys())
