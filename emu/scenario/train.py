"""The `[train]` table."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from emu.common.names import nearest, plain
from emu.errors import ScenarioError
from emu.scenario.fields import Count, Factor, Field, Name, Rate, Section, Size, reader

MODELS = ("mlp", "resnet50", "vgg16", "gpt2")
REMEDIES = ("activations", "weights", "loss_scaling")
_PRECISIONS = {"fp32": "float32", "bf16": "bfloat16", "train_bf": "trainbf"}


def is_file(value: str) -> bool:
    return "." in value or "/" in value


def _name_or_file(names: tuple[str, ...], kind: str) -> Any:
    def read(value: Any) -> str:
        if is_file(text := str(value)):
            return text
        if (name := plain(text).replace("_", "")) not in names:
            raise ScenarioError(f'"{text}" is neither a built-in {kind} nor a file. {nearest(text, names)}')
        return name

    return reader(read)


def _precision(value: Any) -> Any:
    return _PRECISIONS.get(plain(value), plain(value)) if isinstance(value, str) else value


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, list | tuple) else [value]


Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Remedy = Annotated[Literal["activations", "weights", "loss_scaling"], Name]


class TrainSettings(Section):
    """What to train, and how. A list here sweeps; `hidden` and `remedies` sweep as lists of lists."""

    paths = ("data", "model")
    lists_sweep = True
    list_keys = ("hidden", "remedies")

    model: Annotated[str, _name_or_file(MODELS, "model")] = Field(
        "mlp",
        description="`mlp` trains. `resnet50`, `vgg16`, `gpt2` and CSV tables of layers are for `predict`.",
    )
    hidden: Annotated[list[Count], Field(max_length=1000), reader(_listed)] = Field(
        [128, 128], description="The widths of the mlp's hidden layers."
    )
    data: Annotated[str, _name_or_file(("digits",), "data set")] = Field(
        "digits", description="scikit-learn's `digits`, or a .npz or CSV file of samples and their classes."
    )
    label_column: str | None = Field(
        None, description="The CSV column with the classes. Default: `label`, `class`, `target` or `y`."
    )
    test_share: Number = Field(
        0.2, gt=0, lt=1, description="The samples held out for testing, unless the file has a test set."
    )
    epochs: Count = Field(10, le=100_000, description="Passes over the training samples.")
    batch_size: Count = Field(64, le=2**20, description="Samples in one step, over all ranks.")
    learning_rate: Number = Field(0.05, gt=0, description="Of stochastic gradient descent.")
    momentum: Number = Field(0.9, ge=0, lt=1, description="0 keeps no velocity.")
    target_accuracy: Number = Field(
        0.95, gt=0, le=1, description="The test accuracy that `time_to_target_s` is the time to."
    )
    load_bandwidth: Rate = Field(
        "1 GB/s",
        description="How fast a rank loads its samples, as float32. GPUs default to their PCIe rate.",
    )
    parallelism: Annotated[Literal["data", "sharded", "model"], Name] = Field(
        "data",
        description="`data` shares out the samples, `sharded` the samples and each layer's weights, and "
        "`model` the layers.",
    )
    schedule: Annotated[Literal["sequential", "pipelined"], Name] = Field(
        "pipelined",
        description="Data and sharded parallelism: whether loading and collectives overlap the arithmetic.",
    )
    batches: Annotated[Literal["equal", "adaptive"], Name] = Field(
        "equal", description="Data and sharded parallelism: `adaptive` sizes each rank's share to its speed."
    )
    bucket_size: Size | None = Field(
        None,
        description="Data parallelism: layers' gradients are reduced together once they fill this. "
        "Default: a quarter of them all, and at most 25 MiB.",
    )
    placement: Annotated[Literal["random", "even", "greedy", "optimal"], Name] = Field(
        "greedy", description="Model parallelism: how layers get their ranks."
    )
    micro_batches: Count = Field(4, le=1024, description="Model parallelism: the parts of a batch.")
    precision: Annotated[Literal["float32", "mixed", "bfloat16", "trainbf"], reader(_precision)] = Field(
        "float32", description="What weights, gradients and activations are stored in."
    )
    update: Annotated[Literal["nearest", "stochastic", "kahan"], Name] = Field(
        "nearest", description="How an update is added to bfloat16 weights that have no float32 master."
    )
    remedies: Annotated[list[Remedy], reader(_listed)] | None = Field(
        None,
        description="What sensitive layers get, of `activations`, `weights` and `loss_scaling`. "
        "Default: all three for `trainbf`, and none otherwise.",
    )
    sensitivity_threshold: Number | None = Field(
        None, ge=0, description="Layers at least this sensitive get the remedies. Default: the layers' mean."
    )
    bfloat16_speedup: Factor | None = Field(
        None,
        description="How many times its float32 rate a rank reaches on bfloat16 operands. "
        "Default: as `cluster.flops` has it.",
    )

    @classmethod
    def names_file(cls, key: str, value: str) -> bool:
        return is_file(value)

    @property
    def remedies_used(self) -> list[str]:
        if self.remedies is None:
            return list(REMEDIES) if self.precision == "trainbf" else []
        return [remedy for remedy in REMEDIES if remedy in self.remedies]
