"""Prices against what a real H100 took, in microseconds with the gaps between its kernels."""

import pytest

from emu.gpu.prices import Gpu, room_in

torch = pytest.importorskip("torch")
counting = pytest.importorskip("emu.integrations.pytorch.cuda.counting")

RATES = {"float32_ieee": 67e12, "float32": 495e12, "bfloat16": 989e12, "float8": 1979e12}
H100, aten = Gpu(RATES, 3350e9, None, 1.0, 8), torch.ops.aten


def narrow(*shape):
    return torch.empty(shape, dtype=torch.bfloat16, device="meta")


def wide(*shape):
    return narrow(*shape).float()


def last(images):
    return images.to(memory_format=torch.channels_last)


def attention(kernel, operand, causal):
    return getattr(aten, f"_scaled_dot_product_{kernel}_attention"), *[operand] * 3, None, True, 0.0, causal


def convolution(images, weight, groups=1):
    return aten.convolution, images, weight, None, [1, 1], [1, 1], [1, 1], False, [0, 0], groups


def batch_norm(images):
    return aten.native_batch_norm, images, *[wide(images.shape[1])] * 4, True, 0.1, 1e-5


MEASURED = {
    "a product": (1024, aten.mm, narrow(8192, 4096), narrow(11008, 4096).T),
    "a thin product": (57, aten.mm, narrow(8192, 128), narrow(128, 8192)),
    "an odd vocabulary": (4514, aten.mm, narrow(8192, 50257), narrow(50257, 768)),
    "an even vocabulary": (2880, aten.mm, narrow(16384, 30522), narrow(30522, 768)),
    "a weight's gradient in TF32": (227, aten.mm, wide(8192, 2816).T, wide(8192, 1024)),
    "long attention": (1866, *attention("cudnn", narrow(1, 16, 16384, 128), True)),
    "attention in float32": (4006, *attention("efficient", wide(8, 16, 2048, 64), False)),
    "channels first": (146, *convolution(narrow(64, 256, 28, 28), narrow(256, 256, 3, 3))),
    "channels last": (84, *convolution(last(narrow(64, 256, 28, 28)), last(narrow(256, 256, 3, 3)))),
    "depthwise": (380, *convolution(wide(64, 192, 56, 56), wide(192, 1, 3, 3), 192)),
    "few channels to normalise": (889, *batch_norm(wide(128, 32, 112, 112))),
    "a stream": (176, aten.mul, narrow(2, 4096, 11008), narrow(2, 4096, 11008)),
    "a broadcast": (174, aten.mul, narrow(8192, 8192), narrow(8192)),
    "a copy that transposes": (508, aten.copy_, narrow(8192, 8192), narrow(8192, 8192).T),
}


@pytest.mark.parametrize("name", MEASURED)
def test_an_operator_costs_about_what_it_took(name):
    microseconds, packet, *arguments = MEASURED[name]
    operator = packet.Tensor if packet is aten.mul else packet.default
    setting = counting.Setting(H100.generation, tf32=True, tf32_in_cudnn=True, compiled=False)
    work = counting.work_of(operator, arguments, {}, operator(*arguments), setting)
    assert H100.seconds(work) * 1e6 == pytest.approx(microseconds, rel=0.2)


def test_tensors_cannot_have_all_of_a_gpu():
    left = 85_017_493_504 - (766 + 658 + 64) * 2**20  # by CUDA's context, NCCL and cuBLAS
    assert room_in(80 * 2**30) == pytest.approx(left, rel=0.001)
