"""Fits a pipeline of steps on an encoded matrix, and predicts scores with it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit
from sklearn.base import is_classifier, is_regressor
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from mogecash.learners.base import FitContext
from mogecash.learners.mitigation import TargetTransformer, TrainingTargets
from mogecash.learners.monotone import check_monotone, fit_monotone
from mogecash.learners.specs import get_class_spec
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats, Ints


def check_pipeline(steps: Sequence[Any]) -> None:
    """Raise an InputError unless `steps` are mitigation steps and transformers, followed by one learner."""
    *preprocessors, learner = steps
    if not (hasattr(learner, "__sklearn_tags__") and (is_classifier(learner) or is_regressor(learner))):
        raise InputError(f"{type(learner).__name__} is not a learner. Follow it with `>> SomeClassifier()`.")
    for step in preprocessors:
        if not (isinstance(step, TargetTransformer) or hasattr(step, "transform")):
            raise InputError(f"{type(step).__name__} is a learner, so only a Cutoff step may follow it.")


def uses_sensitive_features(step: Any) -> bool:
    """Return whether `step` reads the protected columns in training."""
    return isinstance(step, TargetTransformer) or has_fit_parameter(step, "sensitive_features")


def choose_encoding_style(steps: Sequence[Any]) -> str:
    """Return the style of `Encoder` that suits `steps`: "native", "plain" or "scaled"."""
    *transformers, learner = (step for step in steps if not isinstance(step, TargetTransformer))
    spec = get_class_spec(learner)
    if spec.accepts_raw_columns and not transformers:
        return "native"
    has_only_selectors = all(isinstance(step, SelectorMixin) for step in transformers)
    # An ensemble around other learners, as in BaggingClassifier(estimator=SVC()), may need scaling.
    is_wrapper = any(getattr(learner, name, None) is not None for name in ("estimator", "estimators"))
    if spec.is_scale_invariant and has_only_selectors and not is_wrapper:
        return "plain"
    return "scaled"


def fit_pipeline(
    steps: Sequence[Any],
    features: Floats,
    targets: TrainingTargets,
    categorical_indices: list[int],
    seed: int,
    directions: Ints | None = None,
    **context_fields: Any,
) -> list[Any]:
    """Fit `steps` in place on `features` and `targets`, and return the transformers, followed by the learner.

    `categorical_indices` are the features that hold category codes. `seed` drives resampling and noise.
    `directions` says for each feature whether the score must rise with it (1), fall (-1), or neither (0).
    `context_fields` are further fields of `FitContext`, for a learner that takes one.
    """
    *preprocessors, learner = steps
    labels = targets.labels
    transformers = []
    for step in preprocessors:
        if isinstance(step, TargetTransformer):
            targets = step.transform_targets(targets)
            continue
        fit_params = {}
        if has_fit_parameter(step, "sensitive_features"):
            fit_params["sensitive_features"] = _get_sensitive_features(targets)
        # A step must not alter the encoded matrix, which other fits share.
        features = step.fit_transform(
            _ensure_supported_format(step, features).copy(), labels.y.astype(int), **fit_params
        )
        if isinstance(features, tuple):  # PLS and CCA also return the transformed labels.
            features = features[0]
        transformers.append(step)
        if directions is not None:
            directions = directions[step.get_support()]

    features = _ensure_supported_format(learner, features)
    features, y, learner_params = _build_fit_arguments(learner, features, targets, seed)
    if categorical_indices:
        learner_params["categorical_feature"] = categorical_indices
    if get_class_spec(learner).takes_fit_context:
        learner_params["context"] = FitContext(
            labels.y.astype(float), labels.weights, directions, **context_fields
        )
    _fit_learner(learner, features, y, learner_params, seed, directions)
    return [*transformers, learner]


def predict_scores(steps: Sequence[Any], features: Floats, as_logits: bool = False) -> Floats:
    """Return the scores of the fitted `steps` for `features`, or their decision function if `as_logits`.

    Scores are on the scale of a probability: the learner's own decision is `score > 0.5`.
    """
    *transformers, learner = steps
    features = _ensure_supported_format(learner, transform_features(transformers, features))
    if as_logits:
        return learner.decision_function(features)
    spec = get_class_spec(learner)
    if spec.predict_scores:
        return spec.predict_scores(learner, features)
    if is_regressor(learner):
        return np.ravel(learner.predict(features))
    if hasattr(learner, "predict_proba"):
        return learner.predict_proba(features)[:, -1]
    if spec.compute_margins:
        return expit(2 * spec.compute_margins(learner, features))
    if hasattr(learner, "decision_function"):
        return expit(2 * learner.decision_function(features))
    return learner.predict(features).astype(float)


def transform_features(transformers: Sequence[Any], features: Floats) -> Any:
    """Return `features` after the fitted `transformers`. The result is sparse if the last one's output is."""
    for transformer in transformers:
        if get_class_spec(transformer).requires_training_dtype:
            features = features.astype(transformer.components_.dtype)
        features = transformer.transform(_ensure_supported_format(transformer, features).copy())
    return features


