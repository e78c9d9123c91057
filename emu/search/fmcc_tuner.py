"""Picks the settings of FMCC-RT that the user left open: an estimate proposes, and the timer decides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from heapq import nsmallest
from itertools import product
from math import inf, isqrt
from typing import Any

from emu.search.context import Choice, Context
from emu.search.fmcc_model import Estimate, Settings
from emu.search.search import Search

_MOST_SLICES, _FIRST_TRIALS, _PROPOSALS, _HOPELESS = 512, 13, 3, 1.5
_FELT, _LONG_SCHEDULE = 200_000, 3_000_000  # operations
_MANY_CHUNKS = 32_768  # over all nodes: their flows all share links, which is the timer's dearest work
_RUNNABLE_RANKS = 4096  # up to here a schedule may be proved and run, which takes all of its ranks
_WINDOWS = (1, 2, 4, 16)
# Each move changes one of these groups of settings in the best so far.
_MOVES = (
    *(("slices_per_chunk",), ("shape", "radix"), ("slice_count", "slices_per_chunk"), ("window",)),
    *(("slice_count",), ("leaders",), ("radix",)),
)


def tune(context: Context, given: dict[str, Any], settle: Callable[[Settings], Choice]) -> Settings:
    ranks = context.layout.ranks
    search = Search(context, settle, 150_000 if ranks <= 128 else 500_000)
    for folded in (True, False) if ranks > _RUNNABLE_RANKS else (False,):
        proposer = _Proposer(context, given, search, folded)
        best = min(_candidates(context, given, ()), key=proposer.guess)
        if not context.count:
            break
        if not folded:
            best = _descend(proposer, best, 30_000 if ranks <= 32 else 150_000 if ranks <= 128 else 400_000)
        # Timing a first guess that leaves no budget for a second serves only to see whether it folds.
        if not (folded or search.timed) and 2 * proposer.operations(best) > search.left:
            break
        if search.time(best, round(2 * proposer.operations(best)) + _FELT) < inf:
            return search.improve(best, [partial(proposer.promising, move) for move in _MOVES])
    return best


class _Proposer:
    """Ranks settings by the estimate. With `folded`, only one node of each class will be timed."""

    def __init__(
        self, context: Context, given: dict[str, Any], search: Search[Settings], folded: bool
    ) -> None:
        self._context, self._given, self._folded = context, given, folded
        self._estimate, self.search = Estimate(context), search

    def operations(self, settings: Settings) -> float:
        return self._estimate.operations(settings) / (settings.copies if self._folded else 1)

    def worth(self, settings: Settings, seconds: float) -> float:
        """Operations cost host time. Twice as many must gain 0.5 %, or 4 % where that time is felt."""
        count = self.operations(settings)
        nodes = self._context.layout.nodes / (settings.copies if self._folded else 1)
        chunks = self._context.count / (settings.slice_count * settings.slices_per_chunk)
        too_long = max(1, count / _LONG_SCHEDULE, chunks * nodes / _MANY_CHUNKS)
        return seconds * count**0.007 * max(1, count / _FELT) ** 0.05 * too_long

    def guess(self, settings: Settings) -> float:
        return self.worth(settings, self._estimate.seconds(settings))

    def rivals(self, move: tuple[str, ...], best: Settings, most_operations: float) -> Iterator[Settings]:
        freed = (*move, "leaders", "window")
        kept = {key: value for key, value in best._asdict().items() if key not in freed}
        for rival in _candidates(self._context, kept | self._given, move):
            if rival != best and rival not in self.search.timed and self.operations(rival) <= most_operations:
                yield rival

    def promising(self, move: tuple[str, ...], best: Settings) -> list[Settings]:
        """The best by the estimate; and the shortest, since the estimate knows nothing of jitter."""
        rivals, hopeless = list(self.rivals(move, best, self.search.left)), _HOPELESS * self.guess(best)
        likely = [
            rival for rival in nsmallest(_PROPOSALS, rivals, self.guess) if self.guess(rival) <= hopeless
        ]
        return likely + nsmallest(1, rivals, self.operations)


def _descend(proposer: _Proposer, best: Settings, budget: float) -> Settings:
    """A few cheap trials, one for each move. They end on the choice of version 0.1.0, so none is slower."""
    search, hopeless, worth = proposer.search, 1.25 * proposer.guess(best), dict[Settings, float]()
    for move in (_MOVES[:4] * _FIRST_TRIALS)[: 2 * _FIRST_TRIALS]:
        left = budget - (0 if worth else proposer.operations(best))
        rival = min(proposer.rivals(move, best, left), key=proposer.guess, default=None)
        if rival is None or proposer.guess(rival) > hopeless:
            continue
        for settings in (rival,) if worth else (best, rival):
            if (seconds := search.time(settings, _LONG_SCHEDULE)) == inf:
                return best  # a larger algorithm around this one is too long to time
            worth[settings] = proposer.worth(settings, seconds)
            budget -= proposer.operations(settings)
        best = min(worth, key=worth.__getitem__)
        if len(worth) == _FIRST_TRIALS:
            break
    return best


def _candidates(context: Context, given: dict[str, Any], move: tuple[str, ...]) -> Iterator[Settings]:
    """The window and the leaders are as many as can be used, unless the move is about them."""
    count, ranks = max(context.count, 1), min(context.layout.sizes)
    switches = given["rotate"], given["move_root"], given["overlap"]
    windows = _WINDOWS if "window" in move else _WINDOWS[-1:]

    def either(name: str, values: Iterable[Any]) -> list[Any]:
        return [given[name]] if name in given else sorted(set(values))

    networks = [
        (shape, radix)
        for shape in either("shape", shapes(context.layout.nodes))
        for radix in either("radix", (min(k, max(shape[2], 2)) for k in (2, 4, 8, 16, 32)))
    ]
    cuts = _doublings(ranks, max(ranks, _MOST_SLICES))
    for length in either("slice_count", (-(-count // cut) for cut in cuts)):
        slices = -(-count // length)
        # Where no ranks share a node, slices mean nothing but the chunks that they make.
        plain = context.layout.ranks == context.layout.nodes and "slice_count" not in given
        for per_chunk in either("slices_per_chunk", [1] if plain else [*_doublings(ranks, slices), slices]):
            chunks = -(-slices // per_chunk)
            most = min(ranks, chunks)
            for leaders in either("leaders", _doublings(most, most) if "leaders" in move else [most]):
                open_windows = either("window", (min(window, -(-chunks // leaders)) for window in windows))
                for (shape, radix), window in product(networks, open_windows):
                    yield Settings(shape, radix, length, per_chunk, leaders, window, *switches)


def _doublings(ranks: int, most: int) -> list[int]:
    """Powers of two up to one round of `ranks`, and then whole rounds."""
    powers = [1 << power for power in range(most.bit_length())]
    return [k for k in powers if k < ranks] + [ranks * k for k in powers if ranks * k <= most]


def shapes(nodes: int) -> list[tuple[int, int, int]]:
    """Every way to make two rings and a tree of the nodes. A lone ring is the first one."""
    low = [size for size in range(1, isqrt(nodes) + 1) if nodes % size == 0]
    sizes = sorted({*low, *(nodes // size for size in low)})
    return [
        (a, b, nodes // (a * b)) for a in sizes for b in sizes if nodes % (a * b) == 0 and (a > 1 or b == 1)
    ]
