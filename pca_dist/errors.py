"""The exception types. Each message gives the cause, the offending value and a remedy."""

from importlib import import_module
from types import ModuleType


class PCADistError(Exception):
    """Any error that a user can cause."""


class ParameterError(PCADistError, ValueError):
    """A parameter, option or config that is not valid."""


class AbsentLabelsError(ParameterError):
    """A selection of labels that the data lacks."""


class DataError(PCADistError, ValueError):
    """Values, shapes or labels that cannot be analysed as they are."""


class DataTypeError(DataError, TypeError):
    """Values that are not real numbers."""


class NothingSelectedError(DataError):
    """A selection that leaves no sample or no feature."""


class StoreError(PCADistError, OSError):
    """A source or result that cannot be read or written."""


class NotFoundError(StoreError, FileNotFoundError):
    """A path with nothing at it."""


class OutputExistsError(StoreError, FileExistsError):
    """An output path that is taken."""


class TransientError(StoreError):
    """A fault of the network or of a service, which may be gone on the next try."""


class ClusterError(TransientError):
    """A Dask cluster that cannot be reached or has no workers."""


class MemoryLimitError(PCADistError, ValueError):
    """A job that no plan can fit in the memory limit."""


class ConvergenceError(PCADistError, RuntimeError):
    """A fit that did not reach its tolerance."""


class MissingExtraError(PCADistError, ImportError):
    """An optional dependency that is not installed."""


class PCADistWarning(UserWarning):
    """Something about the data that the result also records."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or name the extra that brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). Install the "
            f'{extra!r} extra: pip install "pca-dist[{extra}]" where pca-dist is installed.'
        ) from error
