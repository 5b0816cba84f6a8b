"""The search of `SymbolicClassifier`: evolution with a local search, stopped on held-out rows."""

import numpy as np

from mogecash.learners.symbolic.local_search import AIC_PENALTY, LocalSearch
from mogecash.learners.symbolic.search import MAX_ROWS, Evolution
from mogecash.learners.symbolic.training import Individual
from mogecash.learners.symbolic.validation import Validator, split_rows
from mogecash.learners.training_data import TrainingData


def search_model(
    data: TrainingData,
    *,
    selection: str,
    generations: int,
    validation_fraction: float,
    n_iter_no_change: int,
    seed: int,
    **sizes: int,
) -> tuple[Evolution, Individual]:
    """Evolve on at most MAX_ROWS rows of `data`. Return the final state, and the model selected for its loss.

    `sizes` are `population`, `max_depth` and `max_dim`. `seed` fixes every random draw. The other parameters
    are those of `SymbolicClassifier`.
    """
    rng = np.random.default_rng(seed)
    sample = data.sample_rows(MAX_ROWS, rng)
    train, held_out = split_rows(sample, validation_fraction)
    evolution = Evolution(train, selection=selection, rng=rng, seed=seed, **sizes)
    # The weights of a sample stand for all rows, which inflates chance gains in deviance by this ratio.
    sampling_ratio = len(data.labels) / len(sample.labels)
    local_search = LocalSearch(evolution, sizes["max_dim"], AIC_PENALTY * sampling_ratio)
    validator = None if held_out is None else Validator(evolution, held_out)

    incumbent = local_search.select_best(evolution.individuals)
    if validator:
        validator.record_individual(incumbent)
    for _ in range(0 if selection == "random" else generations):
        improved = local_search.improve_individual(incumbent)
        evolution.run_generation(immigrants=[] if improved is incumbent else [improved])
        incumbent = local_search.select_best([improved, *evolution.individuals])
        if validator:
            validator.record_individual(incumbent)
            if validator.stall_count >= n_iter_no_change:
                break
    return evolution, validator.select_individual() if validator else incumbent
