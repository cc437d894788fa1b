"""Score new samples with a saved model, and publish the scores."""

from pca_dist.config import Config
from pca_dist.description import Description
from pca_dist.errors import ParameterError
from pca_dist.estimators.decomposition import Decomposition
from pca_dist.estimators.estimator import Estimator
from pca_dist.estimators.exports import for_format
from pca_dist.estimators.for_each import ForEach
from pca_dist.estimators.loading import load
from pca_dist.jobs.stages import Stage, publish, resources, write_scores
from pca_dist.matrix.matrix import Matrix
from pca_dist.preprocess.parameters import RUNTIME_PARAMETERS
from pca_dist.store.outputs import Output

# The rest of the parameters belong to the model.
_ABOUT_NEW_DATA = ("missing", "variables", "select", *RUNTIME_PARAMETERS)


def run(config: Config, stage: Stage) -> Description:
    inputs = [config.source, config.model]
    output = Output.checked(config.output, "transform", config.overwrite, inputs)

    def write(draft: str, opened: tuple[Decomposition | ForEach, Matrix]) -> dict[str, str]:
        estimator, matrix = opened
        scores = estimator.score_dataset(matrix)
        scores.attrs |= {"model": config.model, "source": config.source}
        datasets = {"": for_format(estimator, scores, output.format.content)}
        return write_scores(output, draft, datasets, estimator, matrix)

    with resources(config):
        estimator, matrix = opened = stage("plan", lambda: _opened(config))
        output.check_labels(matrix.sample_coords, matrix.layout.coords)
        facts = {"source": config.source, "model": str(config.model)}
        facts |= publish(output, stage, "score", write, opened) | {"result": output.location}
    if isinstance(estimator, ForEach):
        count = matrix.sample_shape[0]
        each = f"for each of {count:,} values of {estimator.dim}"
        return Description(f"Scores of {matrix.shape[0] // count:,} samples {each}", facts)
    samples = matrix.layout.nouns.sample.counted(matrix.shape[0])
    title = f"Scores of {samples} on {estimator.n_components_} components"
    return Description(title, facts)


def _opened(config: Config) -> tuple[Decomposition | ForEach, Matrix]:
    """The saved estimator, and the source as a matrix that matches it."""
    estimator = load(str(config.model))._sample_scorer()
    matrix = matched(config, estimator)
    estimator.scoring_resources(matrix)  # refuses what does not fit in memory
    return estimator, matrix


def matched(config: Config, estimator: Estimator) -> Matrix:
    """The source as a matrix that matches the estimator, which gets the config's limits."""
    given = config.changed_parameters()
    if fixed := [name for name in given if name not in _ABOUT_NEW_DATA]:
        raise ParameterError(
            f"method.{fixed[0]} is set by the model. For {config.job}, method takes only: "
            f"{', '.join(_ABOUT_NEW_DATA)}."
        )
    variables, select = given.pop("variables", None), given.pop("select", None)
    missing = given.pop("missing", None)
    estimator.set_runtime_parameters(**given)
    return estimator.match(config.source, variables, select, config.baseline, missing)