def _ensure_supported_format(step: Any, features: Any) -> Any:
    """Return `features` as a dense array if they are sparse and `step` needs that."""
    if not sparse.issparse(features):
        return features
    spec = get_class_spec(step)
    has_dense_adapter = spec.prepare_fit or spec.compute_margins or spec.training_noise
    accepts_sparse = hasattr(step, "__sklearn_tags__") and get_tags(step).input_tags.sparse
    return features if accepts_sparse and not has_dense_adapter else features.toarray()


def _get_sensitive_features(targets: TrainingTargets) -> Ints:
    """Return the (row, protected column) matrix of group codes for the rows of `targets`."""
    labels = targets.labels
    return labels.cells.codes[:, labels.cells.protected_indices][labels.cell_index]


def _build_fit_arguments(
    learner: Any, features: Floats, targets: TrainingTargets, seed: int
) -> tuple[Floats, Any, dict[str, Any]]:
    """Return `X`, `y` and the keywords for `learner.fit`. Rows are resampled if it takes no weights."""
    y: Any = targets.values
    if is_classifier(learner):
        targets = targets.as_labels()
        y = targets.values.astype(int)
    fit_params: dict[str, Any] = {}
    row_indices: Any = slice(None)
    if targets.weights is not None and has_fit_parameter(learner, "sample_weight"):
        fit_params["sample_weight"] = targets.weights
    elif targets.weights is not None:
        row_indices = _resample_rows(targets.weights, seed)
        features = features[row_indices]
        y = y[row_indices]
    if has_fit_parameter(learner, "sensitive_features"):
        fit_params["sensitive_features"] = _get_sensitive_features(targets)[row_indices]
    return features, y, fit_params


def _fit_learner(
    learner: Any, features: Floats, y: Any, fit_params: dict[str, Any], seed: int, directions: Ints | None
) -> None:
    spec = get_class_spec(learner)
    if spec.prepare_fit:
        spec.prepare_fit(learner, features)
    if spec.training_noise:
        noise = np.random.default_rng(seed).standard_normal(features.shape, np.float32)
        features = features + spec.training_noise * noise
    if directions is not None:
        fit_monotone(learner, features, y, directions, fit_params)
        check_monotone(learner, features, directions, partial(predict_scores, [learner]))
        return
    overwrites_features = getattr(learner, "copy_X", True) is False
    fit = partial(spec.fit, learner) if spec.fit else learner.fit
    fit(features.copy() if overwrites_features else features, y, **fit_params)


def _resample_rows(weights: Floats, seed: int) -> Any:
    """Return row indices in proportion to `weights`, by systematic resampling, which adds the least noise."""
    row_count = len(weights)
    edges = np.cumsum(weights) / weights.sum()
    draws = (np.arange(row_count) + np.random.default_rng(seed).random()) / row_count
    return np.minimum(np.searchsorted(edges, draws), row_count - 1)
