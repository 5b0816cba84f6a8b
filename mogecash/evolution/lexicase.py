"""Dynamic ε-lexicase selection, and La Cava and Moore's fair variant. Rows are individuals; errors are minimised."""

import numpy as np

from mogecash.utils.typing import Floats, Ints


def select_by_lexicase(errors: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` row indices, each selected by filtering on the columns of `errors` in a random order."""
    return _filter_by_cases(errors[:, None], count, rng)


def select_by_flex(losses: Floats, group_losses: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return `count` row indices selected by FLEX, La Cava and Moore's Algorithm 1.

    The cases are the columns of `group_losses`. With equal probability, a case filters by the group's loss or
    by its absolute difference from the overall loss in `losses`.
    """
    loss_gaps = np.abs(losses[:, None] - group_losses)
    return _filter_by_cases(np.stack([group_losses, loss_gaps], axis=1), count, rng)


def _filter_by_cases(errors: Floats, count: int, rng: np.random.Generator) -> Ints:
    """Return the winners of `count` selection events, which are vectorized.

    `errors` has the shape (individuals, criteria, cases). Each use of a case draws one of the criteria.
    """
    individual_count, criterion_count, case_count = errors.shape
    clone_ids = _assign_clone_ids(errors)
    is_in_pool = np.ones((count, individual_count), dtype=bool)
    unused_cases = np.tile(np.arange(case_count, dtype=np.int32), (count, 1))
    active_events = np.arange(count)
    for unused_count in range(case_count, 0, -1):
        # No case can separate clones, so an event ends once its pool holds nothing else.
        pools = is_in_pool[active_events]
        first_clone_ids = clone_ids[pools.argmax(axis=1), None]
        active_events = active_events[(pools & (clone_ids != first_clone_ids)).any(axis=1)]
        if not len(active_events):
            break

        # One step of a Fisher-Yates shuffle draws each event's next case.
        drawn_indices = rng.integers(unused_count, size=len(active_events))
        cases = unused_cases[active_events, drawn_indices]
        unused_cases[active_events, drawn_indices] = unused_cases[active_events, unused_count - 1]
        criteria = rng.integers(criterion_count, size=len(active_events))

        pools = is_in_pool[active_events]
        pool_errors = np.where(pools, errors[:, criteria, cases].T, np.inf)
        pool_sizes = pools.sum(axis=1)
        # Epsilon is the median absolute deviation within the pool.
        deviations = np.abs(pool_errors - _compute_pool_medians(pool_errors, pool_sizes))
        epsilon = _compute_pool_medians(deviations, pool_sizes)
        is_in_pool[active_events] = pool_errors <= pool_errors.min(axis=1, keepdims=True) + epsilon
    # The winner is a random member of the final pool.
    return np.where(is_in_pool, rng.random(is_in_pool.shape), -1).argmax(axis=1)


def _assign_clone_ids(errors: Floats) -> Ints:
    """Return an integer for each individual, which is equal for those with identical `errors`."""
    ids_by_errors: dict[bytes, int] = {}
    return np.array([ids_by_errors.setdefault(row.tobytes(), len(ids_by_errors)) for row in errors])


def _compute_pool_medians(values: Floats, pool_sizes: Ints) -> Floats:
    """Return the median of the `pool_sizes[i]` lowest values in each row `i` of `values`, as a column."""
    sorted_values = np.sort(values, axis=1)
    row_indices = np.arange(len(values))
    lower_medians = sorted_values[row_indices, (pool_sizes - 1) // 2]
    upper_medians = sorted_values[row_indices, pool_sizes // 2]
    return (lower_medians + upper_medians)[:, None] / 2
