"""The manual's page of commands, made from their own `--help`."""

from __future__ import annotations

from collections import Counter
from typing import Any

from typer.main import get_command

from emu.cli.main import application

_INTRODUCTION = """# Commands

<!-- Generated from the commands' own help, by: python -m docs.generate -->

`emu COMMAND --help` prints the same as this page, and `emu --version` prints the version.
[Scenarios](scenarios.md) describes the files that commands read. [Results](results.md) describes what they
print and write, and their exit codes.
"""
_SHARED_BY = 3  # an option that this many commands have is described once


def commands_page() -> str:
    group: Any = get_command(application())
    options = {
        name: [_row(each) for each in command.params if not each.hidden]
        for name, command in group.commands.items()
    }
    uses = Counter(row for rows in options.values() for row in rows)
    shared = [row for row in uses if uses[row] >= _SHARED_BY]
    overview = [(_usage(name, each), " ".join(_help(each))) for name, each in group.commands.items()]
    described = [(row[0], f"{row[1]}{_takers(row, options)}") for row in shared]
    parts = [_INTRODUCTION, _table("Command", overview), "## Shared arguments\n"]
    parts.append(_table("Argument", described))
    for name in group.commands:
        if own := [row for row in options[name] if row not in shared]:
            parts += [f"## `emu {name}`\n", _table("Argument", own)]
    return "\n".join(parts)


def _usage(name: str, command: Any) -> str:
    arguments = [_metavar(each) for each in command.params if not _is_option(each)]
    return f"`{' '.join(['emu', name, *arguments])}`"


def _takers(row: tuple[str, str], options: dict[str, list[tuple[str, str]]]) -> str:
    """Which commands have a shared option. Their usage already shows which have a shared argument."""
    if not row[0].startswith("`-"):
        return ""
    return f" For {', '.join(f'`{name}`' for name, rows in options.items() if row in rows)}."


def _help(command: Any) -> list[str]:
    return [" ".join(paragraph.split()) for paragraph in command.help.split("\n\n")]


def _is_option(parameter: Any) -> bool:
    return parameter.param_type_name == "option"


def _metavar(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper()


def _row(parameter: Any) -> tuple[str, str]:
    if not _is_option(parameter):
        return f"`{_metavar(parameter)}`", parameter.help or ""
    value = "" if parameter.is_flag else f" {_metavar(parameter)}"
    return f"`{', '.join([*parameter.opts, *parameter.secondary_opts])}{value}`", parameter.help or ""


def _table(title: str, rows: list[tuple[str, str]]) -> str:
    cells = (" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows)
    return f"| {title} | Meaning |\n|---|---|\n" + "".join(f"| {row} |\n" for row in cells)
