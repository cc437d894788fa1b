"""Eigenfaces: reconstruction against k, compression, denoising, ZCA, and k for a classifier.

    python examples/eigenfaces.py    # scikit-image's 100 faces; the classifier finds faces
    python examples/eigenfaces.py people.npz

In the file, `data` holds grey images, or square ones as rows, and `target` says who each shows.
Each person needs four images or more. Errors are measured on a fifth of the faces, which the
components have not seen.
"""

import argparse
import math
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline

from pca_dist import PCA

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("images", nargs="?", help="an .npz file")
parser.add_argument("--output", type=Path, default=Path(), help="where eigenfaces.png goes")
arguments = parser.parse_args()

if arguments.images:
    with np.load(arguments.images) as file:
        pixels, labels = file["data"], file["target"]
    shape = pixels.shape[1:] if pixels.ndim > 2 else (math.isqrt(pixels.shape[1]),) * 2
    if len(shape) > 2 or math.prod(shape) != pixels[0].size:
        raise SystemExit(f"`data` has shape {pixels.shape}. Make it (images, height, width).")
    faces = images = pixels.reshape(len(pixels), *shape) / pixels.max()
else:
    from skimage.data import lfw_subset

    images, labels = lfw_subset(), np.repeat(["face", "other"], 100)
    faces = images[labels == "face"]
known, unseen = train_test_split(faces, test_size=0.2, random_state=0)
counts = [k for k in (2, 10, 30, 60, 150) if k < min(len(known), len(images) / 2)]


def error(pictures):
    return np.sqrt(np.mean((pictures - unseen) ** 2))


rows, errors = {"Unseen": unseen}, []
for k in counts:
    pca = PCA(k).fit(known)
    rows[f"k = {k}"] = rebuilt = pca.inverse_transform(pca.transform(unseen))
    ratio = pca.to_dataset().dimension_measures.sel(dimension_measure="compression_ratio")[0]
    errors.append(error(rebuilt))
    print(f"k = {k}: RMS error {errors[-1]:.4f}, compression ratio {ratio:.1f}")

# Noise spreads over all directions, so the few that hold the faces hold little of it.
rows["Noisy"] = noisy = unseen + np.random.default_rng(0).normal(0, 0.2, unseen.shape)
rows["Denoised"] = denoised = pca.inverse_transform(pca.transform(noisy))
print(f"Denoising cuts the RMS error from {error(noisy):.4f} to {error(denoised):.4f}")
rows["ZCA"] = PCA(k, whiten="zca").fit(known).transform(unseen)
rows["Eigenfaces"] = pca.to_dataset().components

pipeline = Pipeline([("pca", PCA(whiten=True)), ("classifier", RidgeClassifier())])
held_out = max(len(images) // 5, len(set(labels)))  # of each person, one at least
train, test, train_labels, test_labels = train_test_split(
    images, labels, test_size=held_out, random_state=0, stratify=labels
)
search = GridSearchCV(pipeline, {"pca__n_components": counts}, cv=3).fit(train, train_labels)
best, accuracy = search.best_params_["pca__n_components"], search.score(test, test_labels)
print(f"The search chose k = {best}, which classifies {accuracy:.1%} of unseen images correctly")

figure = plt.figure(figsize=(13, 7), layout="constrained")
gallery, curves = figure.subfigures(2, height_ratios=(3, 2))
for column, (title, pictures) in zip(gallery.subplots(3, len(rows)).T, rows.items(), strict=True):
    column[0].set_title(title)
    for ax, picture in zip(column, pictures, strict=False):
        ax.imshow(picture, cmap="gray")
        ax.set_axis_off()
left, right = curves.subplots(1, 2)
left.plot(counts, errors, "o-")
left.set(xlabel="Components", ylabel="RMS error of unseen faces")
right.plot(counts, search.cv_results_["mean_test_score"], "o-")
right.set(xlabel="Components", ylabel="Cross-validated accuracy")
arguments.output.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.output / "eigenfaces.png")
