"""`emu list` and `emu init`."""

from __future__ import annotations

import json as json_format
import re
import sys
import tomllib
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

import typer

from emu.cli import options
from emu.common.names import nearest, plain
from emu.common.textfiles import check_writable, write_text
from emu.errors import ScenarioError
from emu.numerics.data import GENERATORS
from emu.numerics.formats import WIRE_FORMATS
from emu.scenario.presets import PRESETS
from emu.schedule.collectives import COLLECTIVES
from emu.search.registry import Algorithm, names

EXAMPLES = Path(__file__).parent.parent / "scenarios"
_HEADINGS = {
    "formats": "Number formats, for the keys dtype and wire",
    "generators": "Generated inputs, for the key data",
    "presets": "Machines, for the key cluster.preset",
    "examples": "Example scenarios, for `emu init NAME`",
}


def _examples() -> dict[str, Path]:
    return {path.stem: path for path in sorted(EXAMPLES.glob("*.toml"))}


def _summary(example: Path) -> str:
    return example.read_text(encoding="utf-8").partition("\n")[0].lstrip("# ")


class Listed(TypedDict):
    name: str
    description: str
    parameters: NotRequired[list[str]]


def _algorithms(collective: str) -> list[Listed]:
    found = (Algorithm.of(name, collective) for name in names(collective))
    return [
        Listed(name=each.name, description=each.summary, parameters=list(each.parameters)) for each in found
    ]


def list_command(json: options.Json = False) -> None:
    """List the algorithms, number formats, data generators, presets and examples."""
    collectives = {name: _algorithms(name) for name in COLLECTIVES}
    summaries = {
        "formats": {name: entry.description for name, entry in WIRE_FORMATS.items()},
        "generators": GENERATORS,
        "presets": {name: entry.description for name, entry in PRESETS.items()},
        "examples": {name: _summary(path) for name, path in _examples().items()},
    }
    others = {
        kind: [Listed(name=name, description=text) for name, text in entries.items()]
        for kind, entries in summaries.items()
    }
    if json:
        listing = {"algorithms": collectives["allreduce"], "collectives": collectives, **others}
        print(json_format.dumps(listing, indent=2))
        return
    shared = set.intersection(*(set(names(collective)) for collective in COLLECTIVES))
    everywhere = [each for each in collectives["allreduce"] if each["name"] in shared]
    sections = {"Algorithms for every collective": everywhere}
    for name, entries in collectives.items():
        own = [each for each in entries if each["name"] not in shared]
        sections[f"Algorithms for [{name}]. {COLLECTIVES[name].summary}"] = own
    for heading, entries in (sections | {_HEADINGS[kind]: each for kind, each in others.items()}).items():
        print(heading)
        for entry in entries:
            parameters = f" (parameters: {', '.join(entry['parameters'])})" if entry.get("parameters") else ""
            print(f"  {entry['name']:<21} {entry['description']}{parameters}")
        print()


def init_command(
    example: Annotated[
        str,
        typer.Argument(
            metavar="[EXAMPLE]", help="One that `emu list` names. Default: starter.", show_default=False
        ),
    ] = "starter",
    output: Annotated[
        Path, options.option("-o/--output", "FILE", "The file to write. Default: scenario.toml.")
    ] = Path("scenario.toml"),
) -> None:
    """Write an example scenario to start from. It never replaces a file."""
    examples = {plain(name): path for name, path in _examples().items()}
    source = examples.get(plain(example).removesuffix(".toml"))
    if source is None:
        raise ScenarioError(f'there is no example "{example}". {nearest(example, _examples())}')
    text = source.read_text(encoding="utf-8")
    files = {output: text}
    named, script = repr(tomllib.loads(text)), source.with_suffix(".py")
    for other in EXAMPLES.iterdir():  # the files that the example refers to go beside it
        if (
            other.is_file()
            and other.suffix != ".toml"
            and (f"'{other.name}" in named or other.stem == source.stem)
        ):
            target, content = output.parent / other.name, other.read_text(encoding="utf-8")
            if not (target.is_file() and target.read_bytes() == other.read_bytes()):
                files[target] = content
    for path in files:
        if path.exists() or path.is_symlink():
            raise ScenarioError(f"{path} exists, and is left as it is. Name another place with -o FILE.")
        check_writable(path)
    for path, content in files.items():
        write_text(path, content)
    meant = re.search(r"emu (run|predict|check|train)", text)  # the first that its comments name
    words = f"{meant[1] if meant else 'run'} {output}"
    if script.is_file() and f"'{script.name}" not in named:
        words = f"exec {output} {output.parent / script.name}"
    if source.with_suffix(".c").is_file():
        compiling = f"mpicc -O2 -g {output.parent / source.stem}.c -o {source.stem}"
        words = f"exec {output} ./{source.stem}, once you have run {compiling}"
    print(f"Wrote {', '.join(map(str, files))}. Next: emu {words}", file=sys.stderr)
