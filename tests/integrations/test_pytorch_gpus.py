"""`torch.cuda` on real ranks: its values are the CPU's, and its times the emulated GPU's."""

import copy
import io
import math
import threading
import time

import pytest

import emu
from emu.gpu import prices

torch = pytest.importorskip("torch")
dist = pytest.importorskip("torch.distributed")
products = pytest.importorskip("emu.integrations.pytorch.cuda.products")

MIB = 2**20
# So slow a GPU that a small product, which the CPU must work out, outlasts any launch.
MACHINE = {"preset": "dgx_h100", "ranks_per_node": 1, "bandwidth": "1 Gbit/s", "memory": "64 MiB"}
MACHINE["flops"] = {"float32_ieee": "1 GFLOP/s", "float32": "4 GFLOP/s", "bfloat16": "8 GFLOP/s"}
SHARE = prices.SUSTAINED / prices.slowest(2)
PRODUCT = 2 * 128**3 / (SHARE * 1e9)


@pytest.fixture(scope="module")
def cluster():
    with emu.Cluster(2, timeout="60 s", strict=True, **MACHINE) as cluster:
        cluster.run(lambda comm: torch.distributed.is_available() and bool(torch.optim))  # to be preloaded
        yield cluster


def run(cluster, function):
    def on_gpu(comm):
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
        return function(comm.rank)

    cluster.run(on_gpu)
    return cluster.last_job


def values(cluster, function):
    return [rank.value for rank in run(cluster, function).ranks]


def timed(function):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    torch.cuda.synchronize()
    start.record()
    function()
    torch.cuda.synchronize()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


def test_tensors_know_where_they_are(cluster):
    def program(rank):
        host, here = torch.ones(3), torch.cuda.current_device()
        gpu = host.cuda()
        made = [
            gpu,
            gpu + 1,
            gpu[1:],
            host.to(here),
            torch.zeros(2, device=here),
            torch.tensor([1], device="cuda"),
        ]
        made += [
            gpu.new_tensor([1]),
            torch.ones_like(gpu),
            host.type_as(gpu),
            copy.deepcopy(gpu),
            gpu.double(),
        ]
        made += [
            torch.nn.Linear(2, 2).to(here).weight,
            torch.cuda.FloatTensor([1]),
            torch.eye(2).to(torch.device(0)),
        ]
        with torch.device("cuda"):
            made.append(torch.empty(1))
        thread = threading.Thread(target=lambda: made.append(torch.ones(1, device="cuda")))
        thread.start()
        thread.join()
        torch.save(gpu, file := io.BytesIO())
        made.append(torch.load(io.BytesIO(file.getvalue()), map_location="cuda"))
        assert [str(each.device) for each in made] == ["cuda:0"] * 17
        back = [host, gpu.cpu(), gpu.to("cpu"), torch.zeros_like(gpu, device="cpu"), host.pin_memory()]
        assert not any(each.is_cuda for each in back) and back[-1].is_pinned() and not host.is_pinned()
        assert gpu.cuda() is gpu and host.cpu() is host and gpu.cpu().zero_().sum() < gpu.sum().item()
        with pytest.raises(RuntimeError, match="two devices, cuda:0 and cpu"):
            gpu * (host + 1)
        with pytest.raises(TypeError, match="tensor to numpy"):
            gpu.numpy()
        assert (gpu[torch.tensor([0])] * torch.tensor(2.0)).tolist() == [2]
        with pytest.raises(RuntimeError, match="a node has 8 GPUs"):
            host.to("cuda:8")
        return torch.accelerator.current_accelerator().type, torch.cuda.device_count()

    assert values(cluster, program) == [("cuda", 8)] * 2


def test_an_operator_costs_its_arithmetic_in_its_format_or_its_bytes(cluster):
    def program(rank):
        square, long = torch.ones(128, 128, device="cuda"), torch.ones(4 * MIB, device="cuda")
        narrow, times = square.bfloat16(), []
        for work in (
            lambda: square @ square,
            lambda: narrow @ narrow,
            lambda: long * 2,
            lambda: long.view(2, -1),
        ):
            times.append(timed(work))
        torch.set_float32_matmul_precision("high")
        times.append(timed(lambda: square @ square))
        torch.set_float32_matmul_precision("highest")
        return times

    small, streamed = (
        prices.OPERATOR + prices.LAUNCH + prices.KERNEL,
        32 * MIB / (prices.MEMORY_SHARE * 3350e9),
    )
    called = small + products.CUBLAS
    expected = [PRODUCT + called, PRODUCT / 8 + called, streamed + small, 0]
    expected.append(PRODUCT / 4 + called + prices.OPERATOR)  # which pays for the view
    assert values(cluster, program)[0] == pytest.approx(expected, rel=1e-3)


