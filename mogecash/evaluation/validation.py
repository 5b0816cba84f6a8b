"""The validation rows, with all that is needed to compute the objectives on them."""

import math
from dataclasses import dataclass, field, replace

from mogecash.evaluation.objectives import Objectives
from mogecash.learners.multipliers import build_contrast_matrix
from mogecash.metrics.contingency import LABELED
from mogecash.metrics.counts import ConfusionCounts
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.shrinkage import apply_noise_floor, apply_smd_floor
from mogecash.models.calibration import Calibration
from mogecash.utils.typing import Bools, Floats, Ints

MAX_RATE_TOLERANCE = 0.01  # How far tied scores may move a selection from the rate that its rule states.


@dataclass(frozen=True, eq=False)
class ValidationSet:
    """The rows on which a search compares models.

    Attributes
    ----------
    labels : GroupedLabels
        The labels, weights and groups of the rows.
    membership : array of shape (row, group)
        The true or estimated membership of each group whose threshold may move.
    objectives : Objectives
        The metrics to compute.
    shrinkage : bool
        Whether gaps get a noise floor.
    allows_constant_models : bool
        Whether a rule may select all rows or none.
    rate : float or None
        The selection rate of every model, if one is fixed.
    is_rate_required : bool
        Whether a model that cannot select `rate` is discarded.
    is_aware : bool
        Whether a saved model reads each row's groups, as in aware mode.
    """

    labels: GroupedLabels
    membership: Floats
    objectives: Objectives
    shrinkage: bool
    allows_constant_models: bool
    rate: float | None = None
    is_rate_required: bool = False
    is_aware: bool = False
    _contrast_cache: dict[str, Floats] = field(default_factory=dict, init=False)

    @property
    def rate_tolerance(self) -> float:
        """How far tied scores may move a selection from a required rate: one standard error, or one row."""
        rate = self.rate or 0.5
        standard_error = math.sqrt(rate * (1 - rate) / self.labels.cells.compute_effective_sample_size())
        max_row_fraction = float(self.labels.row_weights.max() / self.labels.row_weights.sum())
        return max(min(standard_error, MAX_RATE_TOLERANCE), max_row_fraction) + 1e-9

    def estimate_primary_noise(self) -> float:
        """Return a rough standard error of the primary objective: a constant's loss over the root of the rows."""
        constant_loss = abs(self.objectives.reference_point[self.objectives.primary_index])
        return float(constant_loss / math.sqrt(self.labels.cells.compute_effective_sample_size(LABELED) or 1))

    def take_rows(self, row_indices: Ints) -> "ValidationSet":
        """Return the rows at `row_indices`."""
        return replace(
            self, labels=self.labels.take_rows(row_indices), membership=self.membership[row_indices]
        )

    def get_contrasts(self, fairness_constraint: str) -> Floats:
        """Return the (row, contrast) matrix for `fairness_constraint`, which gives group rates minus overall rates."""
        if fairness_constraint not in self._contrast_cache:
            self._contrast_cache[fairness_constraint] = build_contrast_matrix(
                self.labels, fairness_constraint
            )
        return self._contrast_cache[fairness_constraint]

    def measure_counts(self, counts: ConfusionCounts) -> dict[str, Floats]:
        """Return each objective that is computed from `counts`, for each model. Shrinkage only ever raises a gap."""
        values = {}
        for metric in self.objectives.get_metrics_by_input("counts", "decisions"):
            values[metric.name] = metric.compute_from_counts(counts)
            is_rate_difference = metric.rate_names and metric.fairness_constraint == metric.name
            if self.shrinkage and is_rate_difference:
                values[metric.name] = apply_noise_floor(values[metric.name], counts, metric.rate_names)
        return values

    def measure_decisions(self, decisions: Bools) -> dict[str, float]:
        """Return one model's value of each objective that depends on its `decisions`."""
        values = self.measure_counts(self.labels.count_decisions(decisions[None]))
        subgroup_metrics = [metric for metric in self.objectives.metrics if metric.audited_labels]
        values |= self.labels.compute_metrics(decisions[None], subgroup_metrics)
        return {name: float(value[0]) for name, value in values.items()}

    def measure_scores(self, scores: Floats) -> dict[str, float]:
        """Return one model's value of each objective that is computed from its `scores`."""
        labels = self.labels
        values = {}
        for metric in self.objectives.get_metrics_by_input("scores"):
            inputs = scores
            if metric.uses_probabilities:
                labeled = labels.labeled
                calibration = Calibration.fit(scores[labels.is_labeled], labeled.y, labeled.row_weights)
                inputs = calibration.predict_probabilities(scores)
            values[metric.name] = metric.compute(inputs, labels).value
            if self.shrinkage and metric.rate_names:
                values[metric.name] = apply_smd_floor(
                    values[metric.name], labels.cells, labels.eligible_groups
                )
        return values
