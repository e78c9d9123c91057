"""One plain PyTorch script for every transformer that benchmarks/training_steps.py predicts.

Its first argument is a row of that table, as JSON. The others are the micro-batches of each step.
"""

import json
import os
import sys
from collections import Counter
from functools import partial
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

row = SimpleNamespace(**json.loads(sys.argv[1]))
GATED = row.mlp == "gated"  # as Llama, with RMSNorm and rotary positions; else as GPT
LENGTH = row.seq_len // row.cp // row.tp  # of a sample's part on one rank
Norm = nn.RMSNorm if GATED else nn.LayerNorm
Linear = partial(nn.Linear, bias=False)
# The kernel of attention that the source ran. torch's efficient one stands for the first FlashAttention.
KERNELS = {"llm-foundry": SDPBackend.EFFICIENT_ATTENTION, "dgxc": SDPBackend.CUDNN_ATTENTION}


def gather(x):
    whole = x.new_empty(row.tp * len(x), *x.shape[1:])
    dist.all_gather_single(whole, x.contiguous(), mesh.get_group("tp"))
    return whole


def scatter(x):
    part = x.new_empty(len(x) // row.tp, *x.shape[1:])
    dist.reduce_scatter_single(part, x.contiguous(), group=mesh.get_group("tp"))
    return part


def exchange(x):
    dist.all_to_all_single(result := x.new_empty(x.shape), x.contiguous(), group=mesh.get_group("cp"))
    return result


class Moved(torch.autograd.Function):
    @staticmethod
    def forward(context, x, there, back):
        context.back = back
        return there(x)

    @staticmethod
    def backward(context, gradient):
        return context.back(gradient), None, None


def across(x, there, back):
    """Tensor parallelism, with the sequence cut up between the products."""
    return Moved.apply(x, there, back) if row.tp > 1 else x


def rotated(x):
    pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2).type_as(x)


def attend(query, key, value):
    """Each is by position, sample, head and feature. Context parallelism trades heads for positions."""
    if row.cp > 1:
        parts = (x.unflatten(2, (row.cp, -1)).movedim(2, 0) for x in (query, key, value))
        query, key, value = (Moved.apply(x, exchange, exchange).flatten(0, 1) for x in parts)
    if GATED:
        query, key = rotated(query), rotated(key)
    operands = (x.permute(1, 2, 0, 3) for x in (query, key, value))
    with sdpa_kernel(KERNELS.get(row.source, SDPBackend.FLASH_ATTENTION)):
        seen = functional.scaled_dot_product_attention(*operands, is_causal=True, enable_gqa=True)
    seen = seen.permute(2, 0, 1, 3)
    if row.cp > 1:
        seen = Moved.apply(seen.unflatten(0, (row.cp, -1)), exchange, exchange).movedim(0, 2)
    return seen.flatten(2)


def keep_costly(products, context, operator, *_, **__):
    """torchtitan's selective recomputation keeps attention and every second product."""
    products[context.is_recompute] += operator is torch.ops.aten.mm.default
    kept = operator is torch.ops.aten.mm.default and products[context.is_recompute] % 2
    return (
        CheckpointPolicy.MUST_SAVE
        if kept or "attention" in str(operator)
        else CheckpointPolicy.PREFER_RECOMPUTE
    )


