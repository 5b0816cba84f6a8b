"""The evolutionary loop, with the parent and survivor selection of each selection method."""

import warnings
from collections.abc import Sequence
from random import Random

import numpy as np
from sklearn.linear_model import orthogonal_mp

from mogecash.evolution.lexicase import select_by_flex, select_by_lexicase
from mogecash.evolution.nsga2 import select_by_tournament, select_survivors
from mogecash.learners.symbolic.functions import COLUMN
from mogecash.learners.symbolic.scaling import ColumnScaler
from mogecash.learners.symbolic.training import Individual, Trainer
from mogecash.learners.symbolic.trees import Term, make_tree
from mogecash.learners.symbolic.variation import TermGenerator
from mogecash.learners.training_data import TrainingData
from mogecash.utils.typing import Floats, Ints

MAX_ROWS = 8192
_LEXICASE_METHODS = ("lexicase", "flex", "flex_nsga2")
_NSGA2_METHODS = ("nsga2", "flex_nsga2", "nsga2_subgroup")


def compute_objectives(individuals: list[Individual], data: TrainingData, selection: str) -> Floats:
    """Return the mean loss and the unfairness of each of `individuals` on `data`, as two columns.

    `selection` determines the measure of unfairness. Without sensitive features, the node count replaces it.
    """
    losses = np.array([individual.losses for individual in individuals], dtype=float)
    if not data.has_sensitive_features:
        second_objective = np.array([individual.node_count for individual in individuals])
    elif selection == "nsga2_subgroup":
        individual_logits = np.array([individual.logits for individual in individuals])
        second_objective = data.compute_subgroup_unfairness(individual_logits)
    else:
        second_objective = data.compute_marginal_unfairness(losses)
    return np.column_stack([data.average_rows(losses), second_objective])


class Evolution:
    """A population that evolves on the shuffled rows of `sample`, from a linear model and random individuals.

    `rng` draws the parents, and `seed` fixes every other draw. The other parameters are those of
    `SymbolicClassifier`.
    """

    def __init__(
        self,
        sample: TrainingData,
        *,
        selection: str,
        population: int,
        max_depth: int,
        max_dim: int,
        rng: np.random.Generator,
        seed: int,
    ) -> None:
        self.sample = sample
        self.selection = selection
        self._rng = rng
        random = Random(seed)  # It is faster than NumPy's generator at single draws.
        self.scaler = ColumnScaler.from_features(sample.features, sample.weights)
        columns = self.scaler.standardize_columns(sample.features)
        self.trainer = Trainer(columns, sample.labels, sample.weights, random)
        importances = _compute_linear_importances(columns, sample, max_dim)
        self.generator = TermGenerator(
            _compute_column_weights(columns, importances), max_depth, max_dim, random
        )

        self.linear_model = self.trainer.fit_individual(_build_linear_terms(importances))
        self.individuals = [self.linear_model]
        for _ in range(population - 1):
            self.individuals.append(self.trainer.fit_individual(self.generator.sample_terms()))
        self.objective_values = compute_objectives(self.individuals, sample, selection)

    def run_generation(self, immigrants: Sequence[Individual] = ()) -> None:
        """Breed offspring and select the survivors. Each of `immigrants` replaces one offspring."""
        parents = self.individuals
        parent_indices = _select_parents(
            parents, self.objective_values, self.sample, self.selection, self._rng
        )
        pairs = list(zip(parent_indices, self._rng.permutation(parent_indices), strict=True))
        offspring = list(immigrants)
        for parent_index, donor_index in pairs[len(immigrants) :]:
            terms = self.generator.create_offspring(parents[parent_index].terms, parents[donor_index].terms)
            offspring.append(self.trainer.fit_individual(terms))

        candidates = parents + offspring
        offspring_values = compute_objectives(offspring, self.sample, self.selection)
        candidate_values = np.vstack([self.objective_values, offspring_values])
        survivor_indices = _select_next_population(candidate_values, len(parents), self.selection)
        self.individuals = [candidates[index] for index in survivor_indices]
        self.objective_values = candidate_values[survivor_indices]


def run_evolution(
    data: TrainingData, *, selection: str, generations: int, seed: int, **sizes: int
) -> Evolution:
    """Evolve on at most MAX_ROWS rows of `data` as La Cava and Moore do: no held-out rows and no local search.

    `sizes` are the `population`, `max_depth` and `max_dim` of `Evolution`. `seed` fixes every random draw.
    """
    rng = np.random.default_rng(seed)
    evolution = Evolution(data.sample_rows(MAX_ROWS, rng), selection=selection, rng=rng, seed=seed, **sizes)
    if selection != "random":
        for _ in range(generations):
            evolution.run_generation()
    return evolution


def _select_parents(
    individuals: list[Individual],
    objective_values: Floats,
    data: TrainingData,
    selection: str,
    rng: np.random.Generator,
) -> Ints:
    """Return the indices of as many parents as there are `individuals`."""
    count = len(individuals)
    if selection == "tournament":
        return select_by_tournament(objective_values[:, :1], count, rng)
    if selection not in _LEXICASE_METHODS:
        return select_by_tournament(objective_values, count, rng)
    losses = np.array([individual.losses for individual in individuals])
    if selection == "lexicase" or not data.has_sensitive_features:
        return select_by_lexicase(losses[:, data.resampled_indices], count, rng)
    return select_by_flex(objective_values[:, 0], data.compute_group_losses(losses), count, rng)


def _select_next_population(objective_values: Floats, size: int, selection: str) -> Ints:
    """Return the indices of `size` survivors. `objective_values` lists the parents, then the offspring."""
    if selection in _NSGA2_METHODS:
        return select_survivors(objective_values, size)
    # The offspring replace the parents, except that the best individual always survives.
    indices = np.arange(size, 2 * size)
    losses = objective_values[:, 0]
    best_index = losses.argmin()
    if best_index < size:
        indices[losses[size:].argmax()] = best_index
    return indices


def _compute_linear_importances(columns: Floats, data: TrainingData, max_count: int) -> Floats:
    """Return the absolute coefficients of a linear fit to at most `max_count` greedily selected `columns`."""
    normalized_weights = data.weights / data.weights.sum()
    root_weights = np.sqrt(normalized_weights)
    design = (columns - (columns @ normalized_weights)[:, None]) * root_weights
    design /= np.maximum(np.linalg.norm(design, axis=1, keepdims=True), 1e-9)
    with warnings.catch_warnings(action="ignore"):  # It warns when no remaining column improves the fit.
        coefficients = orthogonal_mp(
            design.T, data.labels * root_weights, n_nonzero_coefs=min(max_count, len(design))
        )
    importances = np.abs(np.atleast_1d(coefficients))
    importances[importances.argmax()] += 1e-9  # An individual needs a tree even if no column is informative.
    return importances


def _compute_column_weights(columns: Floats, importances: Floats) -> Floats:
    """Return the sampling weights of `columns`: half uniform over the non-constant ones, half `importances`."""
    is_varying = np.ptp(columns, axis=1) > 0
    uniform_weights = is_varying / max(float(is_varying.sum()), 1)
    return uniform_weights + importances / importances.sum()


def _build_linear_terms(importances: Floats) -> list[Term]:
    """Return a term for each column whose element of `importances` is not zero."""
    return [(make_tree([[COLUMN, column, 1, 1]]), 0.0) for column in np.flatnonzero(importances).tolist()]
