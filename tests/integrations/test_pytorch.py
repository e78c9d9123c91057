import json
import os
import runpy
import subprocess
import sys
import threading
from datetime import timedelta
from pathlib import Path

import psutil
import pytest

import emu
from tests.support import SCENARIOS, write

torch = pytest.importorskip("torch")
dist = pytest.importorskip("torch.distributed")

GLOO_SCRIPT = Path(__file__).with_name("gloo_script.py")
EXAMPLE = SCENARIOS / "ddp.py"
# The workers are forks, so that torch is imported only once.
TORCHRUN = [sys.executable, "-c", "import torch._dynamo, torch.distributed.run as r; r.main()"]
TORCHRUN += ["--standalone", "--local-addr=127.0.0.1", "--start-method=fork", "--run-path"]
GIGABIT = 125e6


@pytest.fixture(scope="module")
def under_gloo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gloo")
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback}
    command = [*TORCHRUN, "--nproc-per-node=3", GLOO_SCRIPT, folder]
    subprocess.run(command, env=environment, check=True, timeout=300)
    return folder


@pytest.fixture(scope="module")
def cluster():
    """Its ranks stay up, with torch imported, so the tests that fail it use clusters of their own."""
    settings = {"ranks_per_node": [2, 1], "bandwidth": "1 Gbit/s", "latency": "1 us", "timeout": "30 s"}
    with emu.Cluster(2, clock="virtual", compute="none", **settings) as cluster:
        cluster.run(lambda comm: torch.distributed.is_available() and bool(torch.optim))  # to be preloaded
        yield cluster


def assert_same(ours, theirs, tolerance=1e-5):
    if isinstance(theirs, dict | list):
        assert len(ours) == len(theirs)
        for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
            try:
                assert_same(ours[key], theirs[key], 1e-3 if key == "ddp half" else tolerance)
            except AssertionError as error:
                raise AssertionError(f"{key}: {error}") from None
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)
    else:
        assert ours == theirs


def run_example(cluster, *arguments, **options):
    def example(comm):
        sys.argv[:] = ["ddp.py", *map(str, arguments)]
        runpy.run_path(str(EXAMPLE))

    cluster.run(example, **options)
    return cluster.last_job


def test_an_unmodified_script_gets_what_it_gets_from_gloo(under_gloo, tmp_path):
    with emu.Cluster.from_scenario(SCENARIOS / "ddp.toml", {"allreduce.wire": "float32"}) as cluster:
        job = cluster.exec(GLOO_SCRIPT, [tmp_path, "--chained"])
    seen = [torch.load(tmp_path / f"{rank}.pt") for rank in range(3)]
    chained = [own.pop("ddp chained")["last.weight"] for own in seen]
    assert chained[0].isfinite().all() and all(torch.equal(weight, chained[0]) for weight in chained)
    assert_same(seen, [torch.load(under_gloo / f"{rank}.pt") for rank in range(3)])
    assert_same(torch.load(tmp_path / "example.pt"), torch.load(under_gloo / "example.pt"), 1e-6)
    assert "step 10: loss" in job.ranks[0].stdout
    for rank in job.ranks:
        assert rank.compute_s > 0 and rank.communication_s > 0
        assert rank.time_s == pytest.approx(rank.compute_s + rank.communication_s + rank.waiting_s)


@pytest.mark.parametrize("algorithm", ["ring", "rabenseifner", "double_binary_tree", "fmcc_rt"])
def test_ddp_ends_with_the_weights_of_torchrun(cluster, under_gloo, tmp_path, algorithm):
    run_example(cluster, "--save", tmp_path / "weights.pt", algorithm=algorithm)
    assert_same(torch.load(tmp_path / "weights.pt"), torch.load(under_gloo / "example.pt"), 1e-6)


