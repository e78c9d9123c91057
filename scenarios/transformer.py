"""A language model for GPUs, as you would launch it with torchrun: FSDP2 over tensor parallelism.

`emu exec` trains it at its default size. `emu predict` follows it at any size.
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

parser = argparse.ArgumentParser()
for name, default in {"layers": 2, "width": 128, "words": 256, "length": 32, "tp": 1, "steps": 3}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
options = parser.parse_args()
HEAD = 64


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.before_attention, self.before_mlp = nn.RMSNorm(width), nn.RMSNorm(width)
        self.mix, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = nn.Linear(width, 4 * width, bias=False), nn.Linear(4 * width, width, bias=False)

    def forward(self, x):
        heads = self.mix(self.before_attention(x)).unflatten(-1, (-1, 3 * HEAD)).transpose(1, 2)
        seen = functional.scaled_dot_product_attention(*heads.chunk(3, -1), is_causal=True)
        x = x + self.out(seen.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.before_mlp(x))))


torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
shape = (dist.get_world_size() // options.tp, options.tp)
mesh = dist.init_device_mesh("cuda", shape, mesh_dim_names=("data", "tensor"))

torch.manual_seed(0)
blocks = [Block(options.width) for _ in range(options.layers)]
ends = nn.Embedding(options.words, options.width), nn.Linear(options.width, options.words, bias=False)
model = nn.Sequential(ends[0], *blocks, ends[1])
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for block in blocks if options.tp > 1 else ():
    plan = {
        "mix": ColwiseParallel(),
        "out": RowwiseParallel(),
        "up": ColwiseParallel(),
        "down": RowwiseParallel(),
    }
    parallelize_module(block, mesh["tensor"], plan)
for part in (*blocks, model):
    fully_shard(part, mesh=mesh["data"], mp_policy=policy)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, fused=True)

torch.manual_seed(mesh["data"].get_local_rank())
text = torch.randint(options.words, (2, options.length + 1), device="cuda")
for step in range(options.steps):
    loss = functional.cross_entropy(model(text[:, :-1]).flatten(0, 1).float(), text[:, 1:].flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    if dist.get_rank() == 0:
        print(f"step {step}: loss {loss.item():.2f}")
dist.destroy_process_group()
