import json
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from emu.errors import ScenarioError
from emu.numerics.tensor_files import SUFFIXES, describe_tensors, read_tensors

TENSORS = np.arange(12 * 6, dtype=np.float32).reshape(12, 2, 3)
CODES = {"float32": "F32", "bfloat16": "BF16", "float8_e4m3fn": "F8_E4M3", "uint16": "U16", "bool": "BOOL"}


def save(path, tensors):
    """With names whose alphabetical order, and whose order in the file, are not the ranks'."""
    named = {f"rank{rank}": tensor for rank, tensor in reversed(list(enumerate(tensors)))}
    if path.suffix == ".npy":
        np.save(path, tensors)
    elif path.suffix == ".npz":
        np.savez_compressed(path, **named)
    else:
        header, data = {"__metadata__": {"format": "pt"}}, b""
        for name, tensor in named.items():
            offsets = [len(data), len(data) + tensor.nbytes]
            header[name] = {"dtype": CODES[tensor.dtype.name], "shape": tensor.shape, "data_offsets": offsets}
            data += tensor.tobytes()
        text = json.dumps(header).encode()
        path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


@pytest.fixture(params=SUFFIXES)
def path(request, tmp_path):
    return tmp_path / f"tensors{request.param}"


@pytest.mark.parametrize("ranks", [12, 5, 1])
def test_each_rank_gets_its_tensor(path, ranks):
    save(path, TENSORS)
    assert describe_tensors(path, ranks) == ("float32", 6)
    np.testing.assert_array_equal(read_tensors(path, ranks, None), TENSORS.reshape(12, 6)[:ranks])


def test_a_file_from_the_safetensors_package(tmp_path):
    safetensors.numpy.save_file({"all": TENSORS.astype(np.int16)}, tmp_path / "stacked.safetensors")
    tensors = read_tensors(tmp_path / "stacked.safetensors", 12)
    np.testing.assert_array_equal(tensors, TENSORS.reshape(12, 6).astype(np.int16), strict=True)


@pytest.mark.parametrize("odd", [np.asfortranarray(TENSORS), TENSORS.astype(">f4")])
@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_memory_layout_does_not_matter(tmp_path, odd, suffix):
    tensors = read_tensors(save(tmp_path / f"odd{suffix}", odd), 5)
    np.testing.assert_array_equal(tensors, TENSORS.reshape(12, 6)[:5], strict=True)


@pytest.mark.parametrize(
    ("name", "dtype"), [("bfloat16", ml_dtypes.bfloat16), ("e4m3", ml_dtypes.float8_e4m3fn)]
)
def test_narrow_types_which_numpy_saves_without_their_name(path, name, dtype):
    save(path, TENSORS.astype(dtype))
    assert np.array(read_tensors(path, 12, name)).tobytes() == TENSORS.astype(dtype).tobytes()
    if path.suffix != ".safetensors":
        with pytest.raises(ScenarioError, match=f'set dtype = ".*{name}"'):
            describe_tensors(path, 12)


def test_another_dtype_rounds_but_never_overflows_or_truncates(path):
    save(path, TENSORS * 1000.5)
    assert read_tensors(path, 2, "bf16")[0][1] == 1000
    with pytest.raises(ScenarioError, match=r"rank 11 has 66033\.0 at element 0, which float16 cannot hold"):
        read_tensors(path, 12, "float16")
    with pytest.raises(ScenarioError, match=r"1000\.5 at element 1, which int32 cannot hold"):
        read_tensors(path, 12, "int32")


def test_too_few_tensors(path):
    with pytest.raises(ScenarioError, match=r"too few tensors.* 13 ranks"):
        describe_tensors(save(path, TENSORS), 13)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (TENSORS[1].T, r"shapes are mixed: 'rank0' is \(2, 3\) but 'rank1' is \(3, 2\)"),
        (TENSORS[1].astype(np.uint16), "types are mixed"),
        (TENSORS[1] > 0, "(?i)bool"),
    ],
)
def test_tensors_that_do_not_belong_together(tmp_path, suffix, second, cause):
    with pytest.raises(ScenarioError, match=cause):
        describe_tensors(save(tmp_path / f"mixed{suffix}", [TENSORS[0], second]), 2)


def test_every_truncation_is_refused_from_the_headers(path):
    whole = save(path, TENSORS[:2]).read_bytes()
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ScenarioError, match="truncated" if size else "empty"):
            describe_tensors(path, 2)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(place=st.integers(0, 500), byte=st.integers(0, 255))
def test_a_damaged_file_is_read_or_refused(path, place, byte):
    content = bytearray(save(path, TENSORS[:2]).read_bytes())
    content[place % len(content)] = byte
    path.write_bytes(content)
    try:
        assert len(read_tensors(path, 2)) == 2
    except ScenarioError as error:
        assert str(path) in str(error)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def test_pickles_are_never_loaded(tmp_path):
    objects = np.array([Trap(), Trap()])
    (tmp_path / "plain.npy").write_bytes(pickle.dumps(objects))
    with zipfile.ZipFile(tmp_path / "torch.npz", "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps(objects))
    save(tmp_path / "objects.npy", objects)
    save(tmp_path / "objects.npz", objects)
    for each in tmp_path.iterdir():
        with pytest.raises(ScenarioError, match="pickle"):
            read_tensors(each, 2)


def test_what_is_no_set_of_tensors(tmp_path):
    with pytest.raises(ScenarioError, match="No such file"):
        describe_tensors(tmp_path / "missing.npy", 2)
    with pytest.raises(ScenarioError, match="not a regular file"):
        describe_tensors(tmp_path, 2)
    with pytest.raises(ScenarioError, match=r"one tensor.*numpy\.stack"):
        describe_tensors(save(tmp_path / "one.npy", np.ones(1000)), 2)
