"""HTML from templates that escape every value, and the display of an estimator in a notebook."""

from typing import TYPE_CHECKING

import jinja2

from pca_dist.description import of_model

if TYPE_CHECKING:
    from pca_dist.estimators.estimator import Estimator


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pca_dist.plots"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)


def notebook_display(estimator: "Estimator") -> str:
    summary = of_model(estimator.to_dataset(), "")
    return render("notebook.html", call=repr(estimator), summary=summary)
