"""Find the best trade-offs between accuracy and fairness for a table of data."""

from typing import TYPE_CHECKING, Any

from mogecash.utils.errors import InputError, NoModelError

if TYPE_CHECKING:
    from mogecash.estimator import FairSearch
    from mogecash.predictor import load

__all__ = ["FairSearch", "InputError", "NoModelError", "load"]


def __getattr__(name: str) -> Any:
    # On demand, since the estimator imports scikit-learn and most commands do without it.
    if name == "FairSearch":
        from mogecash.estimator import FairSearch

        return FairSearch
    if name == "load":
        from mogecash.predictor import load

        return load
    raise AttributeError(f"module 'mogecash' has no attribute {name!r}")
