"""How a network's numbers are stored and updated, and what that costs."""

from __future__ import annotations

from dataclasses import dataclass

_UPDATE_OPERATIONS = {"nearest": 4, "stochastic": 6, "kahan": 7}


@dataclass(frozen=True)
class Treatment:
    """The remedies that one layer gets."""

    activations: bool = False
    weights: bool = False
    scale: float = 1.0  # its gradient is stored and sent times this


@dataclass(frozen=True)
class Recipe:
    storage: str = "float32"  # of weights, gradients and activations
    master: bool = False  # whether updates go to a float32 copy of the weights
    update: str = "nearest"
    learning_rate: float = 0.05
    momentum: float = 0.9
    seed: int = 0

    @property
    def item_bytes(self) -> int:
        return 2 if self.storage == "bfloat16" else 4

    @property
    def parameter_bytes(self) -> int:
        """The weight, its gradient, and what the optimiser keeps for it."""
        state_bytes = 4 if self.master else self.item_bytes
        velocity = state_bytes if self.momentum else 0
        return self.item_bytes * (2 + (self.update == "kahan")) + 4 * self.master + velocity

    @property
    def update_operations(self) -> int:
        """For each parameter."""
        return _UPDATE_OPERATIONS[self.update] + self.master
