"""Draws many subsets of columns, and proposes those that do best with an additive model, which is one small solve."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mogecash.evaluation.column_steps import ADDITIVE_STEP, KEEP_COLUMNS_STEP
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evaluation.ranking import SortedScores
from mogecash.evaluation.validation import ValidationSet
from mogecash.evolution.nsga2 import select_survivors
from mogecash.grammar import Genome
from mogecash.grammar.inverse import encode_with_list_param
from mogecash.learners.additive import AdditiveRegressor
from mogecash.search.archive import compute_losses
from mogecash.search.decoder import DecodedGenome
from mogecash.search.samplers.base import Sampler
from mogecash.search.trial import Trial, TrialFactory, filter_fitted
from mogecash.utils.expressions import quote_name
from mogecash.utils.typing import Bools, Floats

SECONDS_PER_ASK = 1.5  # Estimated.
_RETAINED_COUNT = 40
_ADDITIVE_PROPOSAL_COUNT = 10
_OTHER_PROPOSAL_COUNT = 4  # Of those subsets, how many the best other learner gets too.
_MAX_GENERATION_FRACTION = 0.9
_MIN_GAIN_FRACTION = 0.8  # Of the best subset's gain over a constant prediction, which a subset must have.


class SubsetSampler(Sampler):
    """Proposes, as trials of `factory`, the best learners so far on the best of many random subsets of columns.

    Subsets are measured on the folds of `cross_validator`, whose rows are `validation`, until `should_stop`.
    Before any result, the first of `initial_genomes` stand for the best learners.
    """

    def __init__(
        self,
        factory: TrialFactory,
        cross_validator: CrossValidator,
        validation: ValidationSet,
        rng: np.random.Generator,
        should_stop: Callable[[], bool],
        initial_genomes: Sequence[DecodedGenome] = (),
    ) -> None:
        self._factory = factory
        self._cross_validator = cross_validator
        self._validation = validation
        self._objectives = validation.objectives
        self._rng = rng
        self._should_stop = should_stop
        self._column_count = len(cross_validator.schema.names)
        self._targets = [cross_validator.build_targets(index) for index in range(len(cross_validator.folds))]
        self._measured_keys: set[bytes] = set()
        # All the columns are measured, as the standard for the others, but that is no subset to propose.
        self._proposed_keys = {np.ones(self._column_count, bool).tobytes()}
        # The least primary loss with its genome, by whether the learner is the additive one.
        self._best_by_is_additive: dict[bool, tuple[float, Genome]] = {}
        for decoded in initial_genomes:
            self._best_by_is_additive.setdefault(_is_additive(decoded), (math.inf, decoded.genome))
        self._subsets: Bools = np.empty((0, self._column_count), bool)
        self._losses: Floats = np.empty((0, len(self._objectives.names)))

    @property
    def evaluation_count(self) -> int:
        """How many subsets have been measured on the validation rows."""
        return len(self._measured_keys)

    def ask(self, count: int) -> list[Trial]:
        """Measure more subsets, and return trials for the best new ones. Some of `count` is left to other samplers."""
        if not self._best_by_is_additive:
            return []
        self._measure_random_subsets()
        max_count = max(int(_MAX_GENERATION_FRACTION * count), 1)
        subsets = self._select_new_subsets(min(max_count, _ADDITIVE_PROPOSAL_COUNT))
        genomes = []
        for is_additive, (_, genome) in sorted(self._best_by_is_additive.items(), reverse=True):
            for subset in subsets if is_additive else subsets[:_OTHER_PROPOSAL_COUNT]:
                if subset_genome := self._encode_subset(genome, subset):
                    genomes.append(subset_genome)
        return self._factory.create_required_trials(genomes, "subset search", max_count)

    def tell(self, trials: Sequence[Trial]) -> None:
        """Record the best additive model and the best other one among `trials` and the earlier ones."""
        for trial in filter_fitted(trials):
            decoded = trial.get_decoded()
            is_additive = _is_additive(decoded)
            loss = compute_losses(self._objectives, trial.candidates)[:, self._objectives.primary_index].min()
            best_loss, _ = self._best_by_is_additive.get(is_additive, (math.inf, ()))
            if loss < best_loss:
                self._best_by_is_additive[is_additive] = loss, decoded.genome

    def _measure_random_subsets(self) -> None:
        """Measure new subsets of all sizes, and retain the best of those and of the earlier ones."""
        shape = (
            max(math.ceil(SECONDS_PER_ASK / self._estimate_subset_cost()), _RETAINED_COUNT),
            self._column_count,
        )
        draws = self._rng.random(shape) < self._rng.random((shape[0], 1))
        draws[0] = True
        subsets = list(self._subsets)
        loss_rows = list(self._losses)
        for subset in draws:
            if not subset.any() or subset.tobytes() in self._measured_keys or self._should_stop():
                continue
            self._measured_keys.add(subset.tobytes())
            subset_losses = self._compute_losses(subset)
            if np.isfinite(subset_losses).all():
                subsets.append(subset)
                loss_rows.append(subset_losses)
        if not subsets:
            return
        objectives = self._objectives
        losses = np.array(loss_rows)
        indices = objectives.select_nontrivial(losses, 0 if objectives.constraints else _MIN_GAIN_FRACTION)
        indices = indices[select_survivors(objectives.penalize_infeasible(losses[indices]), _RETAINED_COUNT)]
        self._subsets = np.array(subsets)[indices]
        self._losses = losses[indices]

    def _select_new_subsets(self, count: int) -> list[Bools]:
        diverse_indices = self._objectives.select_diverse(self._losses, _RETAINED_COUNT)
        new_indices = [
            index for index in diverse_indices if self._subsets[index].tobytes() not in self._proposed_keys
        ]
        if not new_indices:
            return []
        ranks = select_survivors(self._losses[new_indices], count)
        subsets = [self._subsets[new_indices[rank]] for rank in ranks]
        self._proposed_keys.update(subset.tobytes() for subset in subsets)
        return subsets

    def _estimate_subset_cost(self) -> float:
        train_bins, _ = self._cross_validator.get_binned_fold(0)
        design_width = len(train_bins.get_design(self._targets[0].weights).column_indices)
        solve_seconds = len(self._targets) * design_width**2 * 3e-9
        return 1e-3 + solve_seconds + len(self._validation.labels) * (self._column_count + 50) * 1e-9

    def _compute_losses(self, subset: Bools) -> Floats:
        """Return the losses of an additive model on the columns in `subset`, at one selection rate."""
        column_indices = np.flatnonzero(subset)
        fold_scores = []
        for fold_index, targets in enumerate(self._targets):
            train_bins, validation_bins = self._cross_validator.get_binned_fold(fold_index)
            model = AdditiveRegressor().fit(
                train_bins.select_columns(column_indices), targets.values, targets.weights
            )
            fold_scores.append(model.predict(validation_bins.select_columns(column_indices)))
        scores = np.concatenate(fold_scores)
        labels = self._validation.labels
        rate = self._cross_validator.rate or labels.base_rate
        decisions = scores > SortedScores(scores, labels.weights).find_threshold(rate)
        values: dict[str, Any] = self._validation.measure_counts(labels.count_decisions(decisions[None]))
        values |= self._validation.measure_scores(scores)
        values |= {
            metric.name: len(column_indices) for metric in self._objectives.get_metrics_by_input("model")
        }
        return self._objectives.to_losses(np.hstack([values[name] for name in self._objectives.names]))[0]

    def _encode_subset(self, genome: Genome, subset: Bools) -> Genome | None:
        """Return a genome for the model of `genome` on the columns in `subset`, if the grammar has one."""
        decoder = self._factory.decoder
        phenotype = decoder.get_phenotype(genome)
        if KEEP_COLUMNS_STEP not in phenotype:
            phenotype = f"{KEEP_COLUMNS_STEP}(columns=()) >> {phenotype}"
        names = [quote_name(self._cross_validator.schema.names[index]) for index in np.flatnonzero(subset)]
        return encode_with_list_param(decoder.grammar, phenotype, KEEP_COLUMNS_STEP, "columns", names)


def _is_additive(decoded: DecodedGenome) -> bool:
    return decoded.configuration.learner.name == ADDITIVE_STEP
