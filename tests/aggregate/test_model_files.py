import io
import json
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from chary import aggregate
from chary.aggregate.models.files import is_complete
from chary.core.errors import InputError

MODEL = {
    "conv.weight": np.arange(6, dtype=np.float32).reshape(2, 3).T,
    "half": np.array([1.5, -2], ml_dtypes.bfloat16),
    "big-endian": np.array([1.0, 2.0], ">f8"),
    "bn.num_batches_tracked": np.array(7),
    "mask": np.array([True, False]),
    "empty": np.zeros((0, 2), np.float16),
}


@pytest.mark.parametrize("load", [aggregate.load_arrays, safetensors.numpy.load_file])
def test_safetensors_hold_every_type_and_shape(tmp_path, load):
    aggregate.save_arrays(tmp_path / "model.SafeTensors", MODEL)
    loaded = load(tmp_path / "model.SafeTensors")
    for name, array in MODEL.items():
        assert (loaded[name].dtype.name, loaded[name].shape) == (array.dtype.name, array.shape)
        assert np.array_equal(loaded[name], array)


def test_an_npz_file_that_an_earlier_release_misnamed_opens(tmp_path):
    (tmp_path / "final.safetensors").write_bytes(saved(np.savez, np.ones(2)))
    assert aggregate.load_arrays(tmp_path / "final.safetensors")["arr_0"].all()


def test_a_lone_array_is_a_true_npy_file(tmp_path):
    aggregate.save_arrays(tmp_path / "mean.npy", np.ones(2))
    assert np.load(tmp_path / "mean.npy").shape == (2,)


@pytest.mark.parametrize(
    ("name", "model", "complaint"),
    [
        ("model.pt", MODEL, r"\.safetensors or \.npz"),
        ("model", MODEL, r"\.safetensors or \.npz"),
        ("model.npy", MODEL, "cannot hold named tensors"),
        ("model.safetensors", {"__metadata__": np.ones(1)}, "__metadata__"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, name, model, complaint):
    with pytest.raises(InputError, match=complaint):
        aggregate.save_arrays(tmp_path / name, model)
    assert not list(tmp_path.iterdir())


def test_a_half_written_file_is_waited_for(tmp_path):
    whole, path = safetensors.numpy.save({"w": np.ones(9)}), tmp_path / "new.safetensors"
    assert not is_complete(path)
    for length in (0, 7, len(whole) - 1, len(whole)):
        path.write_bytes(whole[:length])
        assert is_complete(path) == (length == len(whole))


def zipped(name, content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def saved(save, *arrays):
    save(buffer := io.BytesIO(), *arrays)
    return buffer.getvalue()


def eight_bit_floats():
    header = json.dumps({"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}).encode()
    return len(header).to_bytes(8, "little") + header + b"\0"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "not a whole"),
        (b"1,2,3\n", "not a whole"),
        (saved(np.savez, np.ones(9))[:-30], "not a whole"),
        (safetensors.numpy.save({"w": np.ones(9)})[:-1], "not a whole"),
        (saved(np.savez), "no arrays"),
        (saved(np.savez, np.array([{}])), "not a whole"),
        (saved(np.save, np.array(["text"])), "not floats"),
        (
            saved(np.save, np.ones(9)).replace(b"(9,), }" + b" " * 12, b"(9999999999999,), }"),
            "whole",
        ),
        (zipped("archive/data.pkl", b"a torch file"), "safetensors.torch.save_file"),
        (eight_bit_floats(), "16 bits or more"),
    ],
    ids=range(10),
)
def test_files_that_hold_no_numbers_are_refused(tmp_path, content, complaint):
    (tmp_path / "model.npz").write_bytes(content)
    with pytest.raises(InputError, match=rf"model\.npz.*{complaint}"):
        aggregate.load_arrays(tmp_path / "model.npz")
