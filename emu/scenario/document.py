"""A scenario as plain tables: read from a file, with names made plain and settings laid over it."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from emu.common.names import nearest, plain
from emu.common.textfiles import read_text
from emu.errors import ScenarioError
from emu.scenario import migration
from emu.scenario.cluster import ClusterSettings
from emu.scenario.levels import Level
from emu.scenario.presets import PRESETS
from emu.scenario.sections import SECTIONS, TABLES, section
from emu.schedule.collectives import COLLECTIVES, usual_spelling
from emu.schedule.user_code import names_file

Document = dict[str, Any]

MAX_FILE_BYTES = 4 * 2**20
RIVALS = {
    f"{name}.{a}": f"{name}.{b}" for name in COLLECTIVES for a, b in (("size", "count"), ("count", "size"))
}
_TOKEN = re.compile(r"""("(?:[^"\\]|\\.)*"|'[^']*'|[\[\]{},=])""")


def read_file(path: Path) -> Mapping[str, Any]:
    """TOML; or JSON, so that a stored result's scenario can be run again."""
    text = read_text(path, MAX_FILE_BYTES * (64 if path.suffix.lower() == ".json" else 1))
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a web page
    try:
        if not text.lstrip().startswith("{"):
            return tomllib.loads(text)
        tables = json.loads(text)
    except (ValueError, RecursionError) as error:
        hint = ' Text needs straight quotes, as bandwidth = "10 Gbit/s".'
        quoting = "Invalid value" in str(error) or "Expected newline" in str(error)
        raise ScenarioError(f"{path} is not a valid scenario file: {error}.{hint * quoting}") from None
    if "runs" in tables and isinstance(tables.get("scenario"), dict):
        return migration.from_result(tables["scenario"], tables.get("emu_version"))
    return tables


def normalise(tables: Mapping[str, Any], folder: Path, overridden: Iterable[str] = ()) -> Document:
    """Sections as tables of plain keys; `sweep` and each case as dotted keys; paths from `folder`."""
    named = {*_collectives_named(tables), *_collectives_named(dict.fromkeys(overridden, 0))} or {"allreduce"}
    document: Document = {name: {} for name in SECTIONS if name in (*named, "cluster", "run")}
    for spelt, content in tables.items():
        name = usual_spelling(plain(spelt))
        if name == "$schema" or content is None:
            continue
        if name not in TABLES:
            homes = _homes(name, document)
            advice = f"Put it under [{homes[0]}]." if homes else nearest(name, TABLES)
            raise ScenarioError(f"{spelt}: unknown table or key. {advice}")
        if name == "cases":
            document[name] = [_settings(case, folder, document, "label") for case in _tables(content, name)]
        elif name == "faults":
            document[name] = _tables(content, name)
        elif not isinstance(content, Mapping):
            raise ScenarioError(f"{spelt}: must be a table, written [{name}]")
        elif name == "sweep":
            document[name] = _settings(content, folder, document)
        else:
            document.setdefault(name, {})
            for key, value in _settings({name: content}, folder, document).items():
                assign(document, key, value, replace_rival=False)
    return migration.from_calibration(document)


def _collectives_named(tables: Mapping[str, Any]) -> Iterator[str]:
    """Those that have a table, or a key in the sweep or in a case."""
    for key, content in tables.items():
        name = usual_spelling(plain(str(key)).removeprefix("sweep.").partition(".")[0])
        if name in COLLECTIVES and content is not None:
            yield name
        elif name in ("sweep", "cases"):
            for inner in content if isinstance(content, list | tuple) else [content]:
                yield from _collectives_named(inner) if isinstance(inner, Mapping) else ()


