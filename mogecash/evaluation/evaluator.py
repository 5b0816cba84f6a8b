"""Runs a worker's tasks: fits a configuration, predicts out of fold, and searches for thresholds."""

import io
import pickle
import re
import time
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from mogecash.evaluation.column_steps import split_column_steps
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.final_fit import FinalFit, build_final_fit, can_select_required_rate, merge_folds
from mogecash.evaluation.lexicase_errors import compute_case_errors
from mogecash.evaluation.records import Candidate, EnsembleMembers, Evaluation, Stage, Status, format_members
from mogecash.evaluation.thresholds import search_thresholds
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import Configuration
from mogecash.learners.specs import get_spec
from mogecash.models.fit import FoldEnsemble
from mogecash.models.rules import DecisionRule, ThresholdGrid
from mogecash.storage.fit_files import check_storable
from mogecash.utils.errors import InputError, format_exception
from mogecash.utils.typing import Floats

CONSTANT_MODEL_MESSAGE = "It gives every row the same answer."
_MAX_RULES_BY_STAGE = {"screen": 13, "fit": 41, "sweep": 41}
# A larger model is not sent back, and is fitted again if it reaches the front.
_MAX_PICKLE_BYTES = 20_000_000
_SECONDS_DECIMALS = 4


@dataclass(frozen=True, eq=False)
class EvaluationTask:
    """One unit of a worker's work.

    Attributes
    ----------
    members : tuple
        The configurations and their weights. Every stage but "sweep" has exactly one.
    predict_time_values : tuple
        The values of the learner's predict-time parameter. Each gives one variant of the fit.
    cost : float
        The estimated seconds.
    scores : array or None
        For "sweep", the scores of `members`. For "final", a row of out-of-fold scores for each variant, if cached.
    pickled_folds : bytes or None
        For "final", the fold models, if cached.
    fold_index : int or None
        If set, only this fold is fitted, and the result holds it in `folds`.
    fold_results : tuple of TaskResult
        The results of one task for each fold, if the fit was split. This task then completes it.
    """

    stage: Stage
    members: EnsembleMembers
    threshold_grid: ThresholdGrid = field(default_factory=ThresholdGrid)
    predict_time_values: tuple[Any, ...] = ()
    cost: float = 0.0
    scores: Floats | None = None
    pickled_folds: bytes | None = None
    fold_index: int | None = None
    fold_results: tuple["TaskResult", ...] = ()

    @property
    def base_configuration(self) -> Configuration:
        """The configuration of the first of `members`."""
        configuration, _ = self.members[0]
        return configuration

    @property
    def key(self) -> tuple[Stage, str, str]:
        """The stage, name and rules that identify this task's evaluation in the journal."""
        variant_suffix = "".join(f" {value}" for value in self.predict_time_values)
        return self.stage, format_members(self.members), self.threshold_grid.journal_key + variant_suffix

    def make_failed_result(self, status: Status, message: str, seconds: float) -> "TaskResult":
        """Return the result of this task if it ends with `status` and `message` after `seconds`."""
        return TaskResult(Evaluation(*self.key, status, message, round(seconds, _SECONDS_DECIMALS)), {})


class FitArtifact(NamedTuple):
    """A full fit's out-of-fold scores and its fold models, whose pickles pass only between this run's processes."""

    scores: Floats
    pickled_folds: bytes | None
    byte_count: int
    fit_seconds: float
    predict_seconds: float


class FoldFit(NamedTuple):
    """A fit on one fold, which took `seconds` in all.

    `scores` and `model_metrics` have an item for each variant. Only the first fold has the metrics.
    """

    scores: list[Floats]
    model_metrics: list[dict[str, float]]
    pickled_model: bytes | None
    byte_count: int
    fit_seconds: float
    predict_seconds: float
    seconds: float