def test_the_host_runs_ahead_until_it_asks_for_a_value(cluster):
    def program(rank):
        square, event = torch.ones(128, 128, device="cuda"), torch.cuda.Event()
        began = time.perf_counter()
        product = square @ square
        event.record()
        launched, early = time.perf_counter(), event.query()
        product[0, 0].item()
        ended = time.perf_counter()
        square @ square
        while not torch.cuda.current_stream().query():
            pass
        return launched - began, early, ended - began, event.query(), time.perf_counter() - ended

    launching, early, whole, late, polled = values(cluster, program)[0]
    assert launching < PRODUCT / 100 and not early and late
    assert whole == pytest.approx(PRODUCT, rel=0.01) and polled == pytest.approx(PRODUCT, rel=0.05)


def test_a_call_hides_behind_the_kernels_that_do_not_wait_for_it(cluster):
    def program(rank):
        square, vector = torch.ones(128, 128, device="cuda"), torch.ones(100_000, device="cuda")
        side = torch.cuda.Stream()

        def beside(on_side):
            square @ square  # launched first, and yet the side stream does not wait for it
            with torch.cuda.stream(side):
                on_side()

        def overlapped():
            work = dist.all_reduce(vector, async_op=True)
            square @ square
            work.wait()

        def behind():
            beside(lambda: (side.wait_stream(torch.cuda.default_stream()), dist.all_reduce(vector)))

        kinds = [lambda: dist.all_reduce(vector), overlapped, behind]
        kinds += [lambda: beside(lambda: dist.all_reduce(vector)), lambda: beside(lambda: square @ square)]
        return [timed(kind) for kind in kinds], vector[0].item()

    job = run(cluster, program)
    (call, *others), total = job.ranks[0].value
    assert total == 16 and 0.5 * PRODUCT < call < PRODUCT
    assert others == pytest.approx([PRODUCT, PRODUCT + call, PRODUCT, 2 * PRODUCT], rel=0.01)
    assert job.communication_s + job.waiting_s == pytest.approx(2 * call, rel=0.01)
    assert job.compute_s == pytest.approx(5 * PRODUCT, rel=0.02)


def test_a_rank_may_ask_for_the_time_while_another_waits_for_its_call(cluster):
    def program(rank):
        square = torch.ones(128, 128, device="cuda")
        for _ in range(2):
            if rank:
                timed(lambda: square @ square)
            dist.all_reduce(square[0])
            dist.send(square[1], 1) if rank == 0 else dist.recv(square[2], 0)

    job = run(cluster, program)
    assert job.time_s == pytest.approx(2 * PRODUCT, rel=0.03)
    assert job.ranks[0].waiting_s == pytest.approx(2 * PRODUCT, rel=0.03)


def test_memory_is_counted_and_limited(cluster):
    def program(rank):
        before = torch.cuda.memory_allocated()
        tensor = torch.empty(8 * MIB, device="cuda")
        view, sizes = tensor[:1], []
        del tensor
        sizes.append(torch.cuda.memory_allocated() - before)
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate 40 MiB"):
            torch.empty(10 * MIB, device="cuda")
        for too_large in (lambda: torch.ones(2**40, device="cuda"), lambda: view.expand(2**50) + 1):
            with pytest.raises(torch.OutOfMemoryError):
                too_large()
        view.untyped_storage().resize_(0)
        sizes += [torch.cuda.memory_allocated() - before, torch.cuda.max_memory_allocated() - before]
        torch.cuda.reset_peak_memory_stats()
        return [*sizes, torch.accelerator.max_memory_allocated() - before, torch.cuda.mem_get_info()[1]]

    job = run(cluster, program)
    assert job.ranks[0].value == [32 * MIB, 0, 32 * MIB, 0, 64 * MIB] and job.peak_memory_bytes == 32 * MIB


