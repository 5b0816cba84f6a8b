"""Special handling for the classes of other libraries. Entries of `LEARNER_SPECS` refer to these functions."""

import inspect
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from mogecash.learners.quickscorer import predict_booster
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

# LightGBM takes any keyword, file names and network addresses among them, so only these are allowed.
LIGHTGBM_EXTRA_PARAMS = frozenset(
    {
        "bagging_fraction",
        "bagging_freq",
        "cat_l2",
        "cat_smooth",
        "drop_rate",
        "extra_trees",
        "feature_fraction",
        "feature_fraction_bynode",
        "is_unbalance",
        "lambda_l1",
        "lambda_l2",
        "linear_lambda",
        "linear_tree",
        "max_bin",
        "max_cat_threshold",
        "max_cat_to_onehot",
        "max_delta_step",
        "min_data_in_leaf",
        "min_data_per_group",
        "path_smooth",
        "scale_pos_weight",
    }
)
LIGHTGBM_FIXED_PARAMS = {
    "n_jobs": 1,
    "verbose": -1,
    "force_col_wise": True,
    "deterministic": True,
    "is_enable_sparse": False,  # Dense bins give the same trees, about 15% sooner.
}
# Each spelling of the row fraction, and that of the frequency which enables it.
_LIGHTGBM_SAMPLING_PARAMS = {"subsample": "subsample_freq", "bagging_fraction": "bagging_freq"}
_SINGLE_TOKEN = re.compile(r"[\w.+-]+")
_MAX_KERNEL_CELLS = 1_000_000


@cache
def get_constructor_params(estimator_class: type) -> Mapping[str, inspect.Parameter]:
    """Return the parameters in the signature of `estimator_class`, by name."""
    return inspect.signature(estimator_class).parameters


def check_lightgbm_param(step_name: str, param_name: str, value: Any) -> None:
    """Raise an InputError unless `value`, given for `param_name` of `step_name`, is a single token.

    LightGBM joins its parameters into one line of text, where a space would start another parameter.
    """
    if param_name != "class_weight" and not _SINGLE_TOKEN.fullmatch(str(value)):
        raise InputError(f"{step_name}'s {param_name} must be one number or word, not {value!r}.")


def check_lightgbm_sampling(step_name: str, params: Mapping[str, Any]) -> None:
    """Raise an InputError if the `params` of `step_name` set a row fraction but no sampling frequency."""
    if not params.keys().isdisjoint(_LIGHTGBM_SAMPLING_PARAMS.values()):
        return
    for fraction_name, frequency_name in _LIGHTGBM_SAMPLING_PARAMS.items():
        if params.get(fraction_name, 1) != 1:
            raise InputError(
                f"{step_name}'s {fraction_name} does nothing unless rows are redrawn. Add {frequency_name}=1."
            )


def predict_lightgbm_scores(learner: Any, features: Floats) -> Floats:
    """Return the scores of `learner` for `features`, without its wrapper's checks, which cost more than a row."""
    return predict_booster(learner.booster_, features)


def translate_logistic_params(estimator_class: type, params: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `params` of a LogisticRegression as `estimator_class` spells them in the installed release."""
    translated = dict(params)
    if "penalty" in translated:
        translated |= _translate_penalty(translated.pop("penalty"))
    l1_ratio = translated.get("l1_ratio")
    is_penalized = translated.get("C") != float("inf")
    if l1_ratio and is_penalized:  # The default solver has no L1 penalty.
        translated.setdefault("solver", "liblinear" if l1_ratio == 1 else "saga")
    has_alpha = "alpha" in get_constructor_params(estimator_class)
    old_name, new_name = ("C", "alpha") if has_alpha else ("alpha", "C")
    if isinstance(translated.get(old_name), int | float):
        value = translated.pop(old_name)
        if value < 0 or (value == 0 and old_name == "C"):
            raise InputError(f"LogisticRegression's {old_name} must be positive, not {value}.")
        translated[new_name] = 1 / value if value else float("inf")
    return translated


def _translate_penalty(penalty: Any) -> dict[str, float]:
    if penalty in (None, "none"):
        return {"C": float("inf")}
    if penalty in ("l1", "l2"):
        return {"l1_ratio": float(penalty == "l1")}
    if penalty == "elasticnet":
        return {}
    raise InputError(f"LogisticRegression has no penalty {penalty}. Use l1, l2, elasticnet or None.")


def check_column_indices(params: Mapping[str, Any]) -> None:
    """Raise an InputError if the `params` of a ColumnTransformer name columns: it gets a matrix without names."""
    for transformer in params.get("transformers", ()):
        if isinstance(transformer, list | tuple) and np.asarray(transformer[-1:]).dtype.kind == "U":
            raise InputError(
                "ColumnTransformer cannot select columns by name. "
                "Write ApplyTo(columns=(age, income), steps=MinMaxScaler()) >> ... in its place."
            )


def check_fixed_threshold(step_name: str, params: Mapping[str, Any]) -> None:
    """Raise an InputError if the `params` of `step_name` set a threshold: only its scores are read."""
    if "threshold" in params:
        raise InputError(
            f"{step_name}'s threshold does nothing, since decisions are made from scores. "
            "Follow its estimator with >> Cutoff(rate=<real 0.05..0.95>)."
        )


def resolve_svc_gamma(svc: Any, features: Floats) -> None:
    """Replace a `gamma` of "scale" or "auto" in `svc` by its value for `features`, which scoring needs."""
    if svc.gamma not in ("scale", "auto"):
        return
    variance = float(np.var(features, dtype=float)) if svc.gamma == "scale" else 1
    svc.set_params(gamma=1 / (features.shape[1] * variance) if variance else 1.0)


def compute_svc_margins(svc: Any, features: Floats) -> Floats:
    """Return `svc.decision_function(features)` by matrix products, several times faster than libsvm does."""
    from sklearn.metrics import pairwise_kernels
    from sklearn.utils import gen_batches

    if svc.kernel != "linear" and isinstance(svc.gamma, str):
        return svc.decision_function(features)
    kernel_params = {"metric": svc.kernel, "gamma": svc.gamma, "degree": svc.degree, "coef0": svc.coef0}
    vectors = svc.support_vectors_
    margins = []
    for batch in gen_batches(len(features), 1 + _MAX_KERNEL_CELLS // len(vectors)):
        kernel = pairwise_kernels(features[batch].astype(float), vectors, filter_params=True, **kernel_params)
        margins.append(kernel @ svc.dual_coef_[0])
    return np.concatenate(margins) + svc.intercept_[0]
