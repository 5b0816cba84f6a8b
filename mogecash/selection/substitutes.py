"""Finds the models without a perverse effect that are as good, within the noise, as a model that has one."""

from collections.abc import Iterable, Sequence

from mogecash.metrics.score_intervals import Z_SCORE
from mogecash.selection.incumbent_comparison import compute_model_intervals
from mogecash.storage.front import ModelResult, ParetoFront


def list_substitutes(
    front: ParetoFront, model: ModelResult, candidates: Iterable[ModelResult], metric_names: Sequence[str]
) -> list[ModelResult]:
    """Return the `candidates` that are to be preferred to `model`, in their order.

    There are none unless `model` has a perverse effect. A substitute has none, and on the validation rows of `front`
    it is worse than `model` by no more than the noise in each of `metric_names`.
    """
    if not model.perverse_effects:
        return []
    substitutes = [candidate for candidate in candidates if candidate.perverse_effects == ()]
    if not substitutes:
        return []
    intervals = compute_model_intervals(front, model, "val", metric_names)
    for name in metric_names:
        value = model.get_value("val", name)
        if value is None:
            continue
        lower, upper = intervals.get(name, (value, value))
        tolerance = (upper - lower) / 2
        # A strong tilt wins on a gap partly by fitting its noise, whereas models make much the same errors.
        if not front.registry[name].fairness_constraint:
            tolerance /= Z_SCORE
        sign = -1 if front.registry[name].greater_is_better else 1
        substitutes = [
            candidate
            for candidate in substitutes
            if (candidate_value := candidate.get_value("val", name)) is not None
            and sign * (candidate_value - value) <= tolerance
        ]
    return substitutes
