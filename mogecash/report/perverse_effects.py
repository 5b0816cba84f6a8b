"""Builds the sentences on perverse effects, for the terminal, `pick`, the report and Python."""

from collections.abc import Collection, Mapping, Sequence

from mogecash.report.wording import Finding, LabelFormatter, format_count, truncate_names
from mogecash.storage.front import ModelResult, ParetoFront, PerverseEffect

_MAX_LISTED_IDS = 30
_REMEDY = "Search with --monotone auto to rule such effects out."


def describe_model_effects(front: ParetoFront, model: ModelResult) -> Finding:
    """Return whether `model` of `front` has perverse effects, with a sentence in the details for each."""
    if model.perverse_effects is None:
        return Finding(f"{model.id} was not checked for perverse effects, since an earlier release made it.")
    if not model.perverse_effects:
        return Finding(f"No perverse effect was found in {model.id}.")
    count = len(model.perverse_effects)
    headline = f"{model.id} has {'a perverse effect' if count == 1 else f'{count} perverse effects'}."
    return Finding(headline, [_describe_effect(front, effect) for effect in model.perverse_effects])


def format_effect_lines(front: ParetoFront, model: ModelResult) -> list[str]:
    """Return lines that name each perverse effect of `model`, and the remedy; none if it has no such effect."""
    if not model.perverse_effects:
        return []
    finding = describe_model_effects(front, model)
    return [f"{finding.headline} {_REMEDY}", *(f"  {sentence}" for sentence in finding.details)]


def describe_other_effects(
    front: ParetoFront, suggestion: ModelResult | None, proxies: Mapping[str, Collection[str]]
) -> str:
    """Return which models of `front` but `suggestion` have perverse effects, or "". See `find_leading_effect`."""
    models = [model for model in front.models if model.perverse_effects and model is not suggestion]
    if not models:
        return ""
    subject = format_count(len(models), "other model" if suggestion else "model")
    model_ids = truncate_names([model.id for model in models], _MAX_LISTED_IDS)
    sentences = [f"{subject} {'have' if len(models) > 1 else 'has'} a perverse effect ({model_ids})."]
    if lead := find_leading_effect(models, suggestion, proxies):
        model, effect = lead
        sentences.append(f"One is {model.id}. {_describe_effect(front, effect)}")
    return " ".join(sentences)


def find_leading_effect(
    models: Sequence[ModelResult], suggestion: ModelResult | None, proxies: Mapping[str, Collection[str]]
) -> tuple[ModelResult, PerverseEffect] | None:
    """Return the largest effect among `models` that a summary names beside those of `suggestion`, with its model.

    Most fronts end in strongly tilted models that fit noise. So beside a suggestion, only an unsupported effect of
    one of `proxies`, which lists features by protected column, is named: any tilt will lean on that column.
    """
    pairs = [(model, effect) for model in models for effect in model.perverse_effects or ()]
    if suggestion:
        columns = {name for names in proxies.values() for name in names}
        columns -= {effect.column for effect in suggestion.perverse_effects or ()}
        pairs = [
            (model, effect)
            for model, effect in pairs
            if effect.kind == "unsupported" and effect.column in columns
        ]
    return max(pairs, key=lambda pair: pair[1].rate_change, default=None)


def _describe_effect(front: ParetoFront, effect: PerverseEffect) -> str:
    from_value = effect.from_value
    to_value = effect.to_value
    values = f"{_format_value(to_value)} in place of {_format_value(from_value)}"
    if isinstance(from_value, float) and isinstance(to_value, float):
        subject = f"A {'higher' if to_value > from_value else 'lower'} {effect.column} ({values})"
    else:
        subject = f"Having {effect.column} = {values}"
    if effect.kind == "reversed":
        contrast = f"though it makes the outcome {front.labels[1]} less likely"
    else:
        contrast = "and does not predict the outcome"
    rate_name = LabelFormatter.from_front(front).rate_name
    return (
        f"{subject} raises the {rate_name} from {effect.from_rate:.0%} to {effect.to_rate:.0%}, {contrast}."
    )


def _format_value(value: float | str | None) -> str:
    if value is None:
        return "blank"
    return value if isinstance(value, str) else f"{value:.10g}"
