"""Decides, for a table and a grammar, how trials are screened and what a generation may cost."""

from collections.abc import Sequence

from mogecash.evaluation.cost import is_slow_to_predict
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.problem import Problem, subsample_first_fold
from mogecash.evaluation.records import Stage
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import Configuration, Genome
from mogecash.learners.specs import get_spec
from mogecash.search.budget import CostBudget, build_cost_model, compute_allowance
from mogecash.search.decoder import DecodedGenome, Decoder
from mogecash.search.pruners import PROMOTED_FRACTION, Pruner, SuccessiveHalvingPruner, TrainingFrontPruner

MIN_SUBSAMPLED_ROW_COUNT = 7_000  # In one fold's training set. Below this, a sample of it saves too little.
_PROMOTION_ALLOWANCE_FRACTION = 0.6
# Trials share the sample's rows, so their differences are far less noisy than their values.
_TOLERATED_NOISE_FRACTION = 0.25
_TRIAL_OVERHEAD_SECONDS = 0.02  # For the threshold search, and for sending the results.

Sample = tuple[CrossValidator, ValidationSet]


def select_sample(problem: Problem, validation: ValidationSet) -> Sample | None:
    """Return the part of its first fold on which `problem` screens trials, or None if it screens none."""
    train_indices, _ = problem.cross_validator.folds[0]
    if not problem.config.screening or len(train_indices) < MIN_SUBSAMPLED_ROW_COUNT:
        return None
    return subsample_first_fold(problem.cross_validator, validation, *choose_sample_sizes(len(train_indices)))


def choose_sample_sizes(train_row_count: int) -> tuple[int, int]:
    """Return how many rows to train on and to score, for a fold that trains on `train_row_count`."""
    sample_size = min(max(train_row_count // 12, 2_500), 10_000)
    return sample_size, 2 * sample_size


def is_screened_in_sample(configuration: Configuration) -> bool:
    """Return whether the learner of `configuration` evolves on the training rows."""
    return get_spec(configuration.learner.name).is_screened_in_sample


class ScreeningPolicy:
    """The costs, the budget and the pruners for `problem`, which screens on `sample`.

    `survey` holds typical genomes of the grammar, which `decoder` decodes.
    """

    def __init__(
        self, problem: Problem, sample: Sample | None, decoder: Decoder, survey: Sequence[DecodedGenome]
    ) -> None:
        self._problem = problem
        self._sample = sample
        self._decoder = decoder
        self._estimate_fit_cost = build_cost_model(problem.cross_validator)
        self._estimate_sample_cost = build_cost_model(sample[0]) if sample else self._estimate_fit_cost
        configurations = [decoded.configuration for decoded in survey]
        self._allowance = compute_allowance(
            self._estimate_fit_cost, configurations, problem.config.population
        )
        self._has_quick_predictor = any(
            not is_slow_to_predict(configuration, problem.cross_validator) for configuration in configurations
        )

    def estimate_cost(self, configuration: Configuration, stage: Stage = "fit") -> float:
        """Return the estimated seconds of `configuration` at `stage`."""
        if stage == "screen" and not is_screened_in_sample(configuration):
            return self._estimate_sample_cost(configuration)
        return self._estimate_fit_cost(configuration)

    def is_slow(self, configuration: Configuration) -> bool:
        """Return whether `configuration` is avoided, since it predicts slowly and the grammar has others."""
        if not (self._problem.config.screening and self._has_quick_predictor):
            return False
        return is_slow_to_predict(configuration, self._problem.cross_validator)

    def build_budget(self, has_probe: bool = False) -> CostBudget | None:
        """Return the samplers' budget, or None without screening. `CostBudget` describes `has_probe`."""
        if not self._problem.config.screening:
            return None
        return CostBudget(self._allowance, self._estimate_trial_cost, has_probe)

    def build_pruners(self, has_probe: bool = False) -> list[Pruner]:
        """Return the pruners, in order of precedence. `has_probe` is for their `CostBudget`."""
        objectives = self._problem.objectives
        pruners: list[Pruner] = [
            TrainingFrontPruner(objectives, is_screened_in_sample, prunes=self._problem.config.screening)
        ]
        if self._sample:
            _, validation = self._sample
            budget = CostBudget(
                _PROMOTION_ALLOWANCE_FRACTION * self._allowance, self._estimate_promotion_cost, has_probe
            )
            pruners.append(
                SuccessiveHalvingPruner(
                    objectives,
                    budget,
                    _TOLERATED_NOISE_FRACTION * validation.estimate_primary_noise(),
                    self.is_slow,
                )
            )
        return pruners

    def _estimate_promotion_cost(self, genome: Genome) -> float:
        return self._estimate_fit_cost(self._decoder.decode_genome(genome).configuration)

    def _estimate_trial_cost(self, genome: Genome) -> float:
        """Return the expected seconds of `genome`, which may be pruned before its full fit."""
        configuration = self._decoder.decode_genome(genome).configuration
        cost = self._estimate_fit_cost(configuration)
        if self._sample:
            cost = self.estimate_cost(configuration, "screen") + PROMOTED_FRACTION * cost
        return cost + _TRIAL_OVERHEAD_SECONDS