def test_a_bfloat16_wire_halves_the_communication_and_shows_in_the_weights(cluster, under_gloo, tmp_path):
    def ten_steps(wire):
        start = run_example(cluster, "--steps", 0, algorithm="hierarchical", wire=wire)
        job = run_example(cluster, "--save", tmp_path / "weights.pt", algorithm="hierarchical", wire=wire)
        return job.time_s - start.time_s

    exact, halved = ten_steps("float32"), ten_steps("bfloat16")
    assert exact == pytest.approx(10 * 296_449 * 4 / GIGABIT, rel=0.1)  # each node sends every gradient once
    assert halved / exact == pytest.approx(0.5, abs=0.06)
    with pytest.raises(AssertionError, match="not close"):
        assert_same(torch.load(tmp_path / "weights.pt"), torch.load(under_gloo / "example.pt"), 1e-6)


def layers_with_pauses(comm, pause):
    """Two layers of 1 MiB, a bucket each, and `pause` seconds of work between their gradients."""
    dist.init_process_group("gloo")
    first, last = (torch.nn.Linear(512, 512, bias=False) for _ in range(2))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(first, last), bucket_cap_mb=1)

    def pause_in_backward(_, inputs, output):
        output.register_hook(lambda _: comm.compute(pause))

    first.register_forward_hook(pause_in_backward)
    for _ in range(3):  # DDP settles its buckets after the first step
        dist.barrier()
        start = comm.now()
        model(torch.ones(1, 512)).sum().backward()
    return comm.now() - start


def test_backward_overlaps_the_buckets_that_are_ready(cluster):
    bucket = 2**20 / GIGABIT
    for pause, expected in ((0, 2 * bucket), (bucket / 2, 2 * bucket), (0.1, 0.1 + bucket)):
        took = max(cluster.run(layers_with_pauses, pause, algorithm="hierarchical"))
        assert took == pytest.approx(expected, abs=0.1 * bucket)


def test_a_future_overlaps_until_it_is_waited_for(cluster):
    def overlap(comm):
        dist.init_process_group()
        future = dist.all_reduce(torch.ones(2**18), async_op=True).get_future().then(lambda f: f.value()[0])
        comm.compute("50 ms")
        return future.wait()[0].item(), comm.now()

    assert cluster.run(overlap) == [(3.0, pytest.approx(0.05))] * 3


def test_a_callback_runs_even_if_nothing_waits_for_its_future(cluster):
    def sleep_until_called(comm):
        dist.init_process_group("gloo")
        called, tensor = threading.Event(), torch.ones(1)
        dist.all_reduce(tensor, async_op=True).get_future().add_done_callback(lambda _: called.set())
        return called.wait(20), tensor.item()

    assert cluster.run(sleep_until_called) == [(True, 3.0)] * 3


def test_error_feedback_keeps_equal_buckets_apart(cluster):
    def sum_of_gradients(comm):
        def hook(_, bucket):  # it waits at once, so the buckets never overlap
            future = dist.all_reduce(bucket.buffer(), async_op=True).get_future().then(lambda f: f.value()[0])
            future.wait()
            return future

        class Two(torch.nn.Module):
            def forward(self):
                return (self.busy * torch.linspace(1, 2, 1024)).sum() + (self.idle * 0).sum()

        dist.init_process_group("gloo")
        two = Two()
        two.busy, two.idle = (torch.nn.Parameter(torch.zeros(1024)) for _ in range(2))
        model = torch.nn.parallel.DistributedDataParallel(two, bucket_cap_mb=1 / 256)
        model.register_comm_hook(None, hook)
        for _ in range(4):
            two.zero_grad()
            model().backward()
        return two.busy.grad.abs().max().item(), two.idle.grad.abs().max().item()

    for busy, idle in cluster.run(sum_of_gradients, wire={"name": "int8_block", "error_feedback": True}):
        assert busy == pytest.approx(6, rel=0.05) and idle == 0


def test_strided_tensors_and_lists_of_uneven_parts(cluster):
    def exchange(comm):
        dist.init_process_group("nccl")
        table = torch.arange(6.0).reshape(3, 2)
        dist.all_reduce(table.t())
        parts = [torch.zeros(peer) for peer in range(3)]
        dist.all_to_all(parts, [torch.full([comm.rank], 10.0 * comm.rank + peer) for peer in range(3)])
        return table.tolist(), [part.tolist() for part in parts]

    for rank, (table, parts) in enumerate(cluster.run(exchange)):
        assert table == [[0, 3], [6, 9], [12, 15]]
        assert parts == [[], [10 + rank], [20 + rank] * 2]


