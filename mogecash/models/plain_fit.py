"""A saved fit whose learners are plain arrays. It gives the scores of the FoldEnsemble that was saved."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from mogecash.models.chunks import map_chunks
from mogecash.models.encoding import Encoder
from mogecash.models.plain_learners import Scorer
from mogecash.utils.expressions import get_column_indices
from mogecash.utils.typing import Floats

if TYPE_CHECKING:
    from mogecash.models.fit import FoldEnsemble

AnyFit: TypeAlias = "PlainFit | FoldEnsemble"


class PlainFold(NamedTuple):
    """A fitted `encoder`, and the `learner` that scores its features."""

    encoder: Encoder
    learner: Scorer


@dataclass(eq=False)
class PlainFit:
    """The models in `folds`, which predict their mean score. `stored` is their form on disk, which `export` copies."""

    folds: list[PlainFold]
    stored: Any
    is_symbolic: ClassVar[bool] = False

    def get_column_indices(self, column_count: int) -> set[int]:
        """Return the indices of the columns that the models read, in a schema of `column_count` columns."""
        sources = [source for fold in self.folds for source in fold.encoder.sources or range(column_count)]
        return {index for source in sources for index in get_column_indices(source)}

    def predict_scores(self, matrix: Floats, threads: int = 1) -> Floats:
        """Return the score of each row of `matrix`, which is a schema's, using up to `threads` threads."""
        return np.concatenate(map_chunks(self._predict_chunk, matrix, threads))

    def _predict_chunk(self, matrix: Floats) -> Floats:
        total = np.zeros(len(matrix))
        for encoder, learner in self.folds:
            features = encoder.transform(encoder.gather_columns(matrix))
            total += learner.predict(features.astype(learner.feature_dtype, copy=False))
        return total / len(self.folds)
