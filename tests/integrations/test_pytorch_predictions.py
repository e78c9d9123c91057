"""`emu predict` on scripts. Each prediction imports torch, so each test asks much of few."""

import textwrap

import pytest

import emu
from emu.gpu import prices
from tests.support import SCENARIOS, write

pytest.importorskip("torch")

START = """
    import os, time, torch, torch.distributed as dist
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
"""


@pytest.fixture
def predict(tmp_path):
    def predict(text, sweep=None, **cluster):
        script = write(tmp_path, textwrap.dedent(START) + textwrap.dedent(text), "train.py")
        scenario = {
            "cluster": {"preset": "dgx_h100"} | cluster,
            "run": {"timeout": "200 s"},
            "sweep": sweep or {},
        }
        return emu.predict(scenario, script=script)

    return predict


def test_a_prediction_makes_the_calls_of_a_real_run_in_the_same_time():
    scenario, script, args = SCENARIOS / "transformer.toml", SCENARIOS / "transformer.py", ["--tp", 2]
    with emu.Cluster.from_scenario(scenario, {"timeout": "200 s"}) as cluster:
        real = cluster.exec(script, args)
    (predicted,) = emu.predict(scenario, script=script, args=args)
    losses = [float(line.split()[-1]) for line in real.ranks[0].stdout.splitlines()]
    assert losses == sorted(losses, reverse=True) and len(losses) == 3 and not real.warnings
    assert predicted.ranks[0].stdout.split()[3::4] == ["unknown"] * 2 and not predicted.warnings
    assert (predicted.calls, predicted.network_bytes) == (real.calls, real.network_bytes)
    assert predicted.step_time_s == pytest.approx(real.step_time_s, rel=0.002)
    assert predicted.peak_memory_bytes == real.peak_memory_bytes


def test_a_few_ranks_stand_for_many_and_share_their_links(predict):
    """Each GPU of a node reduces with its like in the other nodes, and then multiplies."""
    text = """
        group = [dist.new_group(range(first, size, 8)) for first in range(8)][rank % 8]
        weight = torch.nn.Parameter(torch.ones(2**15, 2**15, dtype=torch.bfloat16).cuda())
        optimizer = torch.optim.SGD([weight])
        while True:
            with torch.no_grad():
                dist.all_reduce(weight, group=group)
                weight @ weight
            optimizer.step()
    """
    own, shared = predict(text, {"cluster.nics": [8, 2]}, nodes=32, memory="3 GiB")
    gpu = prices.Gpu({"bfloat16": 989e12}, 3350e9, None, 1.0, 8, in_job=256)
    product = gpu.seconds(prices.Work(0, 2 * 2**45, "bfloat16"))
    alone = {"cluster": {"preset": "dgx_h100", "nodes": 32, "ranks_per_node": 1, "nics": 1}}
    (call,) = emu.predict(alone | {"allreduce": {"size": "2 GiB", "dtype": "bfloat16"}})
    assert own.symmetry == "traced, for all 256 ranks: 0, 255" and own.calls == 3 * 8
    assert own.step_time_s == pytest.approx(product + call.time_s, rel=0.02)
    assert shared.step_time_s == pytest.approx(product + 4 * call.time_s, rel=0.05)
    assert own.profile[0]["site"] == "train.py:12"
    assert own.profile[0]["communication_s"] == pytest.approx(3 * call.time_s, rel=0.02)
    assert own.status == "failed" and "out of memory" in own.error["message"]
    assert own.peak_memory_bytes == own.peak_allocated_bytes == 4 * 2**30