def test_the_gpu_has_a_random_state_of_its_own(cluster):
    def program(rank):
        torch.manual_seed(1)
        first, state, on_host = torch.rand(4, device="cuda"), torch.cuda.get_rng_state(), torch.rand(4)
        second = torch.rand(4, device="cuda")
        torch.cuda.set_rng_state(state)
        assert torch.equal(second, torch.rand(4, device="cuda")) and not torch.equal(first, second)
        torch.manual_seed(1)
        assert torch.equal(on_host, torch.rand(4))
        return torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(rank)).tolist()

    one, other = values(cluster, program)
    assert one != other


def test_autocast_has_the_rules_of_cuda(cluster):
    def program(rank):
        x = torch.ones(4, 4, device="cuda")
        with torch.autocast("cuda", torch.float16):
            y = x @ x
            made = [y, y.softmax(1), y.sum(), torch.nn.functional.layer_norm(y, (4,)), y**2, y.relu()]
            with torch.autocast("cpu", enabled=False):
                made.append(x @ x)
        return [each.itemsize for each in (*made, x @ x)]

    assert values(cluster, program)[0] == [2, 4, 4, 4, 4, 2, 2, 4]


def test_autocast_keeps_the_softmax_of_a_loss_narrow(cluster):
    def program(rank):
        logits = torch.ones(512, 1024, dtype=torch.bfloat16, device="cuda")
        labels = torch.zeros(512, dtype=torch.int64, device="cuda")
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(logits, labels)
        return loss.item(), (torch.cuda.max_memory_allocated() - before) / MIB

    assert values(cluster, program)[0] == pytest.approx((math.log(1024), 1 + 2), rel=0.01)


def test_compiled_operators_that_stream_are_one_kernel_each_way_and_keep_nothing_between(cluster):
    def program(rank):
        x, found = torch.ones(MIB, device="cuda", requires_grad=True), []

        def chain(x):
            return x.sin().exp().tanh().cos()

        def once(function):
            before = torch.cuda.memory_allocated()
            y = function(x)
            kept = torch.cuda.memory_allocated() - before
            (gradient,) = torch.autograd.grad(y, x, y)
            found.append((kept / MIB, gradient[0].item()))

        return [timed(lambda each=each: once(each)) for each in (chain, torch.compile(chain))], found

    job = run(cluster, program)
    (eager, compiled), (plain, fused) = job.ranks[0].value
    assert (plain[0], fused[0]) == (12, 4) and plain[1] == fused[1] and not job.warnings
    assert 2 * (prices.OPERATOR + prices.LAUNCH) < compiled < eager / 2


def test_a_recurrent_layer_is_one_call_of_cudnn_each_way(cluster):
    def program(rank):
        layers = [kind(64, 64, batch_first=True).cuda() for kind in (torch.nn.LSTM, torch.nn.GRU)]
        x = torch.ones(16, 20, 64, device="cuda")
        packed = torch.nn.utils.rnn.pack_padded_sequence(x[:2], [20, 3], batch_first=True)
        assert layers[1](packed)[0].data.is_cuda and not packed.batch_sizes.is_cuda
        return [timed(lambda layer=layer: layer(x)[0].sum().backward()) for layer in layers]

    gate = 3 * 2 * 16 * 20 * 2 * 64**2 / (SHARE * 4e9)  # in TF32
    assert values(cluster, program)[0] == pytest.approx([4 * gate, 3 * gate], rel=0.05)


def test_fused_operators_give_the_values_and_gradients_of_the_plain_ones(cluster):
    def program(rank):
        torch.manual_seed(4)
        functions, mask = torch.nn.functional, torch.rand(6, 6) > 0.3
        attend = functions.scaled_dot_product_attention
        cases = [
            (torch.bfloat16, lambda q, k, v: attend(q, k, v, is_causal=True, enable_gqa=True)),
            (torch.float32, lambda q, k, v: attend(q[:, :2], k, v, mask.to(q.device), scale=0.5)),
        ]
        torch.manual_seed(0)
        for dtype, function in cases:
            given, results = [torch.randn(2, heads, 6, 8, dtype=dtype) for heads in (4, 2, 2)], []
            for place in ("cpu", "cuda"):
                operands = [each.to(place, copy=True).requires_grad_() for each in given]
                result = function(*operands)
                results.append([result, *torch.autograd.grad(result.square().sum(), operands)])
            assert type(results[1][0].grad_fn) is not type(results[0][0].grad_fn)
            for plain, fused in zip(*results, strict=True):
                assert (fused.cpu() - plain).norm() < 4 * torch.finfo(dtype).eps * plain.norm()
        rows, weight = (
            torch.randn(shape, dtype=torch.float64, device="cuda").requires_grad_() for shape in ((3, 8), 8)
        )
        assert torch.autograd.gradcheck(
            lambda *both: functions.rms_norm(both[0], (8,), both[1]), (rows, weight)
        )
        query, value = (
            torch.zeros(1, 1, 64, 8, device="cuda"),
            torch.ones(1, 1, 64, 8, device="cuda").requires_grad_(),
        )
        dropped = attend(query, query, value, dropout_p=0.5)
        dropped.sum().backward()
        return dropped.std().item(), dropped.sum().item(), value.grad.sum().item()

    spread, forward, backward = values(cluster, program)[0]
    assert spread > 0.05 and forward == pytest.approx(backward)