class TaskResult(NamedTuple):
    """What a task returns: its record for the journal, and the models that it fitted, by configuration.

    `fold_seconds` is the part of the evaluation's time that each fold took. `fold_fit` answers a task for one fold.
    """

    evaluation: Evaluation
    artifacts: dict[Configuration, FitArtifact]
    final_fits: Mapping[Configuration, FinalFit] = {}
    fold_seconds: tuple[float, ...] = ()
    fold_fit: FoldFit | None = None


class _ScoredModel(NamedTuple):
    """One vector of validation scores. `model_metrics` are the objectives that measure the model itself."""

    members: EnsembleMembers
    scores: Floats
    model_metrics: dict[str, float]
    artifact: FitArtifact | None


@dataclass(frozen=True)
class Evaluator:
    """The task handler of a worker.

    Attributes
    ----------
    full, sample, in_sample : tuple of CrossValidator and ValidationSet
        All folds; a sample of rows for screening; and the training rows, for learners that are screened on those.
    step_names : collection of str
        The steps that the grammar names.
    selection : str
        The method of parent selection. All but "nsga2" need each candidate's errors on cases.
    """

    full: tuple[CrossValidator, ValidationSet]
    sample: tuple[CrossValidator, ValidationSet] | None
    step_names: Collection[str]
    in_sample: tuple[CrossValidator, ValidationSet] | None = None
    selection: str = "nsga2"
    _storable_signatures: set[str] = field(default_factory=set, init=False)

    def load_dependencies(self) -> None:
        """Import the classes of `step_names`, so that no task's time includes that."""
        cross_validator, _ = self.full
        for name in self.step_names:
            with suppress(InputError):  # An invalid name is reported by its own fit.
                cross_validator.registry.find_class(name)

    def __call__(self, task: EvaluationTask) -> TaskResult:
        """Run `task`. An exception gives a result with the status "failed"."""
        # The time of a split fit includes that of its folds.
        start_time = time.perf_counter() - sum(result.evaluation.seconds for result in task.fold_results)
        try:
            with warnings.catch_warnings(action="ignore"):
                result = self._run_task(task)
        except Exception as error:  # Whatever a learner raises costs one candidate, not the run.
            result = task.make_failed_result("failed", format_exception(error), 0)
        seconds = round(time.perf_counter() - start_time, _SECONDS_DECIMALS)
        return result._replace(evaluation=replace(result.evaluation, seconds=seconds))

    def _run_task(self, task: EvaluationTask) -> TaskResult:
        if task.stage == "final":
            return TaskResult(Evaluation(*task.key), {}, self._fit_final_models(task))
        if task.fold_index is not None:
            return TaskResult(Evaluation(*task.key), {}, fold_fit=self._fit_fold(task, task.fold_index))
        if task.scores is not None:
            return self._evaluate_models(task, [_ScoredModel(task.members, task.scores, {}, None)])
        fold_fits = []
        for fold_result in task.fold_results:
            if fold_result.fold_fit is None:  # The first fold that fails also ends an unsplit fit.
                return fold_result
            fold_fits.append(fold_result.fold_fit)
        if not fold_fits:
            cross_validator, _ = self._select_rows(task)
            fold_fits = [self._fit_fold(task, index) for index in range(len(cross_validator.folds))]
        result = self._evaluate_models(task, list(_merge_fold_fits(task, fold_fits)))
        return result._replace(fold_seconds=tuple(round(fit.seconds, _SECONDS_DECIMALS) for fit in fold_fits))

    def _evaluate_models(self, task: EvaluationTask, models: Sequence[_ScoredModel]) -> TaskResult:
        """Return the result of `task`: the candidates and the artifacts of its `models`."""
        _, validation = self._select_rows(task)
        candidates: list[Candidate] = []
        constant_candidates: list[Candidate] = []
        artifacts = {}
        for model in models:
            if model.artifact:
                [(configuration, _)] = model.members
                artifacts[configuration] = model.artifact
            if task.stage == "refit":
                continue
            model_candidates = self._build_candidates(task, model, validation)
            candidates += model_candidates
            if (
                task.stage == "fit"
                and task.threshold_grid.includes_default_threshold
                and not model_candidates
            ):
                constant_candidates += _build_constant_candidates(model, validation)
        message = CONSTANT_MODEL_MESSAGE if constant_candidates and not candidates else ""
        evaluation = Evaluation(
            *task.key, message=message, candidates=tuple(candidates or constant_candidates)
        )
        return TaskResult(evaluation, artifacts)

    def _select_rows(self, task: EvaluationTask) -> tuple[CrossValidator, ValidationSet]:
        if task.stage != "screen":
            return self.full
        if get_spec(task.base_configuration.learner.name).is_screened_in_sample:
            return self.in_sample or self.full
        return self.sample or self.full

    def _build_candidates(
        self, task: EvaluationTask, model: _ScoredModel, validation: ValidationSet
    ) -> list[Candidate]:
        max_count = _MAX_RULES_BY_STAGE[task.stage]
        return [
            Candidate(model.members, rule, values, self._compute_case_errors(rule, model.scores, validation))
            for rule, values in search_thresholds(
                model.scores, validation, task.threshold_grid, max_count, model.model_metrics
            )
        ]

    def _compute_case_errors(
        self, rule: DecisionRule, scores: Floats, validation: ValidationSet
    ) -> tuple[float, ...]:
        if self.selection == "nsga2":
            return ()
        decisions = rule.compute_margins(scores, validation.membership) > 0
        return compute_case_errors(self.selection, decisions, validation.labels)

    def _fit_fold(self, task: EvaluationTask, fold_index: int) -> FoldFit:
        """Fit `task` on `fold_index`, and score that fold's validation rows with each variant."""
        cross_validator, _ = self._select_rows(task)
        start_time = time.perf_counter()
        model = cross_validator.fit_fold(task.base_configuration, fold_index)
        fit_end_time = time.perf_counter()
        variant_fits = [fit for _, fit in _iter_variants(task, FoldEnsemble([model]))]
        scores = [cross_validator.predict_fold(fit.folds[0], fold_index) for fit in variant_fits]
        predict_seconds = (time.perf_counter() - fit_end_time) / len(variant_fits)
        model_metrics = []
        if fold_index == 0:  # What is saved is one model, not one for each fold.
            self._check_storable(task.base_configuration, FoldEnsemble([model]), cross_validator)
            model_metrics = [self._compute_model_metrics(fit) for fit in variant_fits]
        content = b"" if task.stage == "screen" else pickle.dumps(model, pickle.HIGHEST_PROTOCOL)
        is_sent = task.stage == "refit" or len(content) * len(cross_validator.folds) <= _MAX_PICKLE_BYTES
        return FoldFit(
            scores,
            model_metrics,
            content if is_sent else None,
            len(content),
            fit_seconds=fit_end_time - start_time,
            predict_seconds=predict_seconds,
            seconds=time.perf_counter() - start_time,
        )

    def _check_storable(
        self, configuration: Configuration, fit: FoldEnsemble, cross_validator: CrossValidator
    ) -> None:
        """Raise an InputError if `fit` cannot be saved, unless a similar `configuration` has passed already."""
        # The types in a fit seldom depend on its numbers or its columns, so the signature omits those.
        inputs, steps = split_column_steps(configuration, cross_validator.schema)
        column_steps = [pipeline.steps for pipeline in inputs.column_pipelines]
        stored_steps = [str(step) for step in steps if not get_spec(step.name).is_training_only]
        signature = re.sub(r"[\d.]+", "", f"{stored_steps} {column_steps}")
        if signature not in self._storable_signatures:
            check_storable(fit, cross_validator.registry.plugin_references)
            self._storable_signatures.add(signature)

    def _compute_model_metrics(self, fit: FoldEnsemble) -> dict[str, float]:
        _, validation = self.full
        return {
            metric.name: metric.compute(fit) for metric in validation.objectives.get_metrics_by_input("model")
        }

    def _fit_final_models(self, task: EvaluationTask) -> dict[Configuration, FinalFit]:
        """Return the model to save for each variant of `task`. A holdout's model is saved as it was measured."""
        cross_validator, validation = self.full
        configuration = task.base_configuration
        if task.pickled_folds:
            stream = io.BytesIO(task.pickled_folds)
            fold_fit = FoldEnsemble([pickle.load(stream) for _ in cross_validator.folds])
        else:
            fold_fit = cross_validator.fit(configuration)
        refits = {}
        if len(cross_validator.folds) > 1:
            refits = dict(_iter_variants(task, self._refit_validator.fit(configuration)))
        final_fits = {}
        for index, (variant, variant_fit) in enumerate(_iter_variants(task, fold_fit)):
            scores = (
                cross_validator.predict_out_of_fold(variant_fit)
                if task.scores is None
                else task.scores[index]
            )
            if refits:
                final_fits[variant] = build_final_fit(
                    cross_validator,
                    variant_fit,
                    refits[variant],
                    scores,
                    validation.labels,
                    partial(can_select_required_rate, validation),
                )
            else:
                final_fits[variant] = FinalFit.from_out_of_fold_scores(variant_fit, scores)
        return final_fits

    @cached_property
    def _refit_validator(self) -> CrossValidator:
        cross_validator, _ = self.full
        return merge_folds(cross_validator)


