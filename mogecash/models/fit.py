"""A configuration's fitted models: one for each fold during a search, and one on all rows when it is saved.

Formats 1 to 3 saved the fold models, whose scores are averaged.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from mogecash.data.schema import Feature, Schema
from mogecash.learners import DEFAULT_THRESHOLD
from mogecash.learners.binned_scorecard import LOG_ODDS_PER_SCORE, BinnedScorecard
from mogecash.learners.complexity import compute_complexity
from mogecash.learners.scorecard import Scorecard
from mogecash.learners.specs import get_class_spec
from mogecash.learners.training import predict_scores
from mogecash.models.calibration import Calibration
from mogecash.models.chunks import map_chunks
from mogecash.models.encoding import Encoder
from mogecash.models.scorecards import describe_binned_scorecard
from mogecash.utils.expressions import get_column_indices
from mogecash.utils.typing import Floats


@dataclass(eq=False)
class FoldModel:
    """A fitted `encoder` and the fitted `steps` that follow it: transformers, then the learner."""

    encoder: Encoder
    steps: list[Any]

    @property
    def learner(self) -> Any:
        """The last step."""
        return self.steps[-1]

    def list_input_features(self, schema: Schema) -> list[Feature]:
        """Return the feature of `schema` behind each input. That of a formula has only a name."""
        sources = self.encoder.sources or range(len(schema.features))
        return [
            schema.features[source] if isinstance(source, int) else Feature(name)
            for source, name in zip(sources, self.encoder.names, strict=True)
        ]

    def get_feature_names(self) -> list[str]:
        """Return the names of the features that reach the learner."""
        names = self.encoder.get_feature_names()
        for step in self.steps[:-1]:
            names = list(step.get_feature_names_out(names))
        return names


@dataclass(eq=False)
class FoldEnsemble:
    """The models in `folds`, which share a configuration, and predict their mean score."""

    folds: list[FoldModel]

    @property
    def is_symbolic(self) -> bool:
        """Whether the learner is a formula. Folds are then averaged as logits, so that the mean is a formula too."""
        return get_class_spec(self.folds[0].learner).is_symbolic

    @property
    def complexity(self) -> int:
        """The total size of the fold models."""
        return sum(compute_complexity(fold.steps) for fold in self.folds)

    def get_column_indices(self, column_count: int) -> set[int]:
        """Return the indices of the columns that the models read, in a schema of `column_count` columns."""
        indices: set[int] = set()
        for fold in self.folds:
            sources = fold.encoder.sources or range(column_count)
            if isinstance(fold.learner, BinnedScorecard):
                sources = [sources[table.column_index] for table in fold.learner.tables_]
            for source in sources:
                indices.update(get_column_indices(source))
        return indices

    def predict_scores(self, matrix: Floats, threads: int = 1) -> Floats:
        """Return the score of each row of `matrix`, which is a schema's, using up to `threads` threads."""
        return np.concatenate(map_chunks(self._predict_chunk, matrix, threads))

    def format_formula(self) -> str | None:
        """Return the expression whose logistic function is the score, or None unless `is_symbolic`."""
        if not self.is_symbolic:
            return None
        from mogecash.learners.symbolic import format_mean_formula

        learners = [fold.learner for fold in self.folds]
        return format_mean_formula(learners, [fold.get_feature_names() for fold in self.folds])

    def describe_scorecard(self, threshold: float, schema: Schema) -> dict[str, Any] | None:
        """Return a scorecard's "tables" or "lines" with their points, and the "least" total that passes `threshold`.

        `schema` tells a binned card its dates and special codes. Return None for any other learner.
        """
        model = self.folds[0]
        scorecard = model.learner
        if isinstance(scorecard, BinnedScorecard):
            return describe_binned_scorecard(scorecard, model.list_input_features(schema), threshold)
        if not isinstance(scorecard, Scorecard):
            return None
        line_points = zip(model.encoder.names, scorecard.points_.tolist(), strict=True)
        by_points = sorted(line_points, key=lambda line: -line[1])
        lines = [[text, points] for text, points in by_points if points]
        return {"lines": lines, "least": scorecard.find_min_points(threshold)}

    def build_scorecard_calibration(self, threshold: float) -> Calibration | None:
        """Return the probabilities that a binned card's scale gives its margins over `threshold`; else None."""
        if not isinstance(self.folds[0].learner, BinnedScorecard):
            return None
        intercept = LOG_ODDS_PER_SCORE * (threshold - DEFAULT_THRESHOLD)
        return Calibration(LOG_ODDS_PER_SCORE, intercept, isotonic_share=0.0, scores=(0.0,), levels=(0.5,))

    def with_params(self, **params: Any) -> "FoldEnsemble":
        """Return a copy whose learners have other values for `params`, which they read only at prediction."""
        folds = []
        for fold in self.folds:
            learner = copy(fold.learner).set_params(**params)
            folds.append(FoldModel(fold.encoder, [*fold.steps[:-1], learner]))
        return FoldEnsemble(folds)

    def _predict_chunk(self, matrix: Floats) -> Floats:
        is_symbolic = self.is_symbolic
        total = np.zeros(len(matrix))
        for fold in self.folds:
            features = fold.encoder.transform(fold.encoder.gather_columns(matrix))
            # In single precision a matrix product depends on the batch enough to flip a rare decision.
            if fold.encoder.style == "scaled" and not hasattr(fold.learner, "kneighbors"):
                features = features.astype(float)
            total += predict_scores(fold.steps, features, as_logits=is_symbolic)
        mean = total / len(self.folds)
        return expit(mean) if is_symbolic else mean


def average_scores(members: Iterable[tuple[Floats, float]]) -> Floats:
    """Return the scores of an ensemble, given the scores and the weight of each of its `members`."""
    return np.sum([weight * scores.astype(float) for scores, weight in members], axis=0)
