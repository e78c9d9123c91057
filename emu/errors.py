"""The errors that users catch. Each knows its exit status and its `kind` in a result."""

from __future__ import annotations

from typing import Any


class EmuError(Exception):
    """Base of every error that smp-emu raises on purpose."""

    kind = "failed"
    exit_status = 3

    def __init__(self, message: str, rank: int | None = None) -> None:
        super().__init__(message)
        self.rank = rank

    def as_dict(self) -> Any:
        """A result's `error`. Its type is `emu.results.parts.Failure`, which is too heavy to import here."""
        return {"kind": self.kind, "rank": self.rank, "message": str(self)}


class ScenarioError(EmuError):
    """Bad input: a scenario, an argument or a file that it names."""

    kind = "bad_input"
    exit_status = 2


class CapacityError(ScenarioError):
    """The run cannot fit on this host, or is past a stated limit."""

    kind = "too_large"


class CheckError(EmuError):
    """The checker found that a schedule is not a correct collective."""

    kind = "wrong_algorithm"
    exit_status = 1


class MismatchError(EmuError):
    """Ranks disagree on the size, type, operation or order of their calls."""

    kind = "mismatch"


class DeadlockError(EmuError):
    """Ranks wait for each other, and none can go on."""

    kind = "deadlock"


class MistakeError(EmuError):
    """A program breaks a rule of its library, as by writing to a buffer whose call is under way."""

    kind = "mistake"


class ScheduleDeadlockError(CheckError, DeadlockError):
    """A deadlock found in a schedule, before any process has run it."""

    kind = "deadlock"
    exit_status = 3


class RankFailedError(EmuError):
    """A rank died, raised, or left while others needed it. `rank` says which."""

    kind = "rank_failed"


class RankTimeoutError(RankFailedError):
    """A rank made no progress for the whole timeout."""

    kind = "timeout"


class CallTimeoutError(EmuError):
    """A rank's wait for a call ran out of the emulated time that it was given. The job goes on."""

    kind = "timeout"


class RankLeftError(RankFailedError, MismatchError):
    """A rank ended without a call that the others made."""

    kind = "rank_failed"
