"""`emu bench`: its flags, which are those of nccl-tests' programs."""

from __future__ import annotations

import re
import shlex
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from emu.cli.options import Settings, option
from emu.cli.output import Outputs
from emu.common.names import nearest, plain
from emu.common.units import parse_size
from emu.errors import CapacityError, ScenarioError
from emu.numerics.formats import format_name
from emu.reports.text.nccl_table import TYPE_NAMES
from emu.results import Runs
from emu.scenario import document
from emu.scenario.collectives import table_of
from emu.scenario.model import Scenario, blame
from emu.scenario.sweep import MAX_POINTS
from emu.schedule.collectives import COLLECTIVES, collective_named
from emu.sweeps.bench import Bench

_OPS = ("sum", "prod", "max", "min", "avg")
_DECIDED_BY_FLAGS = {"size": "use -b and -e", "count": "use -b and -e", "iterations": "use -n"}
_ONE_EACH = "Each rank here is one process: use --nodes and --ranks-per-node."
_GPU_FLAGS = {
    ("-g", "--ngpus"): _ONE_EACH,
    ("-t", "--nthreads"): _ONE_EACH,
    ("-G", "--cudagraph"): "",
    ("-z", "--blocking"): "",
    ("-y", "--stream_null"): "",
    ("-p", "--parallel_init"): "",
    ("-m", "--agg_iters"): "",
    ("-R", "--local_register"): "",
    ("-C", "--report_cputime"): "",
    ("-x", "--cta_policy"): "",
    ("-D", "--device_implementation"): "",
    ("-V", "--device_cta_count"): "",
}
_OTHER_FLAGS = {
    ("-a", "--average"): "The time is always that of the last rank to finish.",
    ("-N", "--run_cycles"): "Use -n for more iterations.",
    ("-T", "--timeout"): "Use --set run.timeout=60s.",
}


def prepare(words: list[str]) -> list[str]:
    """Refuse the other flags of nccl-tests by name, before the parser calls them unknown."""
    ones = ("-g", "--ngpus", "-t", "--nthreads")  # one GPU and one thread for each process is what we have
    words = shlex.split(re.sub(rf"(?<!\S)({'|'.join(ones)})[ =]?1(?!\S)", "", shlex.join(words)))
    for word in words:
        flag = word.partition("=")[0] if word.startswith("--") else word[:2]
        for names, advice in (_GPU_FLAGS | _OTHER_FLAGS).items():
            if flag in names:
                why = "only suits GPUs" if names in _GPU_FLAGS else "is not supported"
                raise ScenarioError(f"{names[0]} ({names[1]}) {why}, so leave it out. {advice}".rstrip())
    return words


@dataclass(frozen=True)
class NcclFlags:
    minbytes: Annotated[str | None, option("-b/--minbytes", "SIZE", "The first size. Default: 32M.")] = None
    maxbytes: Annotated[str | None, option("-e/--maxbytes", "SIZE", "The last size. Default: 32M.")] = None
    stepbytes: Annotated[
        str, option("-i/--stepbytes", "SIZE", "Add this to the size at each step. Default: 1M.")
    ] = "1M"
    stepfactor: Annotated[
        int, option("-f/--stepfactor", "N", "Multiply the size by N at each step instead.", min=1)
    ] = 1
    datatype: Annotated[
        str | None, option("-d/--datatype", "TYPE|all", "The number format. Default: float.")
    ] = None
    op: Annotated[str | None, option("-o/--op", "OP|all", "sum (the default), prod, min, max or avg.")] = None
    root: Annotated[str | None, option("-r/--root", "RANK|all", "The root, if there is one. Default: 0.")] = (
        None
    )
    iters: Annotated[
        int, option("-n/--iters", "N", "Report the mean of N iterations. Default: 20.", min=1, max=100_000)
    ] = 20
    warmup_iters: Annotated[
        int, option("-w/--warmup_iters", "N", "Has no effect: there is nothing to warm up.", min=0)
    ] = 0
    check: Annotated[
        int, option("-c/--check", "N", "Verify N iterations on real tensors. Default: 1.", min=0, max=100_000)
    ] = 1


@dataclass(frozen=True)
class ClusterFlags:
    nodes: Annotated[int | None, option("--nodes", "N", "The number of nodes.")] = None
    ranks_per_node: Annotated[int | None, option("--ranks-per-node", "N", "The ranks on each node.")] = None
    bandwidth: Annotated[str | None, option("--bandwidth", "RATE", "A NIC's rate, such as 25Gbps.")] = None
    latency: Annotated[str | None, option("--latency", "TIME", "From node to node, such as 5us.")] = None