def override(document: Document, key: str, value: Any) -> None:
    """Apply `--set`: it wins over the file's tables, sweep and cases. Its paths are the caller's."""
    swept = plain(key).startswith("sweep.")
    for name, located in _settings({key[6:] if swept else key: value}, Path.cwd(), document).items():
        for settings in (document.get("sweep", {}), *document.get("cases", ())):
            for other in list(settings):
                if other in (name, RIVALS.get(name)) or other.startswith(f"{name}."):
                    del settings[other]
        if swept:
            for table, _, field in (other.partition(".") for other in (name, RIVALS.get(name, name))):
                if field and isinstance(document.get(table, {}).get(field), list):
                    del document[table][field]
        if swept or is_parameter(name):  # a parameter must reach its owner wherever that is set
            document.setdefault("sweep", {})[name] = located if swept else [located]
        else:
            assign(document, name, located)


def with_cluster_keys(settings: ClusterSettings, changes: Mapping[str, Any]) -> ClusterSettings:
    """The cluster that `--set` would make of this one."""
    document: Document = {"cluster": settings.given, "run": {}}
    for key, value in _settings(changes, Path.cwd(), document).items():
        assign(document, key, value)
    return ClusterSettings.read(document["cluster"], "cluster")


def is_parameter(key: str) -> bool:
    """Whether a dotted key lies inside the table of an algorithm, a wire, a fabric or a level."""
    return key.count(".") > 1


def parse_setting(text: str) -> tuple[str, Any]:
    """`KEY=VALUE`, where the value is TOML or a bare string."""
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise ScenarioError(f'--set takes KEY=VALUE, as --set cluster.nodes=8, not "{text}"')
    return key.strip().replace('"', ""), _value(value.strip())


def _value(text: str) -> Any:
    for attempt in (text, _quoted(text)) if text.startswith(("[", "{")) else (text,):
        try:
            return tomllib.loads(f"value = {attempt}")["value"]
        except (ValueError, RecursionError):
            continue
    return text


def _quoted(text: str) -> str:
    """A list or a table, with the quotes that a shell ate put back."""
    pieces = _TOKEN.split(text)
    for at in range(0, len(pieces), 2):
        if (word := pieces[at].strip()) and (
            isinstance(_value(word), str) or pieces[at + 1 : at + 2] == ["="]
        ):
            pieces[at] = json.dumps(word, ensure_ascii=False)
    return "".join(pieces)


def assign(document: Document, key: str, value: Any, replace_rival: bool = True) -> None:
    """Set a dotted key, without changing any table that the document shares with another."""
    name, _, rest = key.partition(".")
    if name == "faults":
        document[name] = _tables(value, name)
        return
    table = document[name] = dict(document.get(name, {}))
    field, _, inner = rest.partition(".")
    if field == "levels" and inner:
        value = _with_level(table, key, inner, value)
    elif inner:
        value = _with_parameter(
            table.get(field, section(name).model_fields[field].default), key, inner, value
        )
    table[field] = value
    if replace_rival and key in RIVALS:
        table.pop(RIVALS[key].partition(".")[2], None)


def _with_parameter(owner: Any, key: str, parameter: str, value: Any) -> Any:
    if isinstance(owner, list):
        return [_with_parameter(item, key, parameter, value) for item in owner]
    if owner is None and parameter != "name":
        raise ScenarioError(f"{key}: set {key.removesuffix('.' + parameter)} first")
    return {**(owner if isinstance(owner, Mapping) else {"name": owner}), parameter: value}


def _with_level(cluster: Mapping[str, Any], key: str, inner: str, value: Any) -> list[Any]:
    """The cluster's levels, or its preset's, with one key of one level changed."""
    name, _, field = inner.rpartition(".")
    preset = PRESETS.get(plain(str(cluster.get("preset"))))
    inherited = preset.values.get("levels", []) if preset and "node_file" not in cluster else []
    levels = [*_tables(cluster.get("levels", inherited), "cluster.levels")]
    names = [plain(str(level.get("name", f"level{at}"))) for at, level in enumerate(levels)]
    if name in names:
        levels[names.index(name)] = {**levels[names.index(name)], field: value}
    elif name and "node_file" in cluster:
        levels.append({"name": name, field: value})
    else:
        known = nearest(name, names) if names else "This cluster has no levels."
        raise ScenarioError(f"{key}: name a level and its key, as levels.gpu.link_bandwidth. {known}")
    return levels


