"""From a point's settings to each rank's role. All bad input is found here, before anything runs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

from emu.common.host import available_memory
from emu.common.units import parse_speed, show_size
from emu.errors import CapacityError, ScenarioError
from emu.gpu.prices import HOST_LINKS, gpu_of
from emu.machine.model import Machine
from emu.results import Training
from emu.results.parts import LayerReport
from emu.scenario.collectives import CallTables
from emu.scenario.model import Point
from emu.scenario.presets import PRESETS
from emu.scenario.train import TrainSettings
from emu.training import data_parallel, datasets, models, sensitivity, sharded
from emu.training.network import Mlp
from emu.training.pipeline import ModelPipeline
from emu.training.placement import place
from emu.training.recipe import Recipe
from emu.training.roles import Role, Workload

MAX_PARAMETERS = 20_000_000
_HOST_BYTES_A_PARAMETER = 48  # the state, the buckets, and numpy's temporaries
_TABLES = {"data": ("allreduce",), "sharded": ("reduce_scatter", "all_gather"), "model": ()}  # the sum first
_NEEDS = {  # a key, and the values of another without which it has no bearing
    **dict.fromkeys(("schedule", "batches"), ("parallelism", ("data", "sharded"))),
    "bucket_size": ("parallelism", ("data",)),
    **dict.fromkeys(("placement", "micro_batches"), ("parallelism", ("model",))),
    "update": ("precision", ("bfloat16", "trainbf")),
    "bfloat16_speedup": ("precision", ("mixed", "bfloat16", "trainbf")),
}


@dataclass(frozen=True)
class LearningTask:
    """A network with its data. A table of layers has none."""

    network: Mlp
    dataset: datasets.Dataset
    steps_per_epoch: int
    sensitivities: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class Setup:
    point: Point
    workload: Workload
    roles: list[Role]
    task: LearningTask | None
    warnings: list[str]

    @property
    def steps(self) -> int:
        return self.task.steps_per_epoch * self.workload.settings.epochs if self.task else 1


def set_up(point: Point, machine: Machine, *, training: bool) -> Setup:
    settings: TrainSettings = point.others.get("train") or TrainSettings.read({}, "train")
    if "load_bandwidth" not in settings.model_fields_set and (gpu := gpu_of(machine, 0)):
        settings = settings.model_copy(update={"load_bandwidth": HOST_LINKS[gpu.generation]})
    recipe, task, warnings = _recipe(settings, point.run.seed), None, list(machine.warnings)
    warnings += _without_bearing(point, settings) + _at_peak(point, machine)
    if settings.model == "mlp":
        task = _learning_task(settings, recipe, training)
        model = models.mlp(task.network.widths, task.network.treatments)
        warnings += task.dataset.warnings
    elif training:
        raise ScenarioError(
            f"train.model: {settings.model} is a table of layers, with no weights to train. "
            '`emu predict` gives its step time, and model = "mlp" trains.'
        )
    else:
        shipped = models.SHIPPED.get(settings.model)
        model = shipped() if shipped else models.read_model(Path(settings.model), warnings)
        if settings.remedies_used:
            warnings.append("a table of layers has no sensitivity to measure: the remedies' time is left out")
    workload = Workload(model, recipe, settings, machine)
    for name in _TABLES[settings.parallelism]:
        point.tables[name].precision(recipe.storage, "sum")
    if settings.parallelism == "data":
        roles = data_parallel.roles(workload)
    elif settings.parallelism == "sharded":
        roles = sharded.roles(workload)
    else:
        pipeline = ModelPipeline(workload)
        roles = pipeline.roles(place(pipeline, settings.placement))
    if training and task:
        _check_host(workload, roles, task)
    return Setup(point, workload, roles, task, warnings)


def _without_bearing(point: Point, settings: TrainSettings) -> list[str]:
    """Settings that the user may be counting on, and that this run does not use."""
    given, swept, found = settings.model_fields_set, point.variant.swept, []
    for key, (switch, values) in _NEEDS.items():
        # A stored scenario has every default written out, the switch among them.
        meant = getattr(settings, key) != TrainSettings.model_fields[key].default or switch not in given
        if (
            key in given
            and meant
            and getattr(settings, switch) not in values
            and f"train.{switch}" not in swept
        ):
            needed = " or ".join(f'"{value}"' for value in values)
            found.append(f"train.{key} changes nothing here: it needs {switch} = {needed}")
    used = _TABLES[settings.parallelism]
    for name in dict.fromkeys(("allreduce", *used)) if settings.precision == "float32" else ():
        if point.tables[name].dtype != "float32":
            found.append(f"{name}.dtype changes nothing here: use train.precision, or {name}.wire")
    if "train.parallelism" not in swept:
        found += _unused_tables(point, settings.parallelism)
    if len(set(point.cluster.cpu_speed)) > 1 and len(set(point.cluster.by_node("flops"))) == 1:
        found.append("cluster.cpu_speed changes nothing here: in training, a node's speed is cluster.flops")
    if settings.parallelism == "model" and any(f.kind == "delay" or f.at_call for f in point.faults):
        found.append("model parallelism makes no collectives, which a delay fault and at_call wait for")
    return found


def _at_peak(point: Point, machine: Machine) -> list[str]:
    """A GPU's prices start from its peak, but a CPU's `flops` is taken as it stands."""
    preset = None if gpu_of(machine, 0) else point.cluster.preset
    peak = PRESETS[preset].values.get("flops") if preset else None
    if not peak or point.cluster.flops != [parse_speed(peak)]:
        return []
    return [
        f"cluster.flops is {peak}, the peak of {preset} for float32, which no training sustains. "
        "Set it to what yours reaches, and train.bfloat16_speedup if yours is in bfloat16."
    ]


def _unused_tables(point: Point, parallelism: str) -> list[str]:
    if parallelism != "sharded":
        unused = [name for name in _TABLES["sharded"] if name in point.tables.written]
        return [f'[{name}] changes nothing here: it needs parallelism = "sharded"' for name in unused]
    settings, usual = point.tables["allreduce"], CallTables({}, point.cluster.installed)["allreduce"]
    unused = [key for key in ("algorithm", "size", "count") if getattr(settings, key) != getattr(usual, key)]
    instead = "sharded training uses [all_gather] and [reduce_scatter]"
    return [f"allreduce.{key} changes nothing here: {instead}" for key in unused]


def _recipe(settings: TrainSettings, seed: int) -> Recipe:
    storage = "float32" if settings.precision == "float32" else "bfloat16"
    update = settings.update if settings.precision in ("bfloat16", "trainbf") else "nearest"
    return Recipe(
        storage, settings.precision == "mixed", update, settings.learning_rate, settings.momentum, seed
    )


def _learning_task(settings: TrainSettings, recipe: Recipe, training: bool) -> LearningTask:
    dataset = datasets.load(settings.data, settings.label_column, settings.test_share)
    samples, features = dataset.train.features.shape
    if settings.batch_size > samples:
        raise ScenarioError(
            f"train.batch_size: a batch of {settings.batch_size} is more than the {samples} training samples"
        )
    network = Mlp([features, *settings.hidden, dataset.classes], recipe)
    parameters = sum(layer.parameters for layer in models.mlp(network.widths).layers)
    if parameters > MAX_PARAMETERS and (training or settings.remedies_used):
        raise CapacityError(
            f"train.hidden: the network has {parameters:,} parameters, past the limit of {MAX_PARAMETERS:,} "
            "for training. Make it narrower, or time it with `emu predict`."
        )
    task = LearningTask(network, dataset, samples // settings.batch_size)
    if not settings.remedies_used:
        return task
    measured, peaks = sensitivity.probe(network, dataset.train, settings.batch_size)
    treatments = sensitivity.treat(
        network.widths, measured, peaks, settings.remedies_used, settings.sensitivity_threshold
    )
    return replace(task, network=replace(network, treatments=treatments), sensitivities=measured)


def _check_host(workload: Workload, roles: list[Role], task: LearningTask) -> None:
    parameters = sum(workload.total("parameters", role.layers) for role in roles)
    needed = parameters * _HOST_BYTES_A_PARAMETER + sum(role.memory for role in roles)
    needed += 2 * len(roles) * task.dataset.train.features.nbytes
    if needed > (free := available_memory()):
        raise CapacityError(
            f"{len(roles)} ranks' copies of the network and the data need {show_size(needed)}, and this host "
            f"has {show_size(free)} free. Use fewer ranks, or `emu predict`."
        )


def new_row(setup: Setup, clock: str) -> Training:
    """A row with all that is known before the run."""
    workload, point = setup.workload, setup.point
    settings, layout, recipe = workload.settings, workload.machine.layout, workload.recipe
    row = Training(
        nodes=layout.nodes, ranks=layout.ranks, seed=point.run.seed, clock=clock, steps=setup.steps
    )
    row.settings = settings.model_dump() | {"remedies": settings.remedies_used}
    row.model, row.parallelism = Path(settings.model).stem, settings.parallelism
    row.precision, row.warnings = settings.precision, list(setup.warnings)
    if tables := [point.tables[name] for name in _TABLES[settings.parallelism]]:
        row.schedule, row.batches = settings.schedule, settings.batches
        calls = [(table.algorithm.name, table.precision(recipe.storage, "sum").wire.name) for table in tables]
        row.algorithm, row.wire = calls[0]
        if settings.parallelism == "sharded":
            row.gather_algorithm, row.gather_wire = calls[1]
    else:
        row.placement, row.wire = settings.placement, recipe.storage
        if point.tables["allreduce"].wire is not None:
            row.warnings.append("allreduce.wire does not apply: model parallelism sends activations exactly")
    if recipe.storage == "bfloat16" and not recipe.master:
        row.update = recipe.update
    words = [
        row.model,
        "sharded" if row.gather_algorithm else None,
        row.schedule,
        row.batches,
        row.placement,
        row.precision,
        row.update,
    ]
    row.label = " ".join(word for word in words if word not in (None, "mlp", "equal", "nearest"))
    row.memory_bytes = max(role.memory for role in setup.roles)
    row.per_rank = [
        {
            "rank": rank,
            "node": int(layout.node_of[rank]),
            "samples": sum(map(len, role.parts)),
            "in_flight": role.in_flight,
            "memory_bytes": role.memory,
        }
        for rank, role in enumerate(setup.roles)
    ]
    row.layers = [_describe_layer(setup, number) for number in range(workload.depth)]
    return row


def _describe_layer(setup: Setup, number: int) -> LayerReport:
    layer, task = setup.workload.model.layers[number], setup.task
    rank, measured, remedies = None, None, []
    if setup.workload.settings.parallelism == "model":
        rank = next(rank for rank, role in enumerate(setup.roles) if number in role.layers)
    if task and task.sensitivities:
        measured, given = task.sensitivities[number], task.network.treatments[number]
        flags = {"activations": given.activations, "weights": given.weights, "loss_scaling": given.scale != 1}
        remedies = [name for name, flag in flags.items() if flag]
    return LayerReport(
        name=layer.name,
        parameters=layer.parameters,
        forward_flops=layer.forward,
        rank=rank,
        sensitivity=measured,
        remedies=remedies,
    )