class Block(nn.Module):
    def __init__(self, number):
        super().__init__()
        widths = [heads * row.head_dim // row.tp for heads in (row.heads, row.kv_heads, row.kv_heads)]
        self.number, self.norms = number, nn.ModuleList(Norm(row.hidden) for _ in range(2))
        self.mixes = nn.ModuleList(Linear(row.hidden, width) for width in widths)
        self.ups = nn.ModuleList(Linear(row.hidden, row.ffn // row.tp) for _ in range(1 + GATED))
        self.out, self.down = Linear(widths[0], row.hidden), Linear(row.ffn // row.tp, row.hidden)

    def forward(self, x):
        options = {"use_reentrant": False, "preserve_rng_state": False}
        if row.recompute == "selective_op":
            contexts = partial(create_selective_checkpoint_contexts, partial(keep_costly, Counter()))
            return checkpoint(self.layer, x, context_fn=contexts, **options)
        if row.recompute == "full" or (row.recompute == "selective_layer" and self.number % 2):
            return checkpoint(self.layer, x, **options)
        return self.layer(x)

    def layer(self, x):
        whole = across(self.norms[0](x), gather, scatter)
        seen = attend(*(mix(whole).unflatten(-1, (-1, row.head_dim)) for mix in self.mixes))
        x = x + across(self.out(seen), scatter, gather)
        whole = across(self.norms[1](x), gather, scatter)
        wide = [up(whole) for up in self.ups]
        active = functional.silu(wide[0]) * wide[1] if GATED else functional.gelu(wide[0])
        return x + across(self.down(active), scatter, gather)


def stage(number, stages):
    layers = row.layers // stages
    with torch.device("meta"):
        blocks = [Block(number * layers + at) for at in range(layers)]
        first = [nn.Embedding(row.vocab, row.hidden)] if number == 0 else []
        last = [Norm(row.hidden), Linear(row.hidden, row.vocab)] if number == stages - 1 else []
    if row.tied_head and stages == 1:
        last[1].weight = first[0].weight
    model = nn.Sequential(*first, *blocks, *last)
    policy = MixedPrecisionPolicy(torch.bfloat16, torch.float32 if row.grad_dtype == "fp32" else None)
    reshards = row.sharding in ("full", "hybrid")
    for block in blocks:
        block.forward = torch.compile(block.forward, disable=not row.compile)
        fully_shard(block, mesh=shards, mp_policy=policy, reshard_after_forward=reshards)
    fully_shard(model, mesh=shards, mp_policy=policy)
    return model.to_empty(device="cuda")


def loss_of(logits, labels):
    return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


def accumulate(batches):
    (model,) = models
    for batch in range(batches):
        if row.sharding == "optimizer":  # weights and gradients travel once a step
            model.set_requires_gradient_sync(batch == batches - 1)
            model.set_reshard_after_backward(batch == batches - 1)
        loss_of(model(text), text).backward()


def pipeline(batches):
    stages, cuda = row.pp * row.virtual_stages, torch.device("cuda")
    passed = torch.empty(
        LENGTH, row.micro_batch, row.hidden, dtype=torch.bfloat16, device="meta"
    ).requires_grad_()
    logits = passed.new_empty(LENGTH, row.micro_batch, row.vocab).requires_grad_()
    own = [
        PipelineStage(
            model,
            number,
            stages,
            cuda,
            passed if number else text,
            logits if number == stages - 1 else passed,
            group=mesh.get_group("pp"),
        )
        for model, number in zip(models, numbers, strict=True)
    ]
    schedule, texts = (
        ScheduleInterleaved1F1B(own, batches, loss_of, scale_grads=False),
        text.repeat(batches, 1),
    )
    schedule.step(
        *[texts] if own[0].is_first else [], target=texts if own[-1].is_last else None, return_outputs=False
    )


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
mesh = dist.init_device_mesh(
    "cuda", (row.pp, row.dp, row.cp, row.tp), mesh_dim_names=("pp", "dp", "cp", "tp")
)
shards = mesh["dp", "cp"]._flatten() if row.cp > 1 else mesh["dp"]
if row.sharding == "hybrid":
    shards = dist.init_device_mesh("cuda", (row.gpus // 8, 8), mesh_dim_names=("copies", "shards"))
numbers = range(mesh.get_local_rank("pp"), row.pp * row.virtual_stages, row.pp)
models = [stage(number, row.pp * row.virtual_stages) for number in numbers]
# In groups, since DTensor takes long to work out how a long list of weights is sharded.
parts = [list(part.parameters()) for model in models for part in model]
weights = [[weight for weight in part if weight is not parts[0][0]] for part in parts[1:]]
optimizer = torch.optim.AdamW([{"params": part} for part in (parts[0], *weights) if part], fused=True)
text = torch.zeros(LENGTH, row.micro_batch, dtype=torch.int64, device="cuda")
turns = torch.ones(row.seq_len, 1, 1, row.head_dim // 2, dtype=torch.complex64, device="cuda")
for micro_batches in map(int, sys.argv[2:]):
    (pipeline if row.pp > 1 else accumulate)(micro_batches)
    optimizer.step()
    optimizer.zero_grad()
