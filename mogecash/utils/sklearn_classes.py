"""Looks up scikit-learn's estimator classes by name. scikit-learn is imported on the first call."""

from functools import cache


@cache
def load_sklearn_classes(*kinds: str) -> dict[str, type]:
    """Return the public estimator classes by name: those of `kinds`, such as "classifier", or by default all."""
    from sklearn.utils import all_estimators

    return dict(all_estimators(list(kinds) or None))
