"""Fits a small network with DistributedDataParallel. It knows nothing of smp-emu, and runs under either:

emu exec scenarios/ddp.toml scenarios/ddp.py
torchrun --nproc-per-node 3 scenarios/ddp.py
"""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser(description="Fit a small network with DistributedDataParallel.")
parser.add_argument("--steps", type=int, default=10)
parser.add_argument("--save", help="a file for the final weights")
arguments = parser.parse_args()

dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())  # DDP gives every rank the weights of rank 0
network = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh(), nn.Linear(512, 1))
model = DistributedDataParallel(network, bucket_cap_mb=0.5)
optimizer = torch.optim.SGD(model.parameters(), lr=0.02, momentum=0.9)

for step in range(1, arguments.steps + 1):
    inputs = torch.randn(128, 64)
    loss = nn.functional.mse_loss(model(inputs), inputs[:, :4].sum(dim=1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0 and step % 5 == 0:
        print(f"step {step}: loss {loss.item():.4f}")

if arguments.save and dist.get_rank() == 0:
    torch.save(network.state_dict(), arguments.save)
dist.destroy_process_group()
