"""Loops that are recorded and priced for one lap only, and that the timer then goes round."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

FEWEST_LAPS = 3  # a shorter loop is written out
REPEATS_AN_OPERATION = 8  # in time and in memory, so many repeats cost what one recorded operation does


class NotRolledError(Exception):
    """The laps of some loop are not all alike, so it must be written out."""


class Body(NamedTuple):
    """One lap of one rank's loop."""

    first: int  # its operations, counted in the order in which they were written
    stop: int
    laps: int
    rounds: int  # of the loop, in one lap
    longer: bytes = b""  # for each operation and then each lap: whether it has one element more there


class Rolled(NamedTuple):
    """A schedule's bodies. Each is followed by at least one round that is written out."""

    body: np.ndarray  # for each operation, counted from 1. Body 0 has those that run once.
    laps: np.ndarray  # for each body
    rounds: np.ndarray
    longer: np.ndarray  # that of all bodies, after one that is unused
    longer_at: np.ndarray  # for each operation, where its laps begin there; or 0

    @classmethod
    def of(cls, bodies: list[Body], written: np.ndarray) -> Rolled:
        first, stop, laps, rounds = np.array([each[:4] for each in (Body(0, 0, 1, 1), *bodies)]).T
        steps, body, longer_at = np.zeros((3, len(written)), np.int32)
        steps[first] = np.arange(len(first))
        steps[stop] -= np.arange(len(first))
        body[written] = np.cumsum(steps)
        longer = bytearray(1)
        for each in (each for each in bodies if each.longer):
            longer_at[written[each.first : each.stop]] = range(
                len(longer), len(longer) + len(each.longer), each.laps
            )
            longer += each.longer
        return cls(body, laps, rounds, np.frombuffer(longer, np.int8), longer_at)

    def longer_laps(self, ops: np.ndarray) -> np.ndarray:
        """In how many laps each of these has one element more."""
        first, before = self.longer_at[ops], np.cumsum(self.longer, dtype=np.int32)
        return np.where(
            first, before[first - 1 + (first > 0) * self.laps[self.body[ops]]] - before[first - 1], 0
        )

    def without(self, rounds: int) -> Rolled:
        """Each loop that has more loses so many rounds."""
        fewer = self.laps - rounds // self.rounds
        return self._replace(laps=np.where(fewer > 0, fewer, self.laps))

    def check_pairs(self, rank: np.ndarray, match: np.ndarray) -> None:
        """Each lap must pair with the same lap of one body of each peer, as it would if written out."""
        ops = np.flatnonzero((self.body > 0) & (match >= 0))
        own, other = self.body[ops].astype(np.int64), self.body[match[ops]]
        peers = own << 32 | rank[match[ops]]
        order = np.argsort(peers, kind="stable")
        same_peer, same_body = (np.diff(column[order]) == 0 for column in (peers, other))
        if np.any(self.laps[own] != self.laps[other]) or np.any(same_peer & ~same_body):
            raise NotRolledError