def _list_variants(task: EvaluationTask) -> list[tuple[Configuration, dict[str, Any]]]:
    """Return the configuration and the parameter for each predict-time value of `task`, or once if it has none."""
    configuration = task.base_configuration
    param_name = get_spec(configuration.learner.name).predict_time_param
    if param_name is None or not task.predict_time_values:
        return [(configuration, {})]
    all_params = [{param_name: value} for value in task.predict_time_values]
    return [
        (configuration.with_learner(configuration.learner.with_params(**params)), params)
        for params in all_params
    ]


def _iter_variants(task: EvaluationTask, fit: FoldEnsemble) -> Iterator[tuple[Configuration, FoldEnsemble]]:
    """Yield the configuration and `fit` for each variant of `task`."""
    for configuration, params in _list_variants(task):
        yield configuration, fit.with_params(**params) if params else fit


def _merge_fold_fits(task: EvaluationTask, fold_fits: Sequence[FoldFit]) -> Iterator[_ScoredModel]:
    """Yield each variant of `task` that has distinct out-of-fold scores in `fold_fits`."""
    pickles = [fit.pickled_model for fit in fold_fits if fit.pickled_model is not None]
    pickled_folds = b"".join(pickles) if len(pickles) == len(fold_fits) else None
    byte_count = sum(fit.byte_count for fit in fold_fits)
    fit_seconds = sum(fit.fit_seconds for fit in fold_fits)
    predict_seconds = sum(fit.predict_seconds for fit in fold_fits)
    seen_scores = set()
    for index, (configuration, _) in enumerate(_list_variants(task)):
        scores = np.concatenate([fit.scores[index] for fit in fold_fits])
        if task.stage != "refit" and scores.tobytes() in seen_scores:
            continue
        seen_scores.add(scores.tobytes())
        artifact = None
        if task.stage != "screen":
            artifact = FitArtifact(scores, pickled_folds, byte_count, fit_seconds, predict_seconds)
        yield _ScoredModel(((configuration, 1.0),), scores, fold_fits[0].model_metrics[index], artifact)


def _build_constant_candidates(model: _ScoredModel, validation: ValidationSet) -> list[Candidate]:
    """Return the candidate for the default threshold of `model`, even though it decides every row alike."""
    lenient_validation = replace(validation, allows_constant_models=True)
    rules = search_thresholds(model.scores, lenient_validation, ThresholdGrid(), 1, model.model_metrics)
    return [Candidate(model.members, rule, values) for rule, values in rules]
