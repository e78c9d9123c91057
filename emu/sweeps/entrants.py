"""Who competes for a library's tuning file: its own choice, and what a file could ask of it instead."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from emu.algorithms.libraries import nccl_model
from emu.algorithms.libraries.library import Call
from emu.algorithms.libraries.nccl_graph import Graph
from emu.algorithms.libraries.openmpi_numbers import COMMUTATIVE, SAME_TYPES
from emu.algorithms.libraries.openmpi_offers import functions_of, offers, own_choice
from emu.common.names import plain
from emu.errors import ScenarioError
from emu.search.context import Context
from emu.search.registry import Algorithm

LIBRARIES = {"openmpi": "Open MPI", "nccl": "NCCL"}
_LIKE_NCCLS = {"ring": ("ring", "chain"), "tree": ("double_binary_tree",)}
_RISKS = {
    COMMUTATIVE: "is wrong for an operation that does not commute. If yours all do, add --commutative",
    SAME_TYPES: "fails if the ranks give different datatypes. If yours never do, add --same-types",
}


class _Entrant(NamedTuple):
    table: dict[str, Any]
    likes: Sequence[str] = ()  # the textbook algorithms by which a scenario may ask for it
    assumes: str = ""

    def answers(self, algorithm: Algorithm) -> bool:
        if algorithm.spelling != self.table["name"]:
            return algorithm.spelling in ("auto", *self.likes)
        return all(plain(str(value)) == str(self.table.get(key)) for key, value in algorithm.given.items())


def entrants_for(
    library: str, context: Context, listed: Sequence[Algorithm], assumed: Collection[str]
) -> tuple[list[Algorithm], list[str]]:
    """The library's own choice, then its forms of the listed algorithms; and warnings about the others."""
    collective, title = context.goal.collective.name, LIBRARIES[library]
    own, offered = _of_open_mpi(context) if library == "openmpi" else _of_nccl(context)
    safe = [each for each in offered if each.assumes in ("", *assumed)]
    entrants, reasons = list[_Entrant](), list[str]()
    for algorithm in listed:
        found = [each for each in safe if each.answers(algorithm)]
        risks = [each.assumes for each in offered if each.answers(algorithm) and each not in found]
        entrants += found
        if risks and not found:
            reasons.append(f"{title}'s {algorithm.label} {_RISKS[risks[0]]}")
        elif not found:
            reasons.append(f"{title} does not have {algorithm.label} for this {collective}")
    if not entrants:
        has = ", ".join(dict.fromkeys(each.table["algorithm"] for each in safe))
        raise ScenarioError(f"{'. '.join(reasons)}. Without `algorithm`, these compete: {has}")
    tables = {table["label"]: table for table in (*own, *(each.table for each in entrants))}
    warnings = [f"an algorithm did not compete: {reason}" for reason in reasons]
    return [Algorithm.of(table, collective) for table in tables.values()], warnings


def _of_open_mpi(context: Context) -> tuple[list[dict[str, Any]], list[_Entrant]]:
    call, own, offered = Call.of(context), [], []
    for function in functions_of(call.collective):
        name = own_choice(function, call)
        own.append({"name": "openmpi", "label": name, "algorithm": name})
        for offer in offers(function, call):
            table: dict[str, Any] = {
                "name": "openmpi",
                "label": offer.label,
                "algorithm": offer.algorithm.name,
            }
            if offer.segment:
                table["segment_size"] = offer.segment
            offered.append(_Entrant(table, [offer.algorithm.like], offer.assumes))
    return own, offered


def _of_nccl(context: Context) -> tuple[list[dict[str, Any]], list[_Entrant]]:
    def table(method: nccl_model.Method) -> dict[str, Any]:
        return {"name": "nccl", "label": ",".join(method), **method._asdict()}

    graph, collective = Graph.of(context), context.goal.collective.name
    usable = nccl_model.methods(graph, collective)
    own = nccl_model.best(graph, collective, usable, context.count * context.item_bytes)
    return [table(own)], [_Entrant(table(each), _LIKE_NCCLS.get(each.algorithm, ())) for each in usable]


def nccls_own_choices(context: Context) -> list[tuple[int, str]]:
    """Each from the size at which NCCL turns to it. Its tuner's table has no way to leave a size to NCCL."""
    graph, collective = Graph.of(context), context.goal.collective.name
    usable, choices = nccl_model.methods(graph, collective), list[tuple[int, str]]()
    for size in (0, *(2**power for power in range(6, 41))):
        label = ",".join(nccl_model.best(graph, collective, usable, size))
        if not choices or choices[-1][1] != label:
            choices.append((size, label))
    return choices