def test_a_second_init_has_a_common_store_and_no_tcp_socket(cluster):
    def look(comm):
        torch.distributed.init_process_group("gloo", init_method="env://")
        dist.destroy_process_group()
        dist.init_process_group("cpu:gloo,cuda:nccl", "tcp://127.0.0.1:29500", rank=comm.rank, world_size=3)
        store = dist.distributed_c10d._get_default_store()
        store.set(f"from {comm.rank}", str(comm.rank))
        return store.get("from 2"), psutil.Process().net_connections("inet")

    assert cluster.run(look) == [(b"2", [])] * 3


def message(call, *arguments, **more):
    with pytest.raises((RuntimeError, ValueError)) as caught:
        call(*arguments, **more)
    return str(caught.value)


def test_what_is_lacking_or_wrong_raises_by_name(cluster):
    def attempt(comm):
        texts = [message(dist.init_process_group, "ucc")]
        texts += [message(dist.init_process_group, "gloo", rank=comm.rank, world_size=8)]
        dist.init_process_group("gloo")
        one = torch.ones(2)
        texts += [message(dist.all_reduce, one, dist.ReduceOp.BXOR)]
        texts += [message(dist.broadcast, one.to_sparse(), 0), message(dist.all_gather, [one], one)]
        texts += [message(dist.all_gather_into_tensor, one, one), message(dist.all_to_all_single, one, one)]
        dist.isend(torch.ones(3), (comm.rank + 1) % 3)
        return [*texts, message(dist.recv, one, (comm.rank - 1) % 3)]

    wanted = ["backend ucc", "rank 0 of 8", "ReduceOp.BXOR", "sparse", "list of 3", "6 elements"]
    wanted += ["cannot cut 2 rows", "3 elements of float32, which do not fit"]
    for text, part in zip(cluster.run(attempt)[0], wanted, strict=True):
        assert part in text


def test_a_group_may_have_its_ranks_in_any_order(cluster):
    def gather(comm):
        dist.init_process_group("gloo")
        group, gathered = dist.new_group([2, 0, 1], sort_ranks=False), torch.zeros(3)
        dist.all_gather_single(gathered, torch.tensor([float(comm.rank)]), group)
        return group.rank(), gathered.tolist()

    assert cluster.run(gather) == [(place, [2, 0, 1]) for place in (1, 2, 0)]


def test_a_traced_graph_repeats_its_collective(cluster):
    def replay(comm):
        from torch.fx.experimental.proxy_tensor import make_fx

        dist.init_process_group("gloo")
        graph = make_fx(lambda x: (dist.all_reduce(x), x + 1)[1])(torch.ones(1))
        return graph(torch.tensor([2.0])).item()

    assert cluster.run(replay) == [7] * 3


def test_a_message_ends_with_its_group(cluster):
    def twice(comm):
        got = torch.zeros(1)
        for world in (1.0, 2.0):
            dist.init_process_group("gloo")
            if comm.rank == 0:
                dist.isend(torch.tensor([world]), 1)
            elif comm.rank == 1 and world == 2:
                dist.recv(got, 0)
            dist.barrier()
            dist.destroy_process_group()
        return got.item()

    assert cluster.run(twice) == [0, 2, 0]


def test_a_poll_says_no_until_the_call_has_finished(cluster):
    def poll(comm):
        dist.init_process_group("gloo")
        work = dist.all_reduce(torch.ones(2**18), async_op=True)
        future = work.get_future().then(lambda f: f.value()[0][0].item())
        early = work.is_completed(), future.done()
        comm.compute("1 s")
        return early, future.done(), work.is_completed(), future.value()

    assert cluster.run(poll) == [((False, False), True, True, 3)] * 3


