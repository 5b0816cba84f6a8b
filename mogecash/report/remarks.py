"""Builds the sentences about a run that both the terminal and the report show."""

from collections.abc import Mapping, Sequence

import numpy as np

from mogecash.metrics.constraints import MetricConstraint
from mogecash.report.wording import Finding, LabelFormatter, format_metric_name, join_names
from mogecash.selection.model_selection import Choice, describe_replacement, find_violating_intersections
from mogecash.storage.front import ModelResult, ParetoFront
from mogecash.storage.run_directory import RunDirectory

MAX_DETAILED_COLUMNS = 8  # With more sensitive columns than this, each gets a shorter description.
_MIN_IMPORTANCE = 0.01
_MODE_DESCRIPTIONS = {
    "neutral": "no fit sees the protected columns, which only measure the models and choose among them",
    "blind": "protected and audited columns are no input, but steer training, so models lean on their correlates",
    "inferred": "protected and audited columns are no input, but they steer training",
    "aware": "models take the protected columns as inputs",
}
_GROUP_CUTOFF_CLAUSES = {
    "inferred": ", and an estimate of them moves the cutoff",
    "aware": ", and may have a cutoff for each group",
}
_STOP_REASONS = {
    "converged": "The search ended because the front had stopped improving. "
    "For a longer one, give --generations or --time.",
    "generations": "The search ended at its last generation. For a longer one, raise --generations.",
    "exhausted": "The search ended because the grammar has no more configurations to try.",
    "time": "The search ended because the time given by --time was up.",
}


def get_best_model(front: ParetoFront) -> ModelResult:
    """Return the model of `front` with the best validation value of the primary objective."""
    losses = front.registry[front.primary_objective].to_loss(
        front.get_validation_values(front.primary_objective)
    )
    return front.models[int(np.nan_to_num(losses, nan=np.inf).argmin())]


def describe_best_model(front: ParetoFront) -> str:
    """Return a noun phrase for the model that `get_best_model` gives for `front`."""
    if front.primary_objective == "accuracy":
        return "the most accurate model"
    return f"the model with the best {format_metric_name(front.registry[front.primary_objective])}"


def describe_choice(front: ParetoFront, choice: Choice, constraints: Sequence[MetricConstraint]) -> Finding:
    """Return why `choice` is suggested from `front`. The details name intersections that violate `constraints`."""
    formatter = LabelFormatter.from_front(front)
    if choice.is_knee:
        replacement = [f"{sentence}." for sentence in describe_replacement(choice.replaced_model)]
        return Finding(" ".join([_describe_knee(front, choice.model, formatter), *replacement]))
    reason = choice.reason
    warnings = []
    violations = find_violating_intersections(front, choice.model, constraints)
    if violations:
        # `pick` ends its reason with the violations, where a reader could overlook them.
        reason, _, remainder = reason.partition(f". {violations[0]}")
        warnings.append(f"{violations[0]}{remainder}.")
    verb = "has" if reason.startswith("the best") else "is"
    headline = f"It {verb} {reason}."
    if "selection rate" in reason:
        headline += (
            f" The selection rate is the share of rows that get the {formatter.positive_name} decision."
        )
    return Finding(headline, warnings)


def _describe_knee(front: ParetoFront, model: ModelResult, formatter: LabelFormatter) -> str:
    """Return why `model`, the knee point of `front`, is suggested."""
    best_model = get_best_model(front)
    balance = f"It has the best balance of {format_metric_name(front.registry[front.primary_objective])} and"
    if all(
        front.registry[name].fairness_constraint
        for name in front.objectives
        if name != front.primary_objective
    ):
        balance += " small differences between groups"
    else:
        balance += " the other objectives"
    rate = model.get_value("val", "selection_rate")
    if model is best_model:
        return f"{balance}, among the models that give about {rate:.1%} of rows the {formatter.positive_name} decision."
    best_rate = best_model.get_value("val", "selection_rate")
    return (
        f"{balance}, among the models that give the {formatter.positive_name} decision to about as many rows as "
        f"{describe_best_model(front)} does ({rate:.1%} against {best_rate:.1%})."
    )


def describe_important_columns(front: ParetoFront) -> str:
    """Return the columns that the best model of `front` depends on most, and why to check them; or ""."""
    model = get_best_model(front)
    columns = [
        f"{name} ({importance:.0%})"
        for name, importance in model.importance.items()
        if importance >= _MIN_IMPORTANCE
    ]
    if not columns:
        return ""
    return (
        f"{model.id}, {describe_best_model(front)}, depends most on {join_names(columns)}. "
        "Check that each is known before the decision is made, and --drop any that is not: a column recorded "
        "later can reveal the outcome, which makes the models look better than they will be in use."
    )


def describe_proxies(proxies: Mapping[str, Mapping[str, float]]) -> str:
    """Return a clause for each protected column of `proxies`, which maps features to their balanced accuracy."""
    max_count = 1 if len(proxies) > MAX_DETAILED_COLUMNS else None
    clauses = []
    for column, accuracies in proxies.items():
        features = [f"{name} ({accuracy:.0%})" for name, accuracy in accuracies.items()]
        if features:
            clauses.append(f"{column} is correlated with {join_names(features[:max_count])}")
    if not clauses:
        return ""
    return f"{'; '.join(clauses)}. A figure is how often that column alone identifies a group; 50% is chance"


def describe_stop_reason(run: RunDirectory) -> str:
    """Return a sentence on why the search of `run` ended."""
    if not run.is_finished:
        return "The search was interrupted."
    if run.config.configuration:
        return "The run evaluated one configuration."
    if run.config.is_baseline and run.metadata.stop_reason != "time":
        return "The run fitted a fixed set of models."
    return _STOP_REASONS.get(run.metadata.stop_reason or "", "")


def describe_mode(mode: str, has_group_cutoffs: bool) -> str:
    """Return a clause on how `mode` uses the protected columns. It mentions cutoffs if `has_group_cutoffs`."""
    if has_group_cutoffs:
        return _MODE_DESCRIPTIONS[mode] + _GROUP_CUTOFF_CLAUSES.get(mode, "")
    return _MODE_DESCRIPTIONS[mode]
