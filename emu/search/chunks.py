"""Settles how many chunks a ring or a chain cuts its vector into."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import inf, sqrt

from emu.schedule.recording import Writer
from emu.schedule.symmetry import shifts
from emu.search.context import Choice, Context
from emu.search.parameters import Ranges, one_of, whole
from emu.search.search import Search

_RING_CHUNKS = (1, 2, 4, 8, 16)
_WORTH_DOUBLING, _WORTH_SAYING = 0.99, 0.9  # the time with more chunks, as a share of the time without
_TIMED_TO_CHOOSE, _TIMED_TO_ADVISE = 10_000_000, 20_000  # operations
_SHORTEST_BLOCK = 1024  # in bytes: a shorter one costs its message's overhead, and chunks only add to that
_MESSAGE_COST = 16 * 1024  # in bytes: about a microsecond at 100 Gbit/s
_CHAIN_CHUNKS, _CHAIN_OPERATIONS = 1024, 4_000_000


def ring_in_chunks(context: Context, chunks: int | str | None, ring: Writer, in_order: bool = True) -> Choice:
    """`ring` takes `chunks`. None is the bare ring, and "auto" doubles the chunks while that is faster."""

    def cut(chunks: int) -> Choice:
        rings = 1 if context.goal.collective.has_blocks else chunks  # equal blocks are all cut alike
        symmetry = shifts(context.layout, context.layout.ranks * rings) if in_order else None
        return Choice(partial(ring, chunks=chunks), {"chunks": chunks}, symmetry=symmetry)

    if chunks is None:
        bare = cut(1)
        bare.parameters, bare.advice = {}, partial(_advice, context, cut)
        return bare
    if isinstance(chunks, str):
        one_of("chunks, unless it is a number,", chunks, "auto")
        return _fastest(context, cut)
    return cut(whole("chunks", chunks, most=1024))


def _fastest(context: Context, cut: Callable[[int], Choice]) -> Choice:
    search, best = Search(context, cut, _TIMED_TO_CHOOSE), 1
    for chunks in ring_ranges(context)["chunks"][1:]:
        if search.time(chunks) >= _WORTH_DOUBLING * search.time(best):
            break
        best = chunks
    choice = cut(best)
    if search.too_large:
        choice.warnings.append(f'chunks = "auto" stopped at {best}: with more, the ring is too long to time.')
    return choice


def _advice(context: Context, cut: Callable[[int], Choice]) -> str:
    if context.count * context.item_bytes < _SHORTEST_BLOCK * context.layout.ranks:
        return ""
    search = Search(context, cut, 0)
    two = search.time(2, _TIMED_TO_ADVISE)
    if two == inf or two >= _WORTH_SAYING * (one := search.time(1, _TIMED_TO_ADVISE)):
        return ""
    return (
        f'Try {{ name = "ring", chunks = "auto" }}: in two chunks, which keep the links busy, '
        f"this ring is {1 - two / one:.0%} quicker."
    )


def ring_ranges(context: Context) -> Ranges:
    return {"chunks": [c for c in _RING_CHUNKS if c == 1 or c * context.layout.ranks <= context.count]}


def chain_in_chunks(context: Context, chunks: int | None, chain: Writer) -> Choice:
    chunks = _balanced(context) if chunks is None else whole("chunks", chunks, most=1_000_000)
    filled = max(1, min(chunks, context.count))  # the rest would be empty
    return Choice(partial(chain, chunks=filled), {"chunks": chunks})


def chain_ranges(context: Context) -> Ranges:
    usual = _balanced(context)
    nearby = (min(max(1, round(usual * factor)), _most(context)) for factor in (1, 1 / 16, 1 / 4, 4, 16))
    return {"chunks": list(dict.fromkeys(nearby))}


def _balanced(context: Context) -> int:
    """More chunks fill the chain sooner and cost more messages: the square root balances the two."""
    links = max(context.layout.ranks - 2, 0)
    return max(
        1, min(round(sqrt(links * context.count * context.item_bytes / _MESSAGE_COST)), _most(context))
    )


def _most(context: Context) -> int:
    return max(1, min(_CHAIN_CHUNKS, context.count, _CHAIN_OPERATIONS // (2 * context.layout.ranks)))
