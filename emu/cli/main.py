"""The `emu` command: its subcommands, and how each kind of ending becomes an exit status."""

from __future__ import annotations

import gc
import os
import sys
from importlib import import_module
from typing import Any

from emu.cli.process import Interruptions, Streams, loading
from emu.common import progress
from emu.errors import EmuError
from emu.version import VERSION

# Each command is the function of its name (with `_command`) in this module of emu.cli.
COMMANDS = {
    "run": "sweeps",
    "predict": "sweeps",
    "check": "sweeps",
    "tune": "tune",
    "exec": "scripts",
    "train": "sweeps",
    "calibrate": "calibrate",
    "diagnose": "diagnose",
    "bench": "bench",
    "report": "stored",
    "compare": "stored",
    "show": "show",
    "schema": "schema",
    "list": "catalogue",
    "init": "catalogue",
}
_STARTS_RANKS = ("run", "exec", "train", "bench")


def main() -> None:
    for library in ("OPENBLAS", "MKL"):  # their thread pools only slow the start
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")
    streams, words, status = Streams(), sys.argv[1:], 130
    if words[:1] != ["exec"]:  # pydantic would search every installed package; only a script may want that
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    progress.status.in_logs = True
    interruptions = Interruptions()
    try:
        try:
            if words and words[0] in _STARTS_RANKS and "--help" not in words:
                from emu.runtime.parent.spawn import start_early

                start_early()
            status = execute(words)
        finally:
            interruptions.ignore()
    except BaseException:
        if not interruptions.happened:  # an import that is interrupted may raise any kind of error
            raise
        interruptions.ignore()
    gc.freeze()  # spares the interpreter a last search for garbage
    sys.exit(streams.finish(status))


def execute(words: list[str]) -> int:
    """Carry out one command line, and return its exit status."""
    wanted = words[0] if words else ""
    try:
        with loading():
            if wanted in ("exec", "predict", "bench"):
                words = import_module(f"emu.cli.{COMMANDS[wanted]}").prepare(words)
            app = application(wanted)
        app(words, prog_name="emu")
    except SystemExit as ending:
        return int(ending.code or 0)
    except EmuError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    except MemoryError:
        print("error: this host ran out of memory. Use fewer ranks or smaller tensors.", file=sys.stderr)
        return 3
    return 0


def application(wanted: str = "") -> Any:
    import typer

    from emu.cli.options import with_groups_unpacked

    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        help="Emulate an SMP cluster: is my collective right, how precise, and how fast?",
    )

    def show_version(asked: bool) -> None:
        if asked:
            print(f"smp-emu {VERSION}")
            raise typer.Exit

    def root(
        version: bool = typer.Option(False, "--version", callback=show_version, help="Print the version."),
    ) -> None:
        pass

    app.callback()(root)
    for name in [wanted] if wanted in COMMANDS else COMMANDS:  # import only what will run
        module = import_module(f"emu.cli.{COMMANDS[name]}")
        settings = getattr(module, "CONTEXT_SETTINGS", None)
        command = with_groups_unpacked(getattr(module, f"{name}_command"))
        summary = (command.__doc__ or "").partition("\n")[0]  # else a long one would be cut off
        app.command(name, context_settings=settings, short_help=summary)(command)
    return app