def _settings(table: Mapping[str, Any], folder: Path, document: Document, kept: str = "") -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for given, value in _flatten(table, ()):
        for key in [given] if given == kept else _full_keys(given, document):
            if key in settings:
                raise ScenarioError(f"{key}: given twice. Case is ignored, and - equals _.")
            settings[key] = value if key == kept else _locate(key, value, folder)
    return settings


def _flatten(table: Mapping[str, Any], above: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        path = (*above, *(plain(part) for part in str(key).split(".")))
        path = (usual_spelling(path[0]), *path[1:])
        # A table under a section's key is that key's value, unless it only adds parameters to one.
        adds = isinstance(value, Mapping) and path[-1] in ("algorithm", "wire") and len(path) == 2
        if isinstance(value, Mapping) and (
            (len(path) == 1 and path[0] in SECTIONS) or (adds and "name" not in map(plain, value))
        ):
            yield from _flatten(value, path)
        elif value is not None:
            yield ".".join(path), value


def _full_keys(key: str, document: Document) -> list[str]:
    """A short name stands for that key of each collective's table in the document, or of one other table."""
    name, _, rest = key.partition(".")
    if key == "faults":
        return [key]
    if name == "faults":
        raise ScenarioError(
            f"{key}: faults are set or swept whole, as faults = [{{ kind = ..., rank = ... }}]"
        )
    if name not in SECTIONS:
        if rest in Level.model_fields and not (_homes(name, document) or get_close_matches(name, SECTIONS)):
            return [f"cluster.levels.{key}"]  # an explanation names a level's key in this short way
        if not (homes := _homes(name, document)):
            every = [f"{t}.{field}" for t in SECTIONS if t in document for field in section(t).model_fields]
            raise ScenarioError(f"{key}: unknown key. {nearest(key, every).partition('Choose')[0]}".rstrip())
        return [f"{home}.{key}" for home in homes]
    field, fields = rest.partition(".")[0], section(name).model_fields
    if field not in fields:
        homes = _homes(field, document)
        advice = f"It belongs under [{homes[0]}]." if homes else nearest(field, fields)
        raise ScenarioError(f"{key}: unknown key. {advice}")
    if "." in rest and field not in ("algorithm", "wire", "fabric", "levels"):
        raise ScenarioError(
            f"{key}: unknown key. Only an algorithm, a wire, a fabric and a level have keys of their own."
        )
    return [key]


def _homes(field: str, document: Document) -> list[str]:
    """The tables that a short name goes to, if any has such a key."""
    for tables in (
        ["cluster"],
        [name for name in COLLECTIVES if name in document],
        ["run"],
        ["expect"],
        ["train"],
    ):
        if homes := [name for name in tables if field in section(name).model_fields]:
            return homes
    return []


def _locate(key: str, value: Any, folder: Path) -> Any:
    name, _, field = key.partition(".")
    value = value.tolist() if hasattr(value, "tolist") and not isinstance(value, type) else value
    if isinstance(value, list | tuple | range):
        return [_locate(key, item, folder) for item in value]
    if field.startswith("algorithm") and isinstance(value, Mapping):
        return {k: v if plain(k) == "label" else _locate(key, v, folder) for k, v in value.items()}
    value = str(value) if isinstance(value, Path) else value
    if not isinstance(value, str) or name == "faults":
        return value
    is_code = field.startswith("algorithm") and names_file(value)
    if is_code or (field in section(name).paths and section(name).names_file(field, value)):
        return str(folder / Path(value).expanduser())
    return value


def _tables(content: Any, name: str) -> list[Any]:
    if not isinstance(content, list | tuple) or not all(isinstance(item, Mapping) for item in content):
        raise ScenarioError(f"{name}: must be a list of tables, each written [[{name}]]")
    return list(content)