def bench_command(
    scenario: Annotated[
        Path | None,
        typer.Argument(
            metavar="[SCENARIO]", help="A file that describes the cluster. Default: 2 nodes of 1 rank."
        ),
    ] = None,
    *,
    collective: Annotated[
        str | None,
        option("--collective", "NAME", "Such as all_gather. Default: the scenario's, or allreduce."),
    ] = None,
    algorithm: Annotated[str | None, option("--algorithm", "NAME", "One that `emu list` names.")] = None,
    flags: NcclFlags,
    cluster: ClusterFlags,
    settings: Settings = None,
    clock: Annotated[
        str | None, option("--clock", "wall|virtual", "Measure times, or compute them (the default).")
    ] = None,
    outputs: Outputs,
) -> None:
    """Stand in for a program of nccl-tests: take its flags, and print its table."""
    sizes, span = _sizes(flags.minbytes, flags.maxbytes, flags.stepbytes, flags.stepfactor)
    overrides = dict(map(document.parse_setting, settings or ()))
    notes = [
        f"--set {key} changes nothing: {instead} instead."
        for key in overrides
        if (instead := _DECIDED_BY_FLAGS.get(plain(key).rpartition(".")[2]))
    ]
    if flags.warmup_iters:
        notes.append(f"-w {flags.warmup_iters} changes nothing: an emulated cluster has no cold start.")
    given = {f"cluster.{key}": value for key, value in vars(cluster).items()}
    given |= {"run.clock": clock, "run.iterations": flags.iters}
    chosen = _collectives(collective, scenario, overrides)
    types, ops, root = _types(flags.datatype), _ops(flags.op), _root(flags.root, chosen)
    # One table covers these keys, so the scenario must not sweep them as well.
    own = {"algorithm": algorithm, "size": max(sizes[-1], 1), "root": root if root != "all" else 0}
    own |= {"dtype": types[0] if types else None, "op": ops[0] if ops else None}
    for name in chosen:
        keys = table_of(name).model_fields
        short = {key: value for key, value in overrides.items() if plain(key).partition(".")[0] in keys}
        given |= {f"{name}.{key}": value for key, value in short.items()}
        given |= {f"{name}.{key}": value for key, value in own.items() if key in keys and value is not None}
    taken = {key for name in chosen for key in table_of(name).model_fields}
    overrides = {key: value for key, value in overrides.items() if plain(key).partition(".")[0] not in taken}
    loaded = _load(scenario, overrides | {key: value for key, value in given.items() if value is not None})
    outputs.check(*loaded.files)
    loaded = replace(loaded, points=[point for point in loaded.points if point.collective in chosen])

    header = f"{span} warmup iters: 0 iters: {flags.iters} agg iters: 1 validation: {flags.check}"
    bench = Bench(sizes, types, ops, root == "all", flags.check, header, notes, outputs.need_timelines)
    results = Runs((), bench.filled(loaded), "bench")
    try:
        for text in bench.tables(loaded, results):
            if not outputs.json:
                print(text, flush=True)
    except KeyboardInterrupt:
        results.interrupted = True
        print(f"interrupted after {len(results)} rows", file=sys.stderr)
    outputs.write(results, loaded, as_table=False)
    raise typer.Exit(results.exit_status)


def _collectives(asked: str | None, path: Path | None, overrides: dict[str, Any]) -> list[str]:
    if asked:
        names = [collective_named(plain(asked).removesuffix("_perf")).name]
    else:
        written = document.read_file(path) if path else {}
        with blame(str(path)):
            tables = document.normalise(written, Path(), overrides)
        names = [name for name in COLLECTIVES if name in tables]
    if names == ["barrier"]:
        raise ScenarioError(
            "nccl-tests has no program for a barrier. Time one with `emu predict` or `emu run`."
        )
    return [name for name in names if name != "barrier"]


def _root(text: str | None, collectives: list[str]) -> int | str | None:
    if text is None:
        return None
    if not any(COLLECTIVES[name].rooted for name in collectives):
        raise ScenarioError(f"-r (--root) does not apply: {collectives[0]} has no root. Leave it out.")
    if plain(text) != "all" and not re.fullmatch(r"\d{1,9}", text):
        raise ScenarioError(f'-r takes a rank\'s number or "all", not "{text}"')
    return "all" if plain(text) == "all" else int(text)


def _load(path: Path | None, overrides: dict[str, Any]) -> Scenario:
    if path is None:
        shaped = any(plain(key).removeprefix("cluster.") in ("links", "preset") for key in overrides)
        return Scenario.load(
            {"cluster": {} if shaped else {"nodes": 2}, "run": {"clock": "virtual"}}, overrides
        )
    scenario = Scenario.load(path, overrides)
    if any("clock" in point.run.model_fields_set for point in scenario.points):
        return scenario
    return Scenario.load(path, overrides | {"run.clock": "virtual"})


def _sizes(least: str | None, most: str | None, step: str, factor: int) -> tuple[list[int], str]:
    """The sizes, and their range as nccl-tests' header words it."""
    size, last, added = _size("-b", least or "32M"), _size("-e", most or "32M"), _size("-i", step)
    if size > last:
        unsaid = "" if least and most else " Each is 32M unless it is given."
        raise ScenarioError(f"-b ({size} bytes) is larger than -e ({last} bytes).{unsaid}")
    sizes = [size]
    while size < last and (size := size * factor if factor > 1 else size + added) <= last:
        if size == sizes[-1]:
            raise ScenarioError("the sizes would never reach -e: -b with -f, or else -i, must be above 0")
        if len(sizes) == MAX_POINTS:
            raise CapacityError(f"these flags give more than {MAX_POINTS:,} sizes. Use -f 2, or a larger -i.")
        sizes.append(size)
    by = f"{factor}(factor)" if factor > 1 else f"{added}(bytes)"
    return sizes, f"minBytes {sizes[0]} maxBytes {last} step: {by}"


def _size(flag: str, text: str) -> int:
    try:
        return 0 if text.strip() == "0" else parse_size(text)
    except ScenarioError as error:
        raise ScenarioError(f"{flag}: {error}") from None


def _types(text: str | None) -> list[str]:
    if text is None:
        return []
    try:
        return list(TYPE_NAMES) if plain(text) == "all" else [format_name(text)]
    except ScenarioError as error:
        raise ScenarioError(f"-d: {error}") from None


def _ops(text: str | None) -> list[str]:
    if text is None:
        return []
    if plain(text) not in (*_OPS, "all"):
        raise ScenarioError(f'-o: there is no operation "{text}". {nearest(text, (*_OPS, "all"))}')
    return list(_OPS) if plain(text) == "all" else [plain(text)]
