"""The examples about neural networks. Tests that load a real model skip without torch."""

import re

import numpy as np
import pytest
import xarray as xr
import zarr
from sklearn.metrics import log_loss

from tests.oracles import exact_variances, with_spectrum

pytestmark = pytest.mark.slow


@pytest.fixture
def transformers():
    pytest.importorskip("torch", reason="needs the extra `torch`")
    return pytest.importorskip("transformers", reason="needs the extra `torch`")


def numbers(pattern, text):
    return np.array(re.findall(pattern, text, re.MULTILINE), float)


def assert_dimensions(text, states):
    spectra = [exact_variances(layer) for layer in states]
    counts = [np.searchsorted(np.cumsum(own), 0.9 * own.sum()) + 1 for own in spectra]
    assert numbers(r"(\d+) of \d+ dimensions", text).tolist() == counts
    ratios = [own.sum() ** 2 / (own**2).sum() for own in spectra]
    np.testing.assert_allclose(numbers(r"ratio (\S+)", text), ratios, atol=0.051)  # as printed
    return counts


def assert_errors(text, update):
    """Against the residual of the truncated SVD itself."""
    left, singular, right = np.linalg.svd(update, full_matrices=False)
    rows = numbers(r"^ *(\d+) +(\S+)% +\S+% +(\S+)%$", text)
    assert len(rows) == len(singular).bit_length()
    for r, error, saving in rows:
        b, a = (left * singular)[:, : int(r)], right[: int(r)]
        expected = np.linalg.norm(update - b @ a) / np.linalg.norm(update)
        assert error == pytest.approx(100 * expected, abs=0.051)  # as printed
        assert saving == pytest.approx(100 * (1 - (a.size + b.size) / update.size), abs=0.051)


def test_streamed_activations_give_the_dimension_of_each_layer(example, tmp_path):
    states = np.stack([with_spectrum(np.ones(rank), 250, 24) for rank in (3, 15, 7)])
    batched = xr.DataArray(states.reshape(3, 5, 50, 24), dims=("layer", "batch", "token", "unit"))
    batched.rename("hidden").to_zarr(tmp_path / "batched.zarr", consolidated=False)
    found = example("activations", "--store", tmp_path / "batched.zarr")
    assert assert_dimensions(found["printed"], states) == [3, 14, 7]
    found["record"](np.split(states, [100, 200], axis=1), tmp_path / "streamed.zarr")
    again = example("activations", "--store", tmp_path / "streamed.zarr")
    assert again["printed"] == found["printed"]


def test_the_activations_of_distilgpt2_leave_out_each_first_token(example, transformers):
    found = example("activations", "--tokens", 1280)
    text = " ".join(found["text"].split())
    states = np.hstack(list(found["hidden_states"](found["arguments"].model, text, 1280)))
    assert states.shape == (7, 1270, 768)
    # With the first tokens, one component would hold 90% of the middle layers.
    assert min(assert_dimensions(found["printed"], states)[1:6]) > 50


@pytest.mark.parametrize("shape", [(80, 48), (80, 3, 4, 4)], ids=["linear", "convolution"])
def test_a_planted_update_has_its_rank(example, tmp_path, shape):
    random = np.random.default_rng(0)
    # The offset is one of the four directions, and centring would lose it.
    update = 1 + random.standard_normal((80, 3)) @ random.standard_normal((3, 48))
    update += 0.01 * random.standard_normal(update.shape)
    np.save(tmp_path / "u.npy", update.reshape(shape))
    printed = example("lora", "--update", tmp_path / "u.npy")["printed"]
    assert_errors(printed, update)
    assert "Rank 4 holds" in printed


def test_the_update_of_a_fine_tuned_distilbert(example, transformers):
    base = "distilbert/distilbert-base-uncased"
    before, after = (
        transformers.AutoModel.from_pretrained(name).transformer.layer[5].attention.v_lin.weight
        for name in (base, f"{base}-finetuned-sst-2-english")
    )
    assert_errors(example("lora")["printed"], (after.double() - before.double()).detach().numpy())


def test_the_path_of_training_and_its_loss(example, tmp_path):
    found = example("trajectory", "--width", 100, "--steps", 40)
    network = found["train"](100, 40, tmp_path / "c.zarr")
    final = log_loss(found["DIGITS"][::4], network.predict_proba(found["IMAGES"][::4]))
    variances = exact_variances(zarr.open_array(tmp_path / "c.zarr")[:].astype(float))
    finding = f"hold {variances[:2].sum() / variances.sum():.1%} of the variance of 40 checkpoints"
    assert finding in found["printed"]
    assert finding in example("trajectory", "--store", tmp_path / "c.zarr")["printed"]
    first, last = numbers(r"from (\S+) to (\d+\.\d+)", found["printed"])[0]
    # The last checkpoint lies close to the plane, so its projection has nearly its loss.
    assert abs(last - final) < 0.1 * (first - final)
