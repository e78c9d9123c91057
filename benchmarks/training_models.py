"""Ordinary training scripts for one GPU, which benchmarks/training_one_gpu.py measures and predicts.

    python benchmarks/training_models.py llama width=2048 layers=8 batch=4 length=2048 format=autocast

A model with a capital letter is built from that configuration of the package transformers.
"""

import sys
from collections.abc import Callable
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

DEFAULTS = {"width": 768, "layers": 12, "batch": 8, "length": 1024, "vocabulary": 32000, "head": 64}
DEFAULTS |= {"format": "float32", "attention": "sdpa", "optimizer": "foreach", "dropout": 0, "groups": 1}
DEFAULTS |= dict.fromkeys(("recompute", "channels_last", "clip", "log"), 0) | {"compile": ""}
AUTOCAST = {"autocast": torch.bfloat16, "scaled": torch.float16}


def attend(case, query, key, value):
    if case.attention == "sdpa":
        options = {"dropout_p": case.dropout / 100, "enable_gqa": case.groups > 1}
        seen = functional.scaled_dot_product_attention(query, key, value, is_causal=True, **options)
    else:
        future = torch.ones(case.length, case.length, dtype=torch.bool, device="cuda").triu(1)
        scores = (query @ key.mT * case.head**-0.5).masked_fill(future, -torch.inf)
        seen = functional.dropout(scores.softmax(-1), case.dropout / 100) @ value
    return seen.transpose(1, 2).flatten(2)


