"""Fits the figures of emu/software/ to published rows, along critical paths that were timed once."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from published_paths import PARTS
from scipy.optimize import least_squares

from emu.software import cores, ranges
from emu.software.libraries import LIBRARIES, MPIS
from emu.software.protocols import NCCL
from emu.software.transports import NS, TRANSPORTS, US

_PULL = 0.2  # towards a figure's source: to move it by a factor of e must gain as much as a few rows lose
_NEAR = 0.15  # errors beyond this count less and less, since published runs have cliffs and faults
# The share of the rows that may lie outside their range. It is larger where each row would cost more width.
_OUTSIDE = {"gpus": 0.03, "few nodes": 0.12, "many nodes": 0.07}
_RDMA = tuple(name for name in TRANSPORTS if name not in ("tcp", "efa"))
_SYNCS = {"sync": 1, "rendezvous": 1, "hop": 1, "start": 1}
_WORK = {"core": -1, "unpacking": -1}


class Figure(NamedTuple):
    table: str  # library, habits, cores, transport or protocol
    entries: tuple[str, ...]  # the libraries, transports or protocols that share it
    field: str
    source: float  # where the fit starts: NCCL's own tables, or a round figure that is usual for MPI
    powers: dict[str, float]  # the parts of a time that follow it

    def __str__(self) -> str:
        return f"{self.field} ({', '.join(self.entries)})"

    def _tables(self) -> list[tuple[dict, object]]:
        if self.table == "cores":
            return [(vars(cores), "CORES")]
        if self.table == "protocol":
            return [(NCCL, tuple(entry.split())) for entry in self.entries]
        return [(TRANSPORTS if self.table == "transport" else LIBRARIES, entry) for entry in self.entries]

    def get(self) -> float:
        table, key = self._tables()[0]
        return getattr(table[key].habits if self.table == "habits" else table[key], self.field)

    def set(self, value: float) -> None:
        for table, key in self._tables():
            change = {self.field: value}
            if self.table == "habits":
                change = {"habits": table[key].habits._replace(**change)}
            table[key] = table[key]._replace(**change)

    def exponents(self, rows: pd.DataFrame) -> np.ndarray:
        """For each row and part."""
        column = self.table if self.table in ("transport", "protocol") else "library"
        applies = rows[column].isin(self.entries).to_numpy() * 1.0
        if self.field == "growth":
            applies *= rows.generation.to_numpy()
        return np.outer(applies, [self.powers.get(part, 0) for part in PARTS])


FIGURES = [
    Figure("library", MPIS, "call_overhead", 500 * NS, {"call_overhead": 1}),
    Figure("library", MPIS, "message_overhead", 300 * NS, {"message_overhead": 0.75}),
    Figure("library", MPIS, "handshake", 5 * US, {"handshake": 1}),
    Figure("library", MPIS, "sync_overhead", 700 * NS, _SYNCS),
    Figure("library", MPIS, "copy_overhead", 40 * NS, {"copy_overhead": 1}),
    Figure("library", MPIS, "passes", 2, {"core": 1, "unpacking": 1, "memory": 1, "link": 1}),
    Figure("habits", MPIS, "rendezvous", 3, {"rendezvous": 1}),
    Figure("habits", MPIS, "unpacking", 1.5, {"unpacking": 1}),
    Figure("habits", MPIS, "blocks_start", 4, {"start": 1}),
    Figure("habits", MPIS, "collisions", 0.2, {"collisions": 1}),
    Figure("cores", MPIS, "rate", 7e9, _WORK),
    Figure("cores", MPIS, "growth", 0.5, _WORK),
    Figure("transport", ("infiniband", "omnipath"), "latency", 1.2 * US, {"latency": 1}),
    Figure("transport", _RDMA, "message_gap", 30 * NS, {"gap": 1}),
    Figure("library", ("nccl",), "call_overhead", 6.6 * US, {"call_overhead": 1}),
    Figure("library", ("nccl",), "message_overhead", 900 * NS, {"message_overhead": 0.9}),
    Figure("library", ("nccl",), "handshake", 1 * US, {"handshake": 1}),
    Figure("library", ("nccl",), "sync_overhead", 600 * NS, _SYNCS),
    Figure("library", ("nccl",), "link_share", 0.8, {"link": -1}),
    Figure("protocol", ("p2p simple",), "link_share", 1, {"link": -1}),
    Figure("protocol", ("ring simple", "tree simple"), "start", 3, {"start": 1}),
    Figure("protocol", ("ring ll128", "ring simple"), "post", 5.5, {"message_overhead": 1}),
]


class Paths:
    """The rows' times at other figures than those that they were timed with, which are the present ones."""

    def __init__(self, rows: pd.DataFrame, figures: list[Figure] = FIGURES) -> None:
        self.rows, self._parts = rows, rows[list(PARTS)].to_numpy()
        self._exponents = np.stack([figure.exponents(rows) for figure in figures], axis=-1)
        self._timed, self._sources = np.log([[each.get(), each.source] for each in figures]).T

    def seconds(self, values: np.ndarray) -> np.ndarray:
        return (self._parts * np.exp(self._exponents @ (np.log(values) - self._timed))).sum(axis=1)

    def fit(self, seen: np.ndarray) -> np.ndarray:
        """The figures' values. Every machine counts alike, however many rows it has."""
        parts, exponents = self._parts[seen], self._exponents[seen]
        measured, weights = self.rows.measured.to_numpy()[seen], np.sqrt(_weights(self.rows[seen]))

        def errors(logs: np.ndarray) -> np.ndarray:
            error = np.log((parts * np.exp(exponents @ (logs - self._timed))).sum(axis=1) / measured)
            loss = 2 * _NEAR**2 * np.log1p((error / _NEAR) ** 2) + _NEAR * (np.hypot(error, 0.1) - 0.1)
            return np.concatenate((weights * np.sign(error) * np.sqrt(loss), _PULL * (logs - self._sources)))

        return np.exp(least_squares(errors, self._sources, xtol=1e-4, ftol=1e-4).x)


def fit_spreads(rows: pd.DataFrame) -> dict[str, ranges.Spread]:
    """A part's factors are quantiles of measured over predicted, where a row counts by that part's share."""
    spreads, rows = {}, rows[~rows.rooted]
    for kind, own in rows.groupby(list(map(ranges.kind_of, rows.library, rows.nodes))):
        ratios = own.measured / own.seconds
        quantiles = [_OUTSIDE[kind] / 2, 1 - _OUTSIDE[kind] / 2]
        ends = [
            np.quantile(ratios, quantiles, weights=own[f"on_{part}"] / own.seconds, method="inverted_cdf")
            for part in ranges.Spent._fields
        ]
        spreads[kind] = ranges.Spread(*(ranges.Spent(*end) for end in np.transpose(ends).round(2).tolist()))
    return spreads


def _weights(rows: pd.DataFrame) -> np.ndarray:
    return 1 / rows.groupby("machine").seconds.transform("size").to_numpy()
