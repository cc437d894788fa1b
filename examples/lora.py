"""How low is the rank of a real weight update, and what would LoRA save?

Subtracts a weight matrix of a pretrained model from that of its fine-tuned copy. An uncentred PCA
of that update gives its best approximation B @ A of every rank r, and so the least error that an
adapter of rank r can have in copying it. Loading the models needs the extra `torch`.

    python examples/lora.py [--base NAME] [--tuned NAME] [--weight NAME] [--output FOLDER]
    python examples/lora.py --update MATRIX.npy    # your own update; needs no torch
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from pca_dist import PCA

BASE = "distilbert/distilbert-base-uncased"


def weight(model, name):
    from transformers import AutoModel, logging

    logging.set_verbosity_error()  # it would list the task heads, which are not loaded
    matrices = {
        n: w for n, w in AutoModel.from_pretrained(model).state_dict().items() if w.ndim == 2
    }
    if name not in matrices:
        raise SystemExit(f"{model} has no matrix {name}. It has: {', '.join(matrices)}")
    return matrices[name].double().numpy()


def errors_by_rank(matrix):
    """‖matrix − B @ A‖ / ‖matrix‖ for r = 1, 2, ..., where B is the first r columns of
    `pca.transform(matrix)` and A is `pca.components_[:r]`."""
    # An adapter has no mean to add back, so nothing is centred.
    pca = PCA(center=False).fit(matrix)
    return np.sqrt((1 - np.cumsum(pca.explained_variance_ratio_)).clip(0))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("--base", default=BASE, help="a hub name or a folder")
parser.add_argument("--tuned", default=f"{BASE}-finetuned-sst-2-english", help="likewise")
parser.add_argument(
    "--weight",
    default="transformer.layer.5.attention.v_lin.weight",
    help="a name in their state_dict",
)
parser.add_argument("--update", type=Path, help="a .npy file of tuned minus base weights")
parser.add_argument("--output", type=Path, default=Path(), help="where lora.png goes")
arguments = parser.parse_args()
arguments.output.mkdir(parents=True, exist_ok=True)

if arguments.update:
    update = np.load(arguments.update)
    update = update.reshape(len(update), -1)  # a convolution is outputs by all the rest
else:
    update = weight(arguments.tuned, arguments.weight) - weight(arguments.base, arguments.weight)
if not update.any():
    raise SystemExit("The update is zero: fine-tuning left this matrix as it was.")
errors = errors_by_rank(update)
noise = errors_by_rank(np.random.default_rng(0).standard_normal(update.shape))
ranks = np.arange(1, len(errors) + 1)
savings = 1 - ranks * sum(update.shape) / update.size

print(f"An update of {update.shape[0]} by {update.shape[1]} weights")
print("    r   error  of noise   saving")
for r in 2 ** np.arange(len(ranks).bit_length()):
    print(f"{r:5} {errors[r - 1]:7.1%} {noise[r - 1]:9.1%} {savings[r - 1]:8.1%}")
print(f"Rank {ranks[errors**2 <= 0.1][0]} holds 90% of the update's squared norm.")

figure, ax = plt.subplots(figsize=(8, 4.5), layout="constrained")
ax.semilogx(ranks, 100 * errors, label="error of the best rank-r update")
ax.semilogx(ranks, 100 * noise, ":", color="grey", label="the same, for a matrix of noise")
ax.semilogx(ranks, 100 * savings, "--", label="parameters saved")
ax.set(xlabel="Rank r", ylabel="%", ylim=(0, 102), title=arguments.update or arguments.weight)
ax.xaxis.set_major_formatter("{x:g}")
figure.legend(loc="outside lower center", ncols=3, frameon=False)
figure.savefig(arguments.output / "lora.png", dpi=150)
