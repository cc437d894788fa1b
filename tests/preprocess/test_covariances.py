"""Tables that hold a covariance or correlation matrix."""

import numpy as np
import pandas as pd
import pytest

from pca_dist import PCA, FactorAnalysis, KernelPCA, PCADistError, load
from tests.oracles import assert_exact, decaying

SAMPLES = pd.DataFrame(decaying(50, 6) * [1, 10, 100, 1, 1, 1], columns=list("abcdef"))


@pytest.fixture
def path(tmp_path):
    SAMPLES.cov().to_csv(tmp_path / "cov.csv")
    return tmp_path / "cov.csv"


def test_a_matrix_gives_the_model_of_its_samples(path):
    centred = SAMPLES - SAMPLES.mean()
    for source in (path, SAMPLES.cov().iloc[::-1]):
        assert_exact(pca := PCA(3, n_observations=50).fit(source), centred.to_numpy())
    np.testing.assert_allclose(pca.transform(centred), PCA(3).fit_transform(SAMPLES), atol=1e-8)
    some = PCA(2, variables=["b", "e", "f"], n_observations=50).fit(path)
    assert_exact(some, centred[["b", "e", "f"]].to_numpy())


def test_one_triangle_is_enough_and_pca_needs_no_count(path):
    SAMPLES.corr().where(np.tri(6, dtype=bool)).to_csv(path)
    with pytest.warns(UserWarning, match="is fitted as that"):
        pca = PCA().fit(path)
    np.testing.assert_allclose(pca.explained_variance_, np.linalg.eigvalsh(SAMPLES.corr())[::-1])


def test_rows_are_samples_in_a_frame_on_request_and_for_distances(path):
    matrix = SAMPLES.cov()
    assert_exact(PCA(2).fit(matrix), matrix.to_numpy())
    assert_exact(PCA(2, sample_dims="sample").fit(path), matrix.to_numpy())
    (distances := (1 - SAMPLES.corr()).round(9)).to_csv(path)
    assert_exact(PCA(2).fit(path), distances.to_numpy())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (FactorAnalysis(2).fit, "must count its samples"),
        (PCA("parallel").fit, "must count its samples"),
        (KernelPCA(2).fit, "needs the samples themselves"),
        (PCA(2, n_observations=4).fit, "of rank 6"),
        (PCA(2, n_observations=10**9, memory_limit="1GiB").fit, "Raise memory_limit"),
        (PCA(2, n_observations=50).fit_transform, "no samples to score"),
        (lambda path: PCA(2).fit(SAMPLES).transform(path), "no samples to score"),
        (lambda _: PCA(2, n_observations=50).fit(SAMPLES), "this source holds samples"),
    ],
)
def test_what_a_matrix_cannot_give_is_refused(path, call, message):
    with pytest.raises(PCADistError, match=message):
        call(path)


def test_correlations_that_contradict_each_other_are_refused(path):
    path.write_text(",a,b,c\na,1,.9,.9\nb,.9,1,-.9\nc,.9,-.9,1\n")
    with pytest.raises(PCADistError, match="no samples can have it"):
        PCA(2, n_observations=50).fit(path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*is fitted as that")
def test_published_matrices_from_the_command(data, tmp_path, command):
    def fit(name, options):
        done = command("fit", data / f"tables/{name}_cor.csv", tmp_path / name, *options.split())
        assert done.returncode == 0, done.stderr
        return load(tmp_path / name)

    factors = fit(
        "harman74", "--method factor-analysis -k 4 --set n_observations=145 --standardize"
    )
    assert (round(factors.chi_square_, 2), factors.degrees_of_freedom_) == (226.68, 186)
    np.testing.assert_allclose(factors.noise_variance_[:3], [0.438, 0.780, 0.644], atol=6e-4)
    sparse = fit("pitprops", "--method sparse-pca -k 6 --set alpha=.06,.16,.1,.5,.5,.5")
    published = [28, 14, 13.3, 7.4, 6.8, 6.2]
    np.testing.assert_allclose(100 * sparse.explained_variance_ratio_, published, atol=0.06)
