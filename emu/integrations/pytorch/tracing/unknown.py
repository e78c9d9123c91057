"""Numbers that a prediction did not compute. They print as `unknown`, and warn if they steer the script."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import Any

from emu.errors import EmuError
from emu.integrations.pytorch.cuda import device
from emu.runtime.rank.sites import call_site

_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_ONLY_PASS_ON = (
    "emu.",
    "torch._tensor",
    "torch._ops",
    "torch.distributed.distributed_c10d",
    "torch.distributed.c10d_logger",
)


def _reader() -> str:
    """The module that asked for a value."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__", "").startswith(_ONLY_PASS_ON):
        frame = frame.f_back
    return frame.f_globals.get("__name__", "") if frame else ""


def is_read_by_torch() -> bool:
    """DDP, for one, checks that all ranks have the same model. Its reading is no path of the script's."""
    return _reader().startswith("torch.")


def note_guess() -> None:
    if _reader() == "torch.nn.init":  # which only draws a weight again
        return
    device.get().warn(
        "the script's path depends on a value that was not computed, and the prediction guesses it"
    )


def needed(what: str) -> EmuError:
    return EmuError(
        f"cannot be followed with shapes alone: {what} at {call_site()} depends on values that were not "
        "computed. `emu exec` runs the script with real values."
    )


class Unknown(float):
    """To C it is NaN. `guess` steers the script, and may serve as a size if it is only `assumed`."""

    guess: Any
    assumed: bool

    def __new__(cls, guess: Any, assumed: bool = False) -> Unknown:
        number = super().__new__(cls, math.nan)
        number.guess, number.assumed = guess, assumed
        return number

    def __repr__(self) -> str:
        return "unknown"

    def __format__(self, _: str) -> str:
        return "unknown"

    def __reduce__(self) -> Any:
        return Unknown, (self.guess, self.assumed)

    def __bool__(self) -> bool:
        note_guess()
        return bool(self.guess)

    def __int__(self) -> int:
        if not self.assumed:
            raise needed("a whole number")
        note_guess()
        return int(self.guess)

    __index__ = __int__
    __hash__ = float.__hash__

    def __round__(self, *_: Any) -> Any:
        return self

    __ceil__ = __floor__ = __trunc__ = __abs__ = __pos__ = __round__

    def __neg__(self) -> Unknown:
        return Unknown(-self.guess, self.assumed)


def _arithmetic(function: Callable[[Any, Any], Any], swapped: bool) -> Callable[[Unknown, Any], Any]:
    def method(self: Unknown, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        guesses, guess = (self.guess, getattr(other, "guess", other)), 1.0
        with suppress(ArithmeticError):
            guess = function(*reversed(guesses)) if swapped else function(*guesses)
        return Unknown(guess, self.assumed and getattr(other, "assumed", True))

    return method


def _comparison(function: Callable[[Any, Any], bool]) -> Callable[[Unknown, Any], Any]:
    def method(self: Unknown, other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        note_guess()
        return function(self.guess, getattr(other, "guess", other))

    return method


for _name in _ARITHMETIC:
    setattr(Unknown, f"__{_name}__", _arithmetic(getattr(operator, _name), swapped=False))
    setattr(Unknown, f"__r{_name}__", _arithmetic(getattr(operator, _name), swapped=True))
for _name in ("lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Unknown, f"__{_name}__", _comparison(getattr(operator, _name)))


class _Reading:
    def __sub__(self, other: Any) -> Unknown:
        return Unknown(0.0)

    __rsub__ = __sub__


class _Seconds(_Reading, float):
    pass


class _Nanoseconds(_Reading, int):  # type: ignore[misc]
    pass


def stopwatch(_clock: str, real: float) -> float:
    """The host's reading will do as a date or a seed. How long anything took is known only afterwards."""
    return _Nanoseconds(real) if isinstance(real, int) else _Seconds(real)
