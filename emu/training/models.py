"""Models as chains of layers: what each holds, computes and hands on. One multiply-add is two operations."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

from emu.common.csvfiles import Table, TableRow, read_table
from emu.errors import CapacityError
from emu.training.recipe import Treatment

MAX_LAYERS = 1001
_NORMALISING = 5  # operations for each value: a mean, a variance and the scaling


@dataclass(frozen=True)
class Layer:
    """All but `parameters` and `fixed` are for one sample."""

    name: str
    parameters: int
    forward: float  # operations
    backward: float
    outputs: int  # values handed to the next layer
    activations: int  # values kept for the backward pass
    fixed: float = 0.0  # operations in a forward pass, whatever its size


@dataclass(frozen=True)
class LayerTable:
    inputs: int  # values loaded for a sample
    layers: list[Layer]


def mlp(widths: Sequence[int], treatments: Sequence[Treatment] = ()) -> LayerTable:
    layers = []
    for number, (inputs, outputs) in enumerate(pairwise(widths)):
        treatment = treatments[number] if treatments else Treatment()
        product, normalising = 2 * inputs * outputs, _NORMALISING * inputs * treatment.activations
        backward = product * (2 if number else 1) + 2 * normalising  # the first has no layer below to serve
        fixed = _NORMALISING * inputs * outputs * treatment.weights
        parameters = (inputs + 1) * outputs
        layers.append(
            Layer(f"dense{number + 1}", parameters, product + normalising, backward, outputs, inputs, fixed)
        )
    return LayerTable(widths[0], layers)


def _layer(name: str, parameters: int, multiplies: int, outputs: int, activations: int) -> Layer:
    return Layer(name, parameters, 2 * multiplies, 4 * multiplies, outputs, activations)


def _from_images(layers: list[Layer]) -> LayerTable:
    return LayerTable(3 * 224**2, [replace(layers[0], backward=layers[0].forward), *layers[1:]])


def vgg16() -> LayerTable:
    """Configuration D of Simonyan and Zisserman (2015). A pooling belongs to the convolution before it."""
    layers, channels, side = [], 3, 224
    for block, (width, repeats) in enumerate(((64, 2), (128, 2), (256, 3), (512, 3), (512, 3)), 1):
        for number in range(1, repeats + 1):
            weights, area, pooled = 9 * channels * width, side**2, number == repeats
            outputs, kept = width * area // (4 if pooled else 1), (channels + width * pooled) * area
            layers.append(_layer(f"conv{block}_{number}", weights + width, weights * area, outputs, kept))
            channels = width
        side //= 2
    for number, (inputs, outputs) in enumerate(pairwise((channels * side**2, 4096, 4096, 1000)), 6):
        layers.append(_layer(f"fc{number}", (inputs + 1) * outputs, inputs * outputs, outputs, inputs))
    return _from_images(layers)


def resnet50() -> LayerTable:
    """He et al. (2016), with the stride in the 3 × 3 convolution. A residual block is one layer."""
    stem = 49 * 3 * 64
    layers = [_layer("conv1", stem + 2 * 64, stem * 112**2, 64 * 56**2, 3 * 224**2 + 2 * 64 * 112**2)]
    channels, side = 64, 56
    for stage, (width, repeats) in enumerate(((64, 3), (128, 4), (256, 6), (512, 3)), 2):
        for number in range(1, repeats + 1):
            before, side = side, side // 2 if number == 1 and stage > 2 else side
            # Each convolution's inputs for one output, its channels, and its side. A batch norm follows it.
            shapes = [(channels, width, before), (9 * width, width, side), (width, 4 * width, side)]
            shapes += [(channels, 4 * width, side)] if number == 1 else []
            parameters = sum((taps + 2) * out for taps, out, _ in shapes)
            multiplies = sum(taps * out * at**2 for taps, out, at in shapes)
            kept = sum(out * at**2 for _, out, at in shapes + shapes[:2]) + channels * before**2
            channels = 4 * width
            layers.append(_layer(f"conv{stage}_{number}", parameters, multiplies, channels * side**2, kept))
    return _from_images([*layers, _layer("fc", 2049 * 1000, 2048 * 1000, 1000, 2048)])


def gpt2() -> LayerTable:
    """The smallest of Radford et al. (2019). A sample is 1,024 tokens. The head shares the embedding."""
    width, tokens, heads, words = 768, 1024, 12, 50257
    state = tokens * width
    multiplies = 12 * width * state + 2 * tokens * state  # the dense layers, then attention
    kept = 16 * state + heads * tokens**2
    blocks = [_layer(f"block{n}", 12 * width**2 + 13 * width, multiplies, state, kept) for n in range(1, 13)]
    embedding = _layer("embedding", (words + tokens) * width, 0, state, tokens)
    head = _layer("head", 2 * width, words * state, tokens * words, 2 * state + tokens * words)
    return LayerTable(tokens, [embedding, *blocks, head])


SHIPPED: dict[str, Callable[[], LayerTable]] = {"resnet50": resnet50, "vgg16": vgg16, "gpt2": gpt2}
_NEEDED = ("parameters", "forward_flops", "outputs")
_OPTIONAL = ("name", "backward_flops", "activations", "inputs")


def read_model(path: Path, warnings: list[str]) -> LayerTable:
    """A CSV table with a row for each layer, in order."""
    table = read_table(
        path, 1 << 20, lambda names: set(_NEEDED) <= set(names), f"the columns {', '.join(_NEEDED)}"
    )
    if len(table.rows) > MAX_LAYERS:
        raise CapacityError(f"{path} has {len(table.rows):,} layers, past the limit of {MAX_LAYERS:,}")
    if unused := [spelt for name, spelt in table.headings.items() if name not in _NEEDED + _OPTIONAL]:
        warnings.append(
            f"{path.name}: only {', '.join(_NEEDED + _OPTIONAL)} are read, not {', '.join(unused)}"
        )
    layers = []
    for number, row in enumerate(table.rows, 1):
        name = row.cells.get("name") or f"layer{number}"
        if name.lower().rstrip(":") in ("total", "totals", "sum"):
            raise table.error(row, None, f'"{name}" would be counted as one more layer. Delete the row.')
        parameters, forward, outputs = (_amount(table, row, column) for column in _NEEDED)
        backward = _amount(table, row, "backward_flops", 2 * forward)
        kept = _amount(table, row, "activations", outputs)
        layers.append(Layer(name, parameters, forward, backward, outputs, kept))
    if not any(layer.forward for layer in layers):
        raise table.error(table.rows[0], "forward_flops", "no layer computes anything")
    return LayerTable(_amount(table, table.rows[0], "inputs", 0), layers)


def _amount(table: Table, row: TableRow, column: str, default: int | None = None) -> int:
    if default is not None and (column not in row.cells or row.empty(column)):
        return default
    number, most = table.number(row, column), 1e21 if column.endswith("flops") else 1e12
    if not (0 <= number <= most and number.is_integer()):
        raise table.error(row, column, f"must be a whole number from 0 to {most:g}, not {row.cells[column]}")
    return int(number)