def test_nccl_scales_before_it_adds_and_splits_its_groups(cluster):
    def program(rank):
        large, scaled = (
            torch.full((4,), 40000.0, dtype=torch.float16, device="cuda"),
            torch.ones(2, device="cuda"),
        )
        dist.all_reduce(large, dist.ReduceOp.AVG)
        dist.all_reduce(scaled, dist._make_nccl_premul_sum(0.25 + rank))
        alone = dist.split_group(split_ranks=[[0], [1]])
        dist.all_reduce(scaled, group=alone)
        dist.all_gather_object(names := [None, None], f"rank {rank}")
        with pytest.raises(TypeError, match="NCCL refuses int16"):
            dist.all_reduce(torch.ones(1, dtype=torch.int16, device="cuda"))
        return large[0].item(), scaled[0].item(), dist.get_process_group_ranks(alone), names

    job = run(cluster, program)
    assert job.ranks[1].value == (40000, 1.5, [1], ["rank 0", "rank 1"])


def test_ddp_keeps_all_its_calls_on_the_gpu_and_hides_its_buckets(cluster):
    def program(rank):
        layers = torch.nn.Sequential(*(torch.nn.Linear(128, 128) for _ in range(4))).cuda()
        model = torch.nn.parallel.DistributedDataParallel(
            layers, bucket_cap_mb=0.05, find_unused_parameters=True
        )
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(torch.ones(128, 128, device="cuda")).sum().backward()
            optimizer.step()

    job = run(cluster, program)
    bucket = 4 * 128 * 128 / 125e6
    assert 11 * PRODUCT + bucket < job.step_time_s < 11 * PRODUCT + 3 * bucket


def test_what_cannot_be_emulated_is_refused_by_name(cluster):
    def program(rank):
        @torch.library.custom_op("mine::twice", mutates_args=(), device_types="cuda")
        def twice(x: torch.Tensor) -> torch.Tensor:
            return 2 * x

        with pytest.raises(NotImplementedError, match="does not support the operator mine::twice"):
            twice(torch.ones(1, device="cuda"))
        with pytest.raises(NotImplementedError, match="does not support CUDA graphs"):
            torch.cuda.CUDAGraph()

    run(cluster, program)


def test_strict_refuses_cpu_tensors_under_nccl(cluster):
    with pytest.raises(emu.RankFailedError, match="NCCL refuses tensors on the CPU"):
        run(cluster, lambda rank: dist.all_reduce(torch.ones(1)))


def test_a_hang_on_streams_is_reported_with_its_lines(cluster):
    def program(rank):
        dist.recv(torch.ones(1, device="cuda"), 1 - rank)

    with pytest.raises(emu.DeadlockError, match=r"rank 0 is in receive.*test_pytorch_gpus.py"):
        run(cluster, program)


def test_a_failure_of_the_cluster_reaches_a_script_that_asked_for_nccl():
    def program(comm):
        dist.init_process_group("nccl")
        try:
            for _ in range(5):
                dist.all_reduce(torch.ones(4, device="cuda"))
        except dist.DistBackendError:
            return "saved"

    cluster = emu.Cluster(2, faults=[{"kind": "kill", "rank": 1, "at_call": 3}], **MACHINE)
    with cluster, pytest.raises(emu.RankFailedError, match="rank 1"):
        cluster.run(program)
    assert cluster.last_job.ranks[0].value == "saved"