def test_each_stage_of_a_pipeline_is_traced(predict):
    text = """
        from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
        mesh = dist.init_device_mesh("cuda", (2, size // 2))
        at, width = mesh.get_local_rank(0), 2**14
        part = torch.nn.Sequential(*(torch.nn.Linear(width, width, device="cuda") for _ in range(1 + 2 * at)))
        stage = PipelineStage(part, at, 2, torch.device("cuda"), group=mesh.get_group(0))
        plan = ScheduleGPipe(stage, 4, torch.nn.functional.mse_loss)
        optimizer = torch.optim.SGD(part.parameters())
        x = torch.randn(4 * 2**12, width, device="cuda")
        for _ in range(9):
            plan.step(target=x) if at else plan.step(x)
            optimizer.step()
    """
    (row,) = predict(text, nodes=4)
    product = 2 * 2**40 * prices.slowest(32) / (prices.SUSTAINED * 67e12)
    assert row.symmetry.endswith("0, 15, 16, 31") and not row.error and len(row.step_times_s) == 3
    # The second stage has 9 products for each of 4 parts, and the first adds one at each end.
    assert 38 * product < row.step_time_s < 1.15 * 38 * product
    assert row.ranks[0].waiting_s > 2 * row.ranks[0].compute_s
    assert row.ranks[16].peak_memory_bytes > row.ranks[0].peak_memory_bytes


def test_a_prediction_keeps_the_channels_last_and_attends_as_a_gpu_does(predict):
    text = """
        layer = torch.nn.Conv2d(64, 64, 3).cuda().to(memory_format=torch.channels_last)
        torch.nn.init.trunc_normal_(torch.empty(2**20, device="cuda"))
        print(layer(torch.ones(8, 64, 64, 64, device="cuda")).stride(1))
        query = torch.ones(1, 8, 512, 64, dtype=torch.bfloat16, device="cuda", requires_grad=True)
        mask = query.new_ones(512, 512)
        for operand, bias in ((query, None), (query.float(), None), (query, mask.T)):
            print(torch.nn.functional.scaled_dot_product_attention(*[operand] * 3, bias).grad_fn.name())
        optimizer = torch.optim.SGD(layer.parameters())
        for _ in range(3):
            optimizer.step()
    """
    (row,) = predict(text, nodes=1, ranks_per_node=1)
    stride, narrow, wide, transposed = row.ranks[0].stdout.split()
    assert stride == "1" and "Cudnn" in narrow and "Efficient" in wide and "Attention" not in transposed
    assert not row.warnings


def test_no_value_that_was_not_computed_passes_for_a_real_one(predict, tmp_path):
    (kept := tmp_path / "weights.pt").write_text("from a real run")
    text = f"""
        large, began = torch.randn(2**20, device="cuda"), time.time()
        loss, count = large.square().mean(), torch.tensor([rank + 1], device="cuda")
        dist.all_reduce(count)
        dist.broadcast_object_list(named := [rank * 10], size - 1)
        print(loss, f"{{loss:.3}} {{-loss.item():.3}}", float(loss), large[:1].tolist(), loss.cpu().numpy())
        print(count.item(), (large > 0).sum().item(), time.time() - began, torch.tensor([loss.item()]).item())
        print(torch.arange(4, device="cuda").sum().item(), named, large[torch.arange(2**20) < 3].shape)
        if torch.isfinite(loss):
            torch.save(large, {str(kept)!r})
        if rank:
            large[large > 0]
    """
    (row,) = predict(text, nodes=1, ranks_per_node=2)
    assert row.ranks[0].stdout.splitlines() == [
        "tensor(unknown, size=(), dtype=torch.float32) unknown unknown nan [unknown] nan",
        "unknown unknown unknown unknown",
        "6 [10] torch.Size([3])",
    ]
    assert [text.split()[-1] for text in row.warnings] == ["train.py:14", "train.py:15"]
    assert "path depends on a value that was not computed" in row.warnings[0]
    assert row.error["rank"] == 1 and "at train.py:17 depends on values" in row.error["message"]
    assert kept.read_text() == "from a real run"


@pytest.mark.parametrize(
    ("scenario", "options", "said"),
    [
        ({"cluster": {"nodes": 2}}, {}, "needs GPUs"),
        ({"cluster": {"preset": "dgx_h100", "nodes": 16, "jitter": "1 us"}}, {}, "every rank must be traced"),
        ({"cluster": {"preset": "dgx_h100", "nodes": 1}}, {"errors": True}, "has no values"),
    ],
)
def test_what_cannot_be_predicted_is_refused_at_once(scenario, options, said):
    with pytest.raises(emu.ScenarioError, match=said):
        emu.predict(scenario, script=SCENARIOS / "transformer.py", **options)
