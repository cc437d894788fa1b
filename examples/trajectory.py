"""Where does training go? Its path and the loss surface, in the plane of two components.

Trains a network of a million weights on scikit-learn's digits, and streams 300 checkpoints into a
temporary Zarr store of about 1 GB. Each checkpoint is one sample, and each weight one feature.
A random walk draws a similar arch, so the shape of the path alone says little about the training.

    python examples/trajectory.py [--steps N] [--width N] [--output FOLDER]
    python examples/trajectory.py --store MINE.zarr    # checkpoints by weights; draws only the path
"""

import argparse
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import zarr
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.neural_network import MLPClassifier

from pca_dist import PCA

IMAGES, DIGITS = load_digits(return_X_y=True)
IMAGES = (IMAGES / 16).astype(np.float32)


def train(width, steps, store):
    network = MLPClassifier((width, width), learning_rate_init=1e-4, random_state=0)
    for step, batch in enumerate(np.random.default_rng(0).integers(len(DIGITS), size=(steps, 64))):
        network.partial_fit(IMAGES[batch], DIGITS[batch], classes=range(10))
        weights = np.concatenate([own.ravel() for own in network.coefs_ + network.intercepts_])
        if step == 0:
            # Chunks that cut each checkpoint let a fit read some weights of all of them at once.
            shape, chunks = (steps, len(weights)), (1, 2**16)
            checkpoints = zarr.create_array(store, shape=shape, chunks=chunks, dtype="float32")
        checkpoints[step] = weights
    return network


def loss(network, weights):
    """On a quarter of the images, with these weights put into the network."""
    for own in network.coefs_ + network.intercepts_:
        own[...], weights = weights[: own.size].reshape(own.shape), weights[own.size :]
    return log_loss(DIGITS[::4], network.predict_proba(IMAGES[::4]))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--steps", type=int, default=300, help="each gives a checkpoint")
parser.add_argument("--width", type=int, default=964, help="of the two hidden layers")
parser.add_argument("--store", help="your own checkpoints, in the order of training")
parser.add_argument("--output", type=Path, default=Path(), help="where trajectory.png goes")
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)

with tempfile.TemporaryDirectory(dir=arguments.output) as scratch:
    store = arguments.store or f"{scratch}/checkpoints.zarr"
    network = None if arguments.store else train(arguments.width, arguments.steps, store)
    pca = PCA(2, memory_limit="1GiB")
    path = np.asarray(pca.fit_transform(store))
shares = pca.explained_variance_ratio_
title = f"{pca.n_samples_} checkpoints of {pca.n_features_in_:,} weights"
print(f"Two components hold {shares.sum():.1%} of the variance of {title}.")

figure, ax = plt.subplots(figsize=(8, 5), layout="constrained")
if network:
    margin = 0.25 * np.ptp(path, axis=0)
    xs, ys = np.linspace(path.min(axis=0) - margin, path.max(axis=0) + margin, 17).T
    surface = [[loss(network, *pca.inverse_transform([[x, y]])) for x in xs] for y in ys]
    filled = ax.contourf(xs, ys, np.log10(surface), 16, cmap="YlGnBu")
    figure.colorbar(filled, label="Loss", format=lambda power, _: f"{10**power:.3g}")
    first, last = (loss(network, own) for own in pca.inverse_transform(path[[0, -1]]))
    print(f"In their plane, the loss falls from {first:.3f} to {last:.3f}.")
else:
    ax.margins(0.12)  # room for the labels
ax.plot(*path.T, ".-", color="darkorange", markersize=3, linewidth=1)
for name, point in (("start", path[0]), ("end", path[-1])):
    ax.annotate(name, point, (8, 4), textcoords="offset points", bbox={"fc": "white", "lw": 0})
ax.set(xlabel=f"Mode 1 ({shares[0]:.1%})", ylabel=f"Mode 2 ({shares[1]:.1%})", title=title)
figure.savefig(arguments.output / "trajectory.png", dpi=150)