class GptBlock(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case, width = case, case.width
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Sequential(nn.Linear(width, width), nn.Dropout(case.dropout / 100))
        wide = (nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *wide, nn.Dropout(case.dropout / 100))

    def forward(self, x):
        parts = (part.unflatten(2, (-1, self.case.head)).transpose(1, 2) for part in self.mix(x).chunk(3, 2))
        x = x + self.out(attend(self.case, *parts))
        return x + self.mlp(x)


class LlamaBlock(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case, width, wide = case, case.width, case.width * 8 // 3 // 256 * 256 + 256
        self.norms = nn.ModuleList(nn.RMSNorm(width) for _ in range(2))
        self.mixes = nn.ModuleList(nn.Linear(width, width // n, False) for n in (1, case.groups, case.groups))
        self.gate, self.up = nn.Linear(width, wide, False), nn.Linear(width, wide, False)
        self.out, self.down = nn.Linear(width, width, False), nn.Linear(wide, width, False)
        self.register_buffer("turns", torch.rand(2, case.length, case.head))

    def rotated(self, x):
        first, second = x.chunk(2, -1)
        return (x * self.turns[0] + torch.cat((-second, first), -1) * self.turns[1]).type_as(x)

    def forward(self, x):
        normed = self.norms[0](x)
        q, k, v = (mix(normed).unflatten(2, (-1, self.case.head)).transpose(1, 2) for mix in self.mixes)
        x = x + self.out(attend(self.case, self.rotated(q), self.rotated(k), v))
        normed = self.norms[1](x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


class Recurrent(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.cells = getattr(nn, case.model.upper())(case.width, case.width, batch_first=True)

    def forward(self, x):
        return self.cells(x)[0]


def encoder_block(case):
    return nn.TransformerEncoderLayer(case.width, case.width // case.head, 4 * case.width, batch_first=True)


BLOCKS = {"gpt": GptBlock, "llama": LlamaBlock, "encoder": encoder_block, "lstm": Recurrent, "gru": Recurrent}


class LanguageModel(nn.Module):
    def __init__(self, case):
        super().__init__()
        self.case, self.words = case, nn.Embedding(case.vocabulary, case.width)
        self.blocks = nn.ModuleList(BLOCKS[case.model](case) for _ in range(case.layers))
        self.head = nn.Sequential(nn.LayerNorm(case.width), nn.Linear(case.width, case.vocabulary, False))

    def forward(self, text):
        x = self.words(text)
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.case.recompute else block(x)
        return self.head(x).flatten(0, 1)


def convolutions(case):
    """As VGG, or with `groups` as the encoder of a diffusion model."""
    layers, width = [], 3
    for at in range(case.layers):
        wider = case.width * 2 ** (at // 2)
        after = (nn.GroupNorm(case.groups, wider), nn.SiLU()) if case.groups > 1 else (nn.ReLU(),)
        layers += [nn.Conv2d(width, wider, 3, padding=1), *after, *([nn.MaxPool2d(2)] if at % 2 else [])]
        width = wider
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, 1000))


def from_transformers(case):
    import transformers

    heads, shape = case.width // case.head, {"hidden_size": case.width, "num_hidden_layers": case.layers}
    shape |= {"num_attention_heads": heads, "attn_implementation": case.attention}
    wide = shape | {"intermediate_size": 4 * case.width}
    decoder = wide | {"num_key_value_heads": heads // case.groups, "vocab_size": case.vocabulary}
    task, settings = {
        "Llama": ("CausalLM", decoder),
        "Qwen3": ("CausalLM", decoder),
        "GPT2": ("CausalLM", shape),
        "Bert": ("MaskedLM", wide),
        "T5": ("Seq2SeqLM", {"decoder_start_token_id": 0}),
        "ViT": ("ImageClassification", wide),
    }.get(case.model, ("ImageClassification", {}))
    configuration = getattr(transformers, f"{case.model}Config")(**settings)
    return getattr(transformers, f"AutoModelFor{task}").from_config(configuration).train()


def model_and_batch(case):
    if case.model == "mlp":
        layers = [each for _ in range(case.layers) for each in (nn.Linear(case.width, case.width), nn.ReLU())]
        return nn.Sequential(*layers), torch.randn(case.batch, case.width), torch.randint(2, (case.batch,))
    builder = from_transformers if case.model[0].isupper() else LanguageModel
    model = convolutions(case) if case.model == "cnn" else builder(case)
    if case.model == "cnn" or getattr(model, "main_input_name", "") == "pixel_values":
        return model, torch.randn(case.batch, 3, case.length, case.length), torch.randint(2, (case.batch,))
    text = torch.randint(min(case.vocabulary, 30000), (case.batch, case.length))
    return model, text, text


def prepare(name: str, *settings: str) -> Callable[[], None]:
    """Returns one step of training."""
    given = dict(setting.split("=") for setting in settings)
    case = SimpleNamespace(**DEFAULTS | {key: type(DEFAULTS[key])(text) for key, text in given.items()})
    case.model = name
    torch.set_float32_matmul_precision("high" if case.format == "tf32" else "highest")
    with torch.device("cuda"):
        model, inputs, labels = model_and_batch(case)
    if case.format == "bfloat16":
        model, inputs = model.bfloat16(), inputs.bfloat16() if inputs.is_floating_point() else inputs
    if case.channels_last:
        model, inputs = (each.to(memory_format=torch.channels_last) for each in (model, inputs))
    if case.optimizer == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)
    else:
        optimizer = torch.optim.AdamW(model.parameters(), 1e-5, **{case.optimizer: True})
    scaler = torch.amp.GradScaler(enabled=case.format == "scaled")

    def loss_of(inputs, labels):
        if name[0].isupper():
            return model(inputs, labels=labels).loss
        return functional.cross_entropy(model(inputs), labels.flatten())

    forward = torch.compile(loss_of, mode=case.compile) if case.compile else loss_of

    def step():
        with torch.autocast("cuda", AUTOCAST.get(case.format), enabled=case.format in AUTOCAST):
            loss = forward(inputs, labels)
        scaler.scale(loss).backward()
        if case.clip:
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if case.log:
            loss.item()

    return step


if __name__ == "__main__":
    step = prepare(*sys.argv[1:])
    for _ in range(10):
        step()
