"""Reads the decisions of the incumbent, the model now in use, from a column of its decisions or of its scores."""

from dataclasses import dataclass, replace

import numpy as np

from mogecash.data.decisions import choose_decision_labels
from mogecash.data.schema import Feature
from mogecash.data.table import Table
from mogecash.data.target import Target
from mogecash.evaluation.ranking import SortedScores
from mogecash.evaluation.ties import ExactCutoff
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.scores import compute_auc
from mogecash.utils.errors import InputError
from mogecash.utils.typing import Floats

_MIN_SELECTION_AUC = 0.9  # A score that predicts who has an outcome this well is what selected them.
_MIN_DIRECTION_Z_SCORE = 2


@dataclass(frozen=True)
class Incumbent:
    """The column `name`, with decisions that `decision_labels` encodes, or scores that `score_feature` reads.

    A score has a `sign`, which is -1 if low scores are the favourable ones, and is cut at `cutoff`.
    """

    name: str
    decision_labels: Target | None = None
    score_feature: Feature | None = None
    sign: int = 1
    cutoff: ExactCutoff = ExactCutoff(0.0, 0.0)  # noqa: RUF009

    @classmethod
    def from_column(
        cls, table: Table, name: str, target: Target, positive_decision: str | None, allow_ambiguous: bool
    ) -> "Incumbent":
        """Return the incumbent in the column `name` of `table`, or raise InputError if a row cannot be read.

        `choose_decision_labels` describes the other parameters. A score still needs `fit`.
        """
        if positive_decision is not None or not target.is_score(table[name]):
            return cls(name, choose_decision_labels(table, name, target, positive_decision, allow_ambiguous))
        return cls(name, score_feature=Feature(name, table[name].value_format))

    def fit(
        self, table: Table, labels: GroupedLabels, rate: float | None, allow_ambiguous: bool
    ) -> "Incumbent":
        """Return the incumbent with a direction and a cutoff from the validation rows, `table` and `labels`.

        A score selects `rate` of them, by splitting a tie if need be. If `rate` is None, it selects whole ties, as
        near as they come to `_estimate_past_rate`. An unclear direction raises InputError unless `allow_ambiguous`.
        """
        if not self.score_feature:
            return self
        scores = self.read_scores(table)
        sign = self._choose_sign(scores, labels, allow_ambiguous)
        if rate is None:
            threshold = SortedScores(sign * scores, labels.weights).find_threshold(
                _estimate_past_rate(sign * scores, labels)
            )
            cutoff = ExactCutoff(threshold, threshold)
        else:
            cutoff = ExactCutoff.fit(sign * scores, labels.weights, rate)
        return replace(self, sign=sign, cutoff=cutoff)

    def read_scores(self, table: Table) -> Floats:
        """Return the score of each row of `table`, signed so that higher is more favourable."""
        assert self.score_feature
        scores = self.score_feature.encode_column(table[self.name]).values
        if np.isnan(scores).any():
            raise InputError(
                f"The incumbent {self.name!r} has no score in some rows. Fill in or remove those rows."
            )
        return self.sign * scores

    def read_decisions(self, table: Table) -> Floats:
        """Return each row's expected decision in `table`: 1 if favourable, 0 if not, or a fraction in a split tie."""
        if self.decision_labels:
            return self.decision_labels.encode_labels(table).astype(float)
        return self.cutoff.compute_decisions(self.read_scores(table))

    def _choose_sign(self, scores: Floats, labels: GroupedLabels, allow_ambiguous: bool) -> int:
        """Return 1 if high `scores` are the favourable ones for the rows of `labels`, and -1 if low ones are."""
        # Among the rows that a score selected, its range is too narrow to show its direction reliably.
        for sign in 1, -1:
            if _has_selected_labeled_rows(sign * scores, labels):
                return sign
        auc = compute_auc(scores, labels)
        standard_error = labels.compute_standard_error(auc.compute_influence())
        if abs(auc.value - 0.5) <= _MIN_DIRECTION_Z_SCORE * standard_error and not allow_ambiguous:
            raise InputError(
                f"The scores in the incumbent {self.name!r} predict the outcome no better than chance (AUC "
                f"{auc.value:.2f}), so it is unclear whether high or low ones are favourable. Check that it is the "
                "right column, or give --incumbent a column of its decisions."
            )
        return 1 if auc.value >= 0.5 else -1

    def __str__(self) -> str:
        if not self.score_feature:
            return f"column {self.name}"
        relation = "above" if self.sign > 0 else "below"
        text = f"column {self.name} {relation} {self.sign * self.cutoff.threshold:.6g}"
        if self.cutoff.tie_fraction:
            text += f", and {self.cutoff.tie_fraction:.0%} of the rows tied at the next score"
        return text


def _estimate_past_rate(scores: Floats, labels: GroupedLabels) -> float:
    """Return the fraction of `labels` with an outcome if `scores` selected those rows, and otherwise the base rate."""
    if _has_selected_labeled_rows(scores, labels):
        return float(np.average(labels.is_labeled, weights=labels.weights))
    return labels.base_rate


def _has_selected_labeled_rows(scores: Floats, labels: GroupedLabels) -> bool:
    """Return whether high `scores` are what gave some rows of `labels` an outcome, and not the others."""
    if not labels.cells.has_unlabeled_rows:
        return False
    selections = GroupedLabels(labels.is_labeled, labels.sensitive_features, weights=labels.weights)
    return compute_auc(scores, selections).value >= _MIN_SELECTION_AUC
