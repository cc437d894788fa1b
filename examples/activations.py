"""How many dimensions does each layer of a language model use?

Streams the hidden states of a Hugging Face model into a temporary Zarr store, fits one PCA for each
layer, and plots the intrinsic dimension by layer. It needs the extra `torch`. The default text is
Python's own language reference. The last layer comes after the model's final normalisation, which
in GPT-2 leaves most of the variance in a few units.

    python examples/activations.py [--text FILE] [--model NAME] [--tokens N] [--output FOLDER]
    python examples/activations.py --store MINE.zarr    # needs no torch

Your own store has a dimension `layer`. Of the others, the last counts units and the rest tokens.
"""

import argparse
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import xarray as xr

from pca_dist import PCA, ForEach

CONTEXT, BATCH = 128, 8


def hidden_states(name, text, count):
    """Batches of shape (layer, token, unit). Layer 0 is the embedding."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    tokens = tokenizer(text, add_special_tokens=False, verbose=False).input_ids[:count]
    if len(tokens) < CONTEXT:
        raise SystemExit(f"There are {len(tokens)} tokens, and {CONTEXT} are needed.")
    windows = torch.tensor(tokens[: len(tokens) // CONTEXT * CONTEXT]).view(-1, CONTEXT)
    for batch in windows.split(BATCH):
        with torch.inference_mode():
            states = torch.stack(model(batch, output_hidden_states=True).hidden_states)
        # The first token of a window has activations so large that they alone would make the first
        # component, and most layers would seem to have one dimension.
        yield states[:, :, 1:].flatten(1, 2).float().numpy()


def record(batches, store):
    """Only one batch is ever in memory. With a layer to a chunk, each fit reads only its own."""
    for number, states in enumerate(batches):
        layers = {"layer": np.arange(len(states))}
        batch = xr.Dataset({"hidden": (("layer", "token", "unit"), states)}, layers)
        create = {"mode": "w", "encoding": {"hidden": {"chunks": (1, *states.shape[1:])}}}
        batch.to_zarr(store, consolidated=False, **{"append_dim": "token"} if number else create)


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--text", type=Path, help="a UTF-8 text file")
parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
parser.add_argument("--tokens", type=int, default=8192, help="how many to read at most")
parser.add_argument("--store", help="activations that are already recorded")
parser.add_argument("--output", type=Path, default=Path(), help="where activations.png goes")
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)

with tempfile.TemporaryDirectory(dir=arguments.output) as scratch:
    store = arguments.store or f"{scratch}/activations.zarr"
    if not arguments.store:
        text = arguments.text.read_text("utf-8") if arguments.text else "\n".join(topics.values())
        record(hidden_states(arguments.model, " ".join(text.split()), arguments.tokens), store)
    dims = max(xr.open_zarr(store, consolidated=False).values(), key=np.size).dims
    tokens = [dim for dim in dims if dim != "layer"][:-1]
    layers = ForEach(PCA(0.9, sample_dims=tokens), "layer").fit(store)

measures = layers.to_dataset().dimension_measures.sel(dimension_bound="lower")
ratios = measures.sel(dimension_measure="participation_ratio")
for layer, pca in layers.estimators_.items():
    print(
        f"layer {layer}: {pca.n_components_} of {pca.n_features_in_} dimensions hold 90% of "
        f"the variance; participation ratio {ratios.sel(layer=layer):.1f}"
    )
ax = layers.plot.dimension()
ax.set_title(f"Hidden states of {arguments.store or arguments.model}, {pca.n_samples_:,} tokens")
ax.figure.savefig(arguments.output / "activations.png", dpi=150)
