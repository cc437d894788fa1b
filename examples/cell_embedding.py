"""Sparse single-cell counts to 50 components, then t-SNE, clusters and their marker genes.

    python examples/cell_embedding.py    # simulated cells of six types
    python examples/cell_embedding.py filtered_feature_bc_matrix.h5    # from Cell Ranger
    python examples/cell_embedding.py atlas.h5ad --layer counts
    python examples/cell_embedding.py atlas.h5ad --layer raw --normalized

The counts stay sparse and on disk. Each cell's cluster and place go to cell_embedding.csv.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.cluster import KMeans
from sklearn.manifold import TSNE

from pca_dist import PCA, PCADistError, log_normalized


def simulated_counts(cells=600, genes=1000, types=6):
    """Cell i is of type t = i % types, which raises the 30 genes from number 30 t on."""
    rng = np.random.default_rng(0)
    raised = np.arange(genes) // 30 == np.arange(cells)[:, None] % types
    depths = rng.lognormal(0, 0.4, (cells, 1))
    return scipy.sparse.csr_array(rng.poisson(depths * np.where(raised, 1.2, 0.15)))


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("counts", nargs="?", help="a 10x .h5, an .h5ad or an AnnData Zarr store")
parser.add_argument("--layer", help="the layer of an AnnData, or raw")
parser.add_argument("--normalized", action="store_true", help="the values are logarithms already")
parser.add_argument("--clusters", type=int, default=6, help="how many to look for")
parser.add_argument("--output", type=Path, default=Path(), help="where cell_embedding.png goes")
arguments = parser.parse_args()

cells = arguments.counts or simulated_counts()
if not arguments.normalized:
    try:
        cells = log_normalized(cells, variables=arguments.layer)
    except PCADistError as error:
        raise SystemExit(f"{error}\nThe options for that are --layer and --normalized.") from None
pca = PCA(n_components=50, variables=arguments.layer)
scores = pca.fit(cells).score_dataset(cells).scores.to_pandas()
share = pca.explained_variance_ratio_.sum()
print(f"50 components hold {share:.1%} of the variance of {pca.n_samples_:,} cells")

tsne = TSNE(max_iter=500, random_state=0)
places = pd.DataFrame(tsne.fit_transform(scores), scores.index, ["x", "y"])
means = KMeans(arguments.clusters, n_init=10, random_state=0).fit(scores)
places["cluster"] = means.labels_

# A cluster's centre, turned back into genes, shows which of them it has more of than the rest.
excess = pca.inverse_transform(means.cluster_centers_) - pca.mean_
genes = getattr(pca, "feature_names_in_", np.arange(pca.n_features_in_)).astype(str)

figure, (left, right) = plt.subplots(1, 2, figsize=(15, 5), layout="constrained")
pca.plot.scree(50, ax=left)
for cluster, own in places.groupby("cluster"):
    markers = ", ".join(genes[np.argsort(-excess[cluster])[:3]])
    print(f"Cluster {cluster}: {len(own):,} cells, marked by genes {markers}")
    right.scatter(own.x, own.y, s=8, label=f"{cluster}: {markers}")
right.set(title="t-SNE of 50 components", xticks=[], yticks=[])
right.legend(title="Cluster: marker genes", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

arguments.output.mkdir(parents=True, exist_ok=True)
figure.savefig(arguments.output / "cell_embedding.png")
places.to_csv(arguments.output / "cell_embedding.csv", index_label="cell")
