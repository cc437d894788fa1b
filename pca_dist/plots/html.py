"""HTML from templates that escape every value, and the display of an estimator in a notebook."""

from functools import cache
from typing import Any

import jinja2

from pca_dist.description import of_model


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("pca_dist.plots"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(values)


def notebook_display(estimator: Any) -> str:
    return render(
        "notebook.html", call=repr(estimator), summary=of_model(estimator.to_dataset(), "")
    )
