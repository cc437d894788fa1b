"""Configs as people type them."""

import pydantic
import pytest

from pca_dist import PCADistError
from pca_dist.config import Config, make_config, read_config

CLEAN = """\
job: fit
source: data/x.zarr
output: out.zarr
method:
  name: pca
  n_components: 10
  solver: gram
  tol: 0.000001
  standardize: true
  anomalies: month
  memory_limit: 2147483648
  select: {time: {start: "2000-01-01", stop: "2010-12-31"}}
cluster: threads
"""


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "job.yaml").write_bytes(text.encode(encoding))
    return read_config(tmp_path / "job.yaml")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("job:", "\ufeffjob:"),
        ("\n", "\r\n"),
        ("fit", "Fit"),
        ("pca", "PCA"),
        ("gram", "GRAM"),
        ("month", "Month"),
        ("threads", "Threads "),
        ("2147483648", "2 GiB"),
        ("2147483648", "2gib"),
        ("0.000001", "1e-6"),
        (": 10", ': "10"'),
        (": 10", ": 010"),
        ("true", "Yes"),
        ('"', ""),
        ('{start: "2000-01-01", stop: "2010-12-31"}', "2000-01-01 .. 2010-12-31"),
        ("data/x.zarr", "./data//x.zarr/"),
        ("data/x.zarr", "~/data/x.zarr"),
        ("job: fit\n", "# a comment\nmodel:\n"),
    ],
)
def test_spellings_mean_the_same(tmp_path, monkeypatch, old, new):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert read(tmp_path, CLEAN.replace(old, new)) == read(tmp_path, CLEAN)


def test_paths_start_at_the_config_and_values_survive_a_dump(tmp_path):
    config = read(tmp_path, CLEAN.replace("2147483648", "2GB\n  variables: no"), "utf-16")
    assert config.source == str(tmp_path / "data/x.zarr")
    assert (config.method.memory_limit, config.method.variables) == (2 * 10**9, ["no"])
    assert make_config(config.model_dump(mode="json")) == config


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("n_components", "n_component", "'method.n_component'. Did you mean 'n_components'"),
        ("output", "ouput", "Did you mean 'output'"),
        ("  solver", "  overwrite: true\n  solver", "top level"),
        ("cluster: threads", "n_components: 3", "under 'method'"),
        ("cluster: threads", "cluster: {wrkers: 2}", "'cluster.wrkers'"),
        ("gram", "fast", "method.solver='fast'"),
        ("true", "maybe", "method.standardize"),
        ("0.000001", "0,000001", "method.tol"),
        ("name: pca", "name: ica", "method.name"),
        ("job: fit", "job: transform", "'model' is missing"),
        ("job: fit", "source: other.zarr", "'source' appears twice"),
        ("  solver", "\tsolver", "line 7"),
        ("out.zarr", "!!python/object/apply:os.getcwd []", "tag"),
        ("job: fit", "a: &a [x, x]\nb: [*a, *a]", "aliases"),
        ("job: fit", "a: " + "[" * 3000, "not a valid config"),
        ("job: fit", "#" * 2**20, "limit of 1 MiB"),
        ("job: fit", "schedule: every night", "schedule.cron='every night'"),
        ("job: fit", "schedule: {cron: 'at 3 in the night'}", "schedule.cron"),
        ("job: fit", "schedule: {cron: '0 24 * * *'}", "schedule.cron"),
        ("job: fit", "schedule: {cron: '0 3 * *'}", "schedule.cron"),
        ("job: fit", "if_held: drop", "is for update"),
        (CLEAN, "", "keys and values"),
    ],
    ids=lambda text: text[:20],
)
def test_mistakes_name_the_key(tmp_path, old, new, message):
    with pytest.raises(PCADistError, match=message):
        read(tmp_path, CLEAN.replace(old, new))


SECRET_URL = "s3://key:hun/ter2@bucket/x.zarr"


@pytest.mark.parametrize(
    "line",
    [
        f"model: {SECRET_URL}",
        f"model: [{SECRET_URL}]",
        f"scores: {SECRET_URL}",
        f"'{SECRET_URL}': 1",
        f"method: {{weights: '{SECRET_URL}'}}",
        f"method: '{SECRET_URL}'",
        f'model: "{SECRET_URL}',
        f"model: {SECRET_URL}: x",
        "cluster: tcp://me:hunter2@host",
        "cluster: me:hunter2@host:8786",
        "password: hunter2",
    ],
)
def test_no_message_repeats_a_secret(tmp_path, line):
    with pytest.raises(PCADistError) as refusal:
        read(tmp_path, f"source: x.zarr\noutput: m.zarr\n{line}")
    assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize("key", ["source", "cluster", "keep", "password"])
def test_the_validation_that_prefect_logs_repeats_no_secret(key):
    for secret in (SECRET_URL, *["me:hunter2@host:8786"] * (key != "source")):
        with pytest.raises(pydantic.ValidationError) as refusal:
            Config.model_validate({"source": "x.zarr", "output": "m.zarr", key: secret})
        assert "ter2" not in str(refusal.value)
