"""Scores nearest-neighbor classifiers of any `n_neighbors` and `weights` from one cached query."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mogecash.learners.training import predict_scores, transform_features
from mogecash.utils.typing import Bools, Floats

VOTING_PARAMS = ("n_neighbors", "weights")
"""The parameters that change how neighbors vote, but not their order."""

_WIDE_QUERY_NEIGHBORS = 150  # The largest `n_neighbors` in the built-in grammars.
_MAX_CACHED_BYTES = 100_000_000
_TIE_TOLERANCE = 1e-12  # The relative difference that rounding can put between equal distances.


class _Neighbors(NamedTuple):
    """Two (query row, neighbor) matrices, with the nearest neighbor first."""

    distances: Floats
    is_positive: Bools

    @property
    def byte_count(self) -> int:
        return self.distances.nbytes + self.is_positive.nbytes


class NeighborCache:
    """The most recently used neighbor queries, up to `max_bytes` in total. Scores never depend on its contents."""

    def __init__(self, max_bytes: int = _MAX_CACHED_BYTES) -> None:
        self._max_bytes = max_bytes
        self._neighbors_by_key: dict[bytes, _Neighbors] = {}  # The least recently used is first.

    def predict_scores(self, steps: Sequence[Any], features: Floats) -> Floats:
        """Return exactly the scores of the fitted `steps`, which end in a KNeighborsClassifier, for `features`."""
        *transformers, learner = steps
        features = transform_features(transformers, features)
        neighbor_count = learner.n_neighbors
        if isinstance(features, np.ndarray) and neighbor_count in range(1, learner.n_samples_fit_):
            neighbors = self._find_neighbors(learner, features)
            if not _has_boundary_tie(neighbors.distances, neighbor_count):
                return _compute_vote_shares(neighbors, neighbor_count, learner.weights)
        return predict_scores([learner], features)

    def _find_neighbors(self, learner: Any, features: Floats) -> _Neighbors:
        """Return more than `learner.n_neighbors` neighbors for each row of `features`, from the cache if possible."""
        key = _hash_query(learner, features)
        neighbors = self._neighbors_by_key.pop(key, None)
        if neighbors is None:
            # A wide query can cost twice as much, so it is made only for a key that recurs.
            neighbors = _query_neighbors(learner, features, learner.n_neighbors)
        elif neighbors.distances.shape[1] <= learner.n_neighbors:
            neighbors = _query_neighbors(learner, features, max(learner.n_neighbors, _WIDE_QUERY_NEIGHBORS))
        self._neighbors_by_key[key] = neighbors
        while sum(cached.byte_count for cached in self._neighbors_by_key.values()) > self._max_bytes:
            del self._neighbors_by_key[next(iter(self._neighbors_by_key))]
        return neighbors


def _hash_query(learner: Any, features: Floats) -> bytes:
    """Return a digest of all that determines the neighbors which `learner` finds for `features`."""
    params = {name: value for name, value in learner.get_params().items() if name not in VOTING_PARAMS}
    # With algorithm="auto" the method depends on `n_neighbors`, and each method rounds distances differently.
    digest = hashlib.sha256(f"{params} {learner._fit_method}".encode())
    for array in (learner._fit_X, learner._y, features):
        digest.update(f"{array.shape} {array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _query_neighbors(learner: Any, features: Floats, neighbor_count: int) -> _Neighbors:
    """Return `neighbor_count` neighbors for each row of `features`, and one more, which reveals a tie."""
    distances, indices = learner.kneighbors(features, min(neighbor_count + 1, learner.n_samples_fit_))
    is_positive = learner._y == len(learner.classes_) - 1
    return _Neighbors(distances, is_positive[indices])


def _has_boundary_tie(distances: Floats, neighbor_count: int) -> bool:
    """Return whether the first `neighbor_count` columns of `distances` end in a tie, in any row.

    scikit-learn breaks such a tie differently for each size of query.
    """
    last_included = distances[:, neighbor_count - 1]
    first_excluded = distances[:, neighbor_count]
    return not (first_excluded > last_included * (1 + _TIE_TOLERANCE)).all()


def _compute_vote_shares(neighbors: _Neighbors, neighbor_count: int, weights: str | None) -> Floats:
    """Return the positive class's share of the votes of the first `neighbor_count` of `neighbors`."""
    is_positive = neighbors.is_positive[:, :neighbor_count]
    if weights != "distance":
        return is_positive.sum(axis=1) / neighbor_count
    with np.errstate(divide="ignore"):
        votes = 1 / neighbors.distances[:, :neighbor_count]
    is_exact_match = np.isinf(votes)
    votes = np.where(is_exact_match.any(axis=1, keepdims=True), is_exact_match, votes)
    # `cumsum` adds in scikit-learn's order, and so rounds alike. `sum` does not.
    positive_votes = np.cumsum(votes * is_positive, axis=1, dtype=float)[:, -1]
    negative_votes = np.cumsum(votes * ~is_positive, axis=1, dtype=float)[:, -1]
    return positive_votes / (negative_votes + positive_votes)
