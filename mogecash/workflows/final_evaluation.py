"""Measures the saved models and their baselines for the front. The test rows are first read here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from joblib import cpu_count

from mogecash.data.table import Table
from mogecash.evaluation.final_rule import FinalCandidate
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.records import Candidate
from mogecash.grammar import Configuration
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.metrics.deciles import ScoreDecile, compute_score_deciles
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.plugins import compute_bootstrap_error
from mogecash.models.fit import FoldEnsemble, average_scores
from mogecash.models.inspection import describe_fit
from mogecash.models.membership import compute_group_shifts
from mogecash.models.saved import ModelBundle
from mogecash.parallel.forked_call import call_in_parallel
from mogecash.search.runner import SearchResult
from mogecash.storage.front import (
    DECIMALS,
    ModelResult,
    ParetoFront,
    count_selected,
    list_table_metrics,
    round_value,
)
from mogecash.utils.typing import Floats
from mogecash.workflows.calibration import measure_calibration_by_group
from mogecash.workflows.front_finalizer import FinalFront
from mogecash.workflows.importance import PermutationImportance
from mogecash.workflows.incumbent_pairing import compute_paired_statistics
from mogecash.workflows.model_threads import map_models
from mogecash.workflows.perverse_effects import find_perverse_effects

_MAX_IMPORTANT_FEATURES = 8
_IMPORTANCE_DECIMALS = 4


@dataclass(frozen=True)
class _EvaluationSet:
    """The validation rows or the test rows, with the incumbent's decisions and scores if it has them."""

    table: Table
    labels: GroupedLabels
    incumbent_decisions: Floats | None
    incumbent_scores: Floats | None


@dataclass(frozen=True)
class _Predictions:
    """A model's outputs on one evaluation set. A baseline may lack scores and probabilities."""

    decisions: Any  # Booleans; for the incumbent, the probability that each row is selected.
    scores: Floats | None = None
    probabilities: Floats | None = None


@dataclass(frozen=True)
class _FitSummary:
    """A fit, and what is measured once for all the models that use it."""

    fit: FoldEnsemble
    score_changes: Floats  # By (feature, row), when that feature is permuted.
    contains_training_data: bool
    size_metrics: dict[str, float]


def evaluate_front(search: SearchResult, final_front: FinalFront, models: ModelBundle) -> ParetoFront:
    """Return the results of `models`, which hold the `final_front` of `search`, and those of their baselines."""
    problem = search.problem
    config = problem.config
    target = problem.roles.target
    thread_count = config.jobs or cpu_count()
    evaluator = _FrontEvaluator(search, final_front, models, thread_count)
    results, perverse_effects = call_in_parallel(
        evaluator.evaluate_models,
        partial(find_perverse_effects, problem, final_front, models, max(thread_count - 1, 1)),
        config.jobs,
    )
    extra_metrics = ["cost"] if config.cost else []
    return ParetoFront(
        registry=config.metrics,
        objectives=problem.objectives.names,
        metrics=list_table_metrics(*config.objectives, *problem.objectives.names, *extra_metrics),
        evaluation_count=search.evaluation_count,
        contingency_tables={
            split_name: rows.labels.cells for split_name, rows in evaluator.evaluation_sets.items()
        },
        eligible_groups=problem.validation_labels.eligible_groups,
        models=tuple(replace(result, perverse_effects=perverse_effects[result.id]) for result in results),
        reference=evaluator.evaluate_constant_model(),
        incumbent=evaluator.evaluate_incumbent(),
        labels=target.labels,
        is_positive_label_explicit=target.is_positive_label_explicit,
        min_rows=config.min_rows,
        baseline_values=dict(problem.objectives.baseline_values),
        fit_descriptions=evaluator.describe_fits(),
        test_counts_all_groups=True,
    )


