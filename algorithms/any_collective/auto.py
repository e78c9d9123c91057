"""Auto: times the other algorithms and their parameters on this machine, and runs the fastest."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from emu.errors import ScenarioError
from emu.search.contest import BUDGET, compete
from emu.search.context import Choice, Context
from emu.search.parameters import whole
from emu.search.registry import Algorithm


def choose(context: Context, *, budget: int = BUDGET, chosen: str | None = None, **parameters: Any) -> Choice:
    """`chosen` and its parameters, as a result reports them, repeat an earlier choice."""
    if chosen is not None:
        algorithm = Algorithm.of({**parameters, "name": chosen}, context.goal.collective.name)
        return _named(algorithm, algorithm.choose(context), [])
    if parameters:
        raise ScenarioError(
            f'auto has no parameter "{next(iter(parameters))}". To set one, name the algorithm.'
        )
    standings = compete(
        context, [Algorithm.of("auto", context.goal.collective.name)], whole("budget", budget)
    )
    cure = f'To widen it, write algorithm = {{ name = "auto", budget = {10 * budget} }}.'
    return _named(standings.ranking[0].algorithm, standings.ranking[0].choice, standings.warnings(cure))


def suits(context: Context) -> bool:
    """It is the search, and no entrant."""
    return False


def _named(algorithm: Algorithm, choice: Choice, warnings: list[str]) -> Choice:
    parameters = {"chosen": algorithm.spelling, **choice.parameters}
    return replace(choice, parameters=parameters, warnings=choice.warnings + warnings)
