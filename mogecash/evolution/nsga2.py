"""NSGA-II's ranking, selection and survival (Deb et al. 2002).

`losses` has a row for each individual and a column for each objective. All objectives are minimised.
"""

import moocore
import numpy as np

from mogecash.utils.typing import Floats, Ints


def compute_crowding_distance(losses: Floats) -> Floats:
    """Return the crowding distance of each row of `losses`, which is one front.

    The extremes of an objective are infinite, and a constant objective adds nothing. Duplicates of a row get 0,
    or else the duplicates of one extreme could displace the other extreme.
    """
    if len(losses) > 1:
        _, first_indices = np.unique(losses, axis=0, return_index=True)
        distinct_indices = np.sort(first_indices)
    else:
        distinct_indices = np.arange(len(losses))
    distances = np.zeros(len(losses))
    for objective_losses in losses.T:
        order = distinct_indices[np.argsort(objective_losses[distinct_indices], kind="stable")]
        sorted_losses = objective_losses[order]
        loss_range = sorted_losses[-1] - sorted_losses[0]
        if loss_range:
            distances[order[1:-1]] += (sorted_losses[2:] - sorted_losses[:-2]) / loss_range
            distances[order[[0, -1]]] = np.inf
    return distances


def sort_by_rank_and_crowding(losses: Floats) -> Ints:
    """Return the row indices of `losses`, best first. Rows that hold a NaN or an infinity come last."""
    # One NaN would corrupt the ranks of the other rows.
    finite_indices = np.flatnonzero(np.isfinite(losses).all(axis=1))
    ranks = np.full(len(losses), len(losses))
    if len(finite_indices):
        ranks[finite_indices] = _compute_pareto_ranks(losses[finite_indices])
    distances = np.zeros(len(losses))
    for rank in np.unique(ranks[finite_indices]):
        front_indices = np.flatnonzero(ranks == rank)
        distances[front_indices] = compute_crowding_distance(losses[front_indices])
    return np.lexsort((-distances, ranks))


def select_survivors(losses: Floats, count: int) -> Ints:
    """Return the indices of the best `count` rows of `losses`, best first."""
    return sort_by_rank_and_crowding(losses)[:count]


def select_by_tournament(
    losses: Floats, count: int, rng: np.random.Generator, tournament_size: int = 2
) -> Ints:
    """Return the winners of `count` tournaments, each among `tournament_size` distinct rows of `losses`."""
    order = sort_by_rank_and_crowding(losses)
    entrant_count = min(tournament_size, len(order))
    # The winners are drawn from their exact distribution, so no tournament is played out. At each index of
    # `order`, `remaining_counts` counts the rows from there on, and `tail_probabilities` is the probability that
    # all entrants come later.
    remaining_counts = len(order) - np.arange(len(order))
    tail_probabilities = np.cumprod(np.maximum(remaining_counts - entrant_count, 0) / remaining_counts)
    return order[np.searchsorted(-tail_probabilities, -rng.random(count))]


def _compute_pareto_ranks(losses: Floats) -> Ints:
    if losses.shape[1] == 1:
        _, ranks = np.unique(losses[:, 0], return_inverse=True)
        return ranks
    return moocore.pareto_rank(losses)