class _FrontEvaluator:
    """Measures each of `models`, and the baselines, on the validation rows and the test rows.

    It predicts in `thread_count` threads.
    """

    def __init__(
        self, search: SearchResult, final_front: FinalFront, models: ModelBundle, thread_count: int
    ) -> None:
        problem = search.problem
        self._thread_count = thread_count
        self.evaluation_sets = _build_evaluation_sets(problem)
        self._reported_split = "test" if "test" in self.evaluation_sets else "val"
        self._problem = problem
        self._trial_ids_by_configuration = search.trial_ids_by_configuration
        self._candidates = final_front.candidates
        self._models = models
        self._plugin_metrics = problem.objectives.get_metrics_by_input("decisions")
        self._test_margins: dict[str, Floats] = {}
        if "test" in self.evaluation_sets:
            # All models are scored together, since they share fits.
            margins, _ = models.decision_function(
                problem.test_table, models.model_ids, thread_count, allow_changes=True
            )
            self._test_margins = dict(zip(models.model_ids, margins, strict=True))
        self._importance = PermutationImportance(problem.cross_validator)
        self._fit_summaries: dict[Configuration, _FitSummary] = {}

    def evaluate_models(self) -> list[ModelResult]:
        """Return the results of every model, less their perverse effects."""
        for final in self._candidates.values():
            for configuration, _ in final.candidate.members:
                if configuration not in self._fit_summaries:
                    self._fit_summaries[configuration] = self._summarize_fit(configuration)
        return list(map_models(self._problem, self._evaluate_model, self._candidates).values())

    def _evaluate_model(self, model_id: str) -> ModelResult:
        final = self._candidates[model_id]
        candidate = final.candidate
        configurations = [configuration for configuration, _ in candidate.members]
        first_fit = self._fit_summaries[configurations[0]].fit
        learner = "+".join(dict.fromkeys(configuration.learner.name for configuration in configurations))
        predictions = self._collect_predictions(model_id, final)
        result = self._measure_predictions(model_id, learner, candidate.configuration, predictions)
        return replace(
            result,
            metric_values=self._complete_metric_values(result, candidate),
            incumbent_pairing=self._compute_incumbent_pairing(predictions),
            formula=first_fit.format_formula() if len(configurations) == 1 else None,
            scorecard=None
            if candidate.rule.offsets
            else first_fit.describe_scorecard(candidate.rule.threshold, self._models.schema),
            threshold=candidate.rule.threshold,
            individual_ids=sorted(
                individual_id
                for configuration in configurations
                for individual_id in self._trial_ids_by_configuration.get(configuration, ())
            ),
            members=[(str(configuration), weight) for configuration, weight in candidate.members],
            calibration=self._measure_calibration(predictions),
            deciles=self._compute_deciles(
                self._test_margins.get(model_id, final.calibration_margins) + DEFAULT_THRESHOLD, predictions
            ),
            group_threshold_offsets=_compute_group_offsets(self._problem, candidate),
            contains_training_data=any(
                self._fit_summaries[configuration].contains_training_data for configuration in configurations
            ),
            importance=self._compute_importance(candidate),
        )

    def evaluate_constant_model(self) -> ModelResult:
        """Return the results of always predicting the majority label."""
        is_majority_favorable = self._problem.validation_labels.base_rate > 0.5
        predictions = {
            split_name: _Predictions(np.full(len(rows.table), is_majority_favorable))
            for split_name, rows in self.evaluation_sets.items()
        }
        majority_label = self._problem.roles.target.labels[is_majority_favorable]
        return self._measure_predictions("reference", "constant", f"always {majority_label}", predictions)

    def evaluate_incumbent(self) -> ModelResult | None:
        """Return the results of the incumbent, or None if there is none."""
        incumbent = self._problem.incumbent
        if incumbent is None:
            return None
        predictions = {
            split_name: _Predictions(rows.incumbent_decisions, rows.incumbent_scores)
            for split_name, rows in self.evaluation_sets.items()
        }
        result = self._measure_predictions("incumbent", "incumbent", str(incumbent), predictions)
        metric_values = dict(result.metric_values)
        for split_name, rows in self.evaluation_sets.items():
            scores = rows.incumbent_scores
            # Log loss is meaningless for scores that are not probabilities of the favourable label.
            if scores is not None and (incumbent.sign < 0 or not 0 <= scores.min() <= scores.max() <= 1):
                metric_values[split_name] = metric_values[split_name] | {"log_loss": None}
        deciles = []
        if (scores := predictions[self._reported_split].scores) is not None:
            deciles = self._compute_deciles(scores, predictions, incumbent.sign)
        return replace(result, metric_values=metric_values, deciles=deciles)

    def describe_fits(self) -> dict[str, Any]:
        """Return, by name, the coefficients, effects or tree of each fit that `evaluate_models` met, if it has any."""
        descriptions = {
            str(configuration): describe_fit(summary.fit)
            for configuration, summary in self._fit_summaries.items()
        }
        return {name: description for name, description in descriptions.items() if description}

    def _summarize_fit(self, configuration: Configuration) -> _FitSummary:
        fit = self._models.get_estimator(str(configuration))
        size_metrics = self._problem.config.metrics.filter_by_input("model")
        return _FitSummary(
            fit=fit,
            score_changes=self._importance.compute_score_changes(fit, self._thread_count),
            contains_training_data=self._problem.cross_validator.contains_training_data(fit),
            size_metrics={metric.name: metric.compute(fit) for metric in size_metrics},
        )

    def _collect_predictions(self, model_id: str, final: FinalCandidate) -> dict[str, _Predictions]:
        """Return the predictions of `model_id` by split name. Those on validation rows are out of fold."""
        validation_table = self.evaluation_sets["val"].table
        probabilities = self._models.compute_probabilities(
            model_id, final.calibration_margins, validation_table
        )
        predictions = {"val": _Predictions(final.decisions, final.scores, probabilities)}
        if "test" in self.evaluation_sets:
            margins = self._test_margins[model_id]
            predictions["test"] = _Predictions(
                decisions=margins > 0,
                scores=margins + final.candidate.rule.threshold,
                probabilities=self._models.compute_probabilities(model_id, margins, self._problem.test_table),
            )
        return predictions

    def _measure_predictions(
        self, model_id: str, learner: str, configuration: str, predictions: Mapping[str, _Predictions]
    ) -> ModelResult:
        """Return a result with the metric values, standard errors and counts of `predictions`."""
        metric_values = {}
        standard_errors = {}
        selected_counts = {}
        for split_name, rows in self.evaluation_sets.items():
            split_predictions = predictions[split_name]
            values, errors = self._compute_metrics(rows.labels, split_predictions)
            metric_values[split_name] = {name: round_value(value) for name, value in values.items()}
            standard_errors[split_name] = {name: round_value(error) or 0.0 for name, error in errors.items()}
            selected_counts[split_name] = count_selected(rows.labels, split_predictions.decisions)
        return ModelResult(
            model_id, learner, configuration, metric_values, selected_counts, standard_errors=standard_errors
        )

    def _compute_metrics(
        self, labels: GroupedLabels, predictions: _Predictions
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the metric values of `predictions`, and the standard errors of those of scores and of plugins."""
        metrics = [*self._problem.config.metrics.filter_by_input("counts", "scores"), *self._plugin_metrics]
        values, errors = labels.compute_metrics_with_errors(
            predictions.decisions, predictions.scores, metrics, predictions.probabilities
        )
        plugin_errors = {
            metric.name: compute_bootstrap_error(metric, labels.count_decisions(predictions.decisions[None]))
            for metric in self._plugin_metrics
        }
        return values, errors | plugin_errors

    def _complete_metric_values(
        self, result: ModelResult, candidate: Candidate
    ) -> dict[str, dict[str, float | None]]:
        """Return the values of `result`, with the sizes of `candidate` and the objectives that it was chosen by."""
        member_sizes = [
            self._fit_summaries[configuration].size_metrics for configuration, _ in candidate.members
        ]
        total_sizes = {name: float(sum(sizes[name] for sizes in member_sizes)) for name in member_sizes[0]}
        metric_values = {
            split_name: values | total_sizes for split_name, values in result.metric_values.items()
        }
        objective_values = zip(
            self._problem.objectives.names, map(round_value, candidate.objective_values), strict=True
        )
        metric_values["val"].update(objective_values)
        return metric_values

    def _compute_incumbent_pairing(
        self, predictions: Mapping[str, _Predictions]
    ) -> dict[str, dict[str, Any]]:
        pairing = {}
        for split_name, rows in self.evaluation_sets.items():
            scores = predictions[split_name].scores
            if rows.incumbent_decisions is not None and scores is not None:
                pairing[split_name] = compute_paired_statistics(
                    rows.labels,
                    predictions[split_name].decisions,
                    scores,
                    rows.incumbent_decisions,
                    rows.incumbent_scores,
                    self._plugin_metrics,
                    split_name,
                )
        return pairing

    def _measure_calibration(self, predictions: Mapping[str, _Predictions]) -> list[list[Any]]:
        probabilities = predictions[self._reported_split].probabilities
        assert probabilities is not None
        return measure_calibration_by_group(probabilities, self.evaluation_sets[self._reported_split].labels)

    def _compute_deciles(
        self, scores: Floats, predictions: Mapping[str, _Predictions], sign: int = 1
    ) -> list[ScoreDecile]:
        """Return the rounded deciles of `scores`. Multiplying by `sign` gives the scores that the user sees."""
        deciles = compute_score_deciles(
            scores,
            predictions[self._reported_split].decisions,
            self.evaluation_sets[self._reported_split].labels,
        )
        return [
            decile._replace(
                first_score=round(sign * decile.first_score, DECIMALS),
                last_score=round(sign * decile.last_score, DECIMALS),
                selection_rate=round(decile.selection_rate, DECIMALS),
                outcome_rate=decile.outcome_rate and round(decile.outcome_rate, DECIMALS),
            )
            for decile in deciles
        ]

    def _compute_importance(self, candidate: Candidate) -> dict[str, float]:
        score_changes = average_scores(
            (self._fit_summaries[configuration].score_changes, weight)
            for configuration, weight in candidate.members
        )
        feature_names = [
            self._problem.cross_validator.schema.names[index] for index in self._importance.feature_indices
        ]
        return _select_top_fractions(feature_names, np.abs(score_changes).mean(axis=1))


def _build_evaluation_sets(problem: Problem) -> dict[str, _EvaluationSet]:
    """Return the validation rows of `problem` and, if it has any, its test rows, by split name."""
    incumbent = problem.incumbent

    def build_set(table: Table, labels: GroupedLabels) -> _EvaluationSet:
        return _EvaluationSet(
            table=table,
            labels=labels,
            incumbent_decisions=incumbent.read_decisions(table) if incumbent else None,
            incumbent_scores=incumbent.read_scores(table) if incumbent and incumbent.score_feature else None,
        )

    evaluation_sets = {
        "val": build_set(problem.table.take_rows(problem.split.validation_indices), problem.validation_labels)
    }
    if problem.test_labels is not None:
        evaluation_sets["test"] = build_set(problem.test_table, problem.test_labels)
    return evaluation_sets


def _select_top_fractions(names: Sequence[str], amounts: Floats) -> dict[str, float]:
    """Return the `names` with the largest positive `amounts`, each with its fraction of the total."""
    top_indices = np.argsort(-amounts, kind="stable")[:_MAX_IMPORTANT_FEATURES]
    return {
        names[index]: round(float(amounts[index] / amounts.sum()), _IMPORTANCE_DECIMALS)
        for index in top_indices
        if amounts[index] > 0
    }


def _compute_group_offsets(problem: Problem, candidate: Candidate) -> dict[str, float]:
    """Return what membership of each group of `problem` adds to the threshold of `candidate`."""
    offsets = {}
    for (column_index, level), shift in compute_group_shifts(problem.groups, candidate.rule.offsets).items():
        grouping = problem.groupings[column_index]
        offsets[f"{grouping.name} = {grouping.levels[level]}"] = round(-shift, DECIMALS)
    return offsets
