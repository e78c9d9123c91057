"""The options that several commands share.

A command takes a whole group of them by having a parameter whose type is one of the dataclasses here, or
`Outputs`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from emu.cli.process import loading

if TYPE_CHECKING:
    from emu.scenario.model import Scenario

Command = TypeVar("Command", bound=Callable[..., None])


def option(names: str, metavar: str, text: str, **limits: Any) -> Any:
    """`names` is one name, or a short and a long one as `-b/--minbytes`."""
    return typer.Option(*names.split("/"), metavar=metavar, help=text, show_default=False, **limits)


Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Settings = Annotated[
    list[str] | None,
    option(
        "--set", "KEY=VALUE", "Change a key of the scenario, as in --set cluster.nodes=8. Repeat it for more."
    ),
]


@dataclass(frozen=True)
class ScenarioOptions:
    scenario: Annotated[
        Path,
        typer.Argument(metavar="SCENARIO", help="A TOML file that describes the cluster and what to run."),
    ]
    settings: Settings = None
    clock: Annotated[
        str | None,
        option(
            "--clock", "wall|virtual", "Measure times in real time (wall), or compute them exactly (virtual)."
        ),
    ] = None

    def load(self, command: str) -> Scenario:
        from emu.scenario.document import parse_setting
        from emu.scenario.model import Scenario

        overrides: dict[str, Any] = dict(map(parse_setting, self.settings or ()))
        if self.clock is not None:
            overrides["run.clock"] = self.clock
        with loading():
            return Scenario.load(self.scenario, overrides, command)


@dataclass(frozen=True)
class SweepOptions:
    workers: Annotated[
        int | None,
        option(
            "--workers", "N", "Work on N rows at once. Default: one per core, if the sweep is long.", min=1
        ),
    ] = None
    dask: Annotated[
        str | None, option("--dask", "ADDRESS", "Work out the rows on the Dask cluster at this address.")
    ] = None
    resume: Annotated[
        Path | None,
        option("--resume", "FILE", "Add each finished row to this file, and skip the rows that it has."),
    ] = None


def without(*names: str) -> Callable[[Command], Command]:
    """For a command to which these options of its groups do not apply."""

    def mark(command: Command) -> Command:
        command.left_out = names  # type: ignore[attr-defined]
        return command

    return mark


def with_groups_unpacked(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer must see it, with a parameter for each option of its groups."""
    parameters, groups = [], {}
    for parameter in _parameters(command):
        members = [parameter]
        if isinstance(group := parameter.annotation, type) and is_dataclass(group):
            members = [
                each for each in _parameters(group) if each.name not in getattr(command, "left_out", ())
            ]
            groups[parameter.name] = group, [each.name for each in members]
        parameters += [each.replace(kind=each.KEYWORD_ONLY) for each in members]

    @wraps(command)
    def packed(**values: Any) -> None:
        made = {
            name: group(**{key: values.pop(key) for key in keys}) for name, (group, keys) in groups.items()
        }
        command(**values, **made)

    packed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    packed.__annotations__ = {each.name: each.annotation for each in parameters}
    return packed


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())