def test_timeouts_are_in_emulated_time(cluster):
    def late(comm):
        dist.init_process_group("gloo")
        hasty, watched = (dist.new_group(timeout=timedelta(seconds=seconds)) for seconds in (100, 1000))
        comm.compute(300 * (comm.rank == 2))
        work, seen = dist.all_reduce(total := torch.ones(1), async_op=True), []
        if comm.rank == 2:
            dist.barrier(hasty)
        else:
            seen += [message(work.wait, timedelta(seconds=50)), comm.now()]
            seen += [message(dist.barrier, hasty), comm.now()]
        seen += [message(dist.monitored_barrier, watched, timedelta(seconds=20), wait_all_ranks=True)]
        work.wait()
        return total.item(), *seen

    first, second, third = cluster.run(late)
    assert first[0] == second[0] == third[0] == 3  # a wait's own timeout leaves its call under way
    assert first[2:5:2] == second[2:5:2]
    assert "rank 1 is in allreduce" in second[1] and "which rank 2 did not enter" in second[1]
    assert "all_reduce: Timed out after 50000 ms" in first[1] and "barrier: Timed out" in first[3]
    assert (first[2], first[4]) == pytest.approx((50, 150))
    assert "Ranks 2 failed to pass monitoredBarrier" in first[5]
    assert "Rank 1 successfully reached" in second[5]


def test_a_script_for_nccl_runs_on_cpu_tensors(cluster):
    def as_on_gpus(comm):
        dist.init_process_group("nccl")
        blocks, mean = [torch.zeros(peer + 1) for peer in range(3)], torch.tensor([2 * comm.rank])
        with torch.autograd.profiler.profile() as profile:
            dist.all_gather(blocks, torch.full([comm.rank + 1], comm.rank + 0.5))
        dist.all_reduce(mean, dist.ReduceOp.AVG)
        dist.barrier(device_ids=[comm.local_rank])
        names = [event.name for event in profile.function_events if event.is_async]
        return dist.get_backend(), torch.cat(blocks).tolist(), mean.item(), names

    assert cluster.run(as_on_gpus) == [("nccl", [0.5, 1.5, 1.5, 2.5, 2.5, 2.5], 2, ["nccl:all_gather"])] * 3
    assert not cluster.last_job.warnings


def test_a_compiled_model_and_a_checkpoint_in_another_thread(cluster, tmp_path):
    def work(comm):
        from torch.distributed import checkpoint

        dist.init_process_group("gloo")
        state = {f"of {comm.rank}": torch.full([2], float(comm.rank))}
        saving = checkpoint.async_save(state, checkpoint_id=tmp_path, process_group=dist.new_group())
        layer = torch.nn.Linear(2, 1, bias=False)
        model = torch.compile(torch.nn.parallel.DistributedDataParallel(layer), backend="eager")
        for _ in range(3):  # the second step rebuilds the buckets, inside the compiled call
            model(torch.full([1, 2], float(comm.rank))).sum().backward()
        saving.result()
        checkpoint.load(loaded := {"of 2": torch.zeros(2)}, checkpoint_id=tmp_path)
        return layer.weight.grad.round(decimals=4).tolist(), loaded["of 2"].tolist()

    assert cluster.run(work) == [([[3, 3]], [2, 2])] * 3


def test_fsdp_changes_its_time_and_not_its_weights_with_the_all_gather(cluster):
    def run(**table):
        weights = cluster.run(
            lambda _: runpy.run_path(str(SCENARIOS / "fsdp.py"))["weights"], all_gather=table
        )
        return weights[0], cluster.last_job.time_s

    direct, doubling = run(algorithm="direct"), run(algorithm="recursive_doubling")
    narrow = run(algorithm="direct", wire="bfloat16")
    assert direct[0] == doubling[0] != narrow[0]
    assert doubling[1] != pytest.approx(direct[1], rel=1e-3) and narrow[1] < 0.9 * direct[1]


SURVIVOR = """
import json, sys
import emu, torch, torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

seed = torch.initial_seed()
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
if dist.get_rank() == 1:
    model.register_comm_hook(None, allreduce_hook)
model(torch.ones(4)).sum().backward()
loss, caught = model(torch.ones(4)).sum(), []
emu.world().compute(2 * (dist.get_rank() == 2))
for call in (loss.backward, dist.barrier):
    try:
        call()
    except RuntimeError as error:
        caught.append([type(error).__name__, str(error)])
dist.destroy_process_group()
print(json.dumps([seed, caught]))
sys.exit(7)
"""


def test_a_killed_rank_is_an_error_of_torch_in_backward_and_in_later_calls(emu_cluster, tmp_path):
    fault = {"kind": "kill", "rank": 2, "at": "1 s"}
    job = emu_cluster(3, faults=[fault]).exec(write(tmp_path, SURVIVOR, "survivor.py"), check=False)
    assert [(rank.ended_by, rank.exit_code) for rank in job.ranks] == [
        ("self", 7),
        ("self", 7),
        ("fault", -9),
    ]
    seeds, caught = zip(*(json.loads(rank.stdout) for rank in job.ranks[:2]), strict=True)
    assert seeds[0] != seeds[1]
    for errors in caught:
        assert [name for name, _ in errors] == ["DistBackendError"] * 2
        assert all("rank 2 (node 2) was killed" in text for _, text in errors)


def test_torch_is_found_in_a_module_that_the_script_imports_and_a_mismatch_shows_lines(emu_cluster, tmp_path):
    lines = ["import torch", "from torch.distributed import *", "init_process_group('gloo')"]
    write(tmp_path, "\n".join([*lines, "all_reduce(torch.ones(2 + get_rank()))"]), "library.py")
    script = write(
        tmp_path, "import importlib.util as u\nassert u.find_spec('tor' 'ch')\nimport library", "a.py"
    )
    job = emu_cluster(2).exec(script, check=False)
    assert isinstance(job.exception, emu.MismatchError)
    assert "rank 1: allreduce(3 elements of float32, op sum, shape (3,)) at library.py:4" in str(
        job.exception
    )
    assert all("DistBackendError: ranks disagree" in rank.stderr for rank in job.ranks)


def test_torchs_own_teardown_is_not_the_scripts_compute(tmp_path):
    script = """
import weakref, torch, torch.distributed as dist
weakref.finalize(torch, lambda: print("torch's operators stay:", "later::f" in torch.library._defs))
later = torch.library.Library("later", "DEF")
later.define("f() -> ()")
weakref.finalize(torch, print, "the script's finalizers run")
dist.init_process_group("gloo")
"""
    with emu.Cluster(1, clock="virtual") as cluster:
        job = cluster.exec(write(tmp_path, script, "script.py"))
    assert job.ranks[0].stdout.splitlines() == ["the script's finalizers run", "torch's operators stay: True"]


def test_a_repeated_call_does_what_its_first_time_did(cluster):
    def program(comm):
        dist.init_process_group("gloo")
        pair, seen = dist.new_group([2, 0], sort_ranks=False), []
        for step in range(3):
            total, most = torch.full((2, 2), step + comm.rank), torch.tensor(comm.rank == step)
            dist.all_reduce(total)
            dist.all_reduce(most, op=dist.ReduceOp.MIN)
            if comm.rank == 2:
                dist.send(torch.full((3 - step // 2,), step + 0.5), 0, pair)
            if comm.rank == 0:
                seen.append(
                    (dist.recv(got := torch.zeros(3), 2, pair), got.tolist(), total[1, 1].item(), most.item())
                )
        with torch.profiler.profile() as profile:
            dist.all_reduce(total)
        return seen, any(event.name == "gloo:all_reduce" for event in profile.events())

    seen, profiled = cluster.run(program)[0]
    assert (
        seen == [(2, [0.5] * 3, 3, False), (2, [1.5] * 3, 6, False), (2, [2.5, 2.5, 0], 9, False)]
        and profiled
    )
    assert all(
        site["site"].startswith("test_pytorch.py") for site in cluster.last_job.profile if site["calls"]
    )


def test_a_cluster_without_gpus_says_so(cluster):
    def program(comm):
        for ask in (
            lambda: torch.cuda.set_device(0),
            lambda: torch.ones(1, device="cuda"),
            torch.ones(1).cuda,
        ):
            with pytest.raises(AssertionError, match="this cluster has none"):
                ask()

    cluster.run(program)
