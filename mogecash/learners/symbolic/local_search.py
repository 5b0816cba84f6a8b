"""Improves one individual by stepwise selection among many candidate terms.

A score test ranks a candidate without a fit, at about a twentieth of the cost of an offspring.
"""

from math import ceil

import numpy as np
from scipy.special import expit

from mogecash.learners.symbolic.search import Evolution
from mogecash.learners.symbolic.training import Individual
from mogecash.learners.symbolic.trees import Term, split_trees
from mogecash.learners.training_data import TrainingData
from mogecash.utils.typing import Floats

AIC_PENALTY = 2.0  # The deviance that a node must save.
_MAX_CANDIDATE_COUNT = 100
# The number of steps grows with the population, to keep their fraction of the time.
_INDIVIDUALS_PER_STEP = 32


class LocalSearch:
    """Minimises the deviance plus `node_penalty` for each node, on the rows of `evolution`.

    An individual never gets more than `max_dim` terms.
    """

    def __init__(self, evolution: Evolution, max_dim: int, node_penalty: float) -> None:
        self._evolution = evolution
        self._max_dim = max_dim
        self._node_penalty = node_penalty
        population = len(evolution.individuals)
        self._candidate_count = min(population, _MAX_CANDIDATE_COUNT)
        self._step_count = ceil(population / _INDIVIDUALS_PER_STEP)

    def select_best(self, individuals: list[Individual]) -> Individual:
        """Return the first of `individuals` with the lowest penalised deviance."""
        return min(individuals, key=self._compute_penalized_deviance)

    def improve_individual(self, individual: Individual) -> Individual:
        """Return `individual` after a few steps, each of which may add a term or exchange one."""
        for _ in range(self._step_count):
            if terms := self._propose_terms(individual):
                individual = self.select_best([individual, self._evolution.trainer.fit_individual(terms)])
        return individual

    def _compute_penalized_deviance(self, individual: Individual) -> float:
        deviance = 2 * float(individual.losses @ self._evolution.sample.weights)
        return deviance + self._node_penalty * individual.node_count

    def _propose_terms(self, individual: Individual) -> list[Term] | None:
        """Return the terms of `individual` with the best new candidate, or None if none exceeds its penalty."""
        generator = self._evolution.generator
        term_count = len(individual.terms)
        candidates = [generator.sample_candidate(individual.terms) for _ in range(self._candidate_count)]
        # The individual with the lowest loss may be too large to be selected, and yet hold a useful term.
        donor = self._evolution.individuals[self._evolution.objective_values[:, 0].argmin()]
        if donor is not individual:
            candidates += donor.terms
        terms = individual.terms + candidates
        nodes = np.concatenate([tree for tree, _ in terms])
        outputs = self._evolution.trainer.evaluate_trees(nodes, len(terms))
        trees = split_trees(nodes, terms)  # These hold the fitted thresholds.
        penalties = self._node_penalty * np.array([len(tree) for tree in trees])

        model = QuadraticModel(outputs, individual, self._evolution.sample)
        gains = model.compute_score_statistics() - penalties[term_count:]
        if gains.max() <= 0:
            return None
        added_index = term_count + int(gains.argmax())
        proposed_terms = [*individual.terms, (trees[added_index], 0.0)]
        if len(proposed_terms) > self._max_dim:
            costs = model.compute_wald_statistics(added_index) - penalties[:term_count]
            del proposed_terms[costs.argmin()]
        return proposed_terms


class QuadraticModel:
    """The second-order expansion of the head's objective on `data`, about the fit of `individual`.

    `outputs` has a vector for each term of `individual`, then one for each candidate. It is overwritten.
    """

    def __init__(self, outputs: Floats, individual: Individual, data: TrainingData) -> None:
        weights = data.weights.astype(np.float32)
        probabilities = expit(individual.logits)
        curvatures = weights * probabilities * (1 - probabilities) + np.float32(1e-12)
        residuals = weights * (data.labels.astype(np.float32) - probabilities)
        # Centring by the curvatures eliminates the intercept.
        outputs -= (outputs @ curvatures / curvatures.sum())[:, None]
        stds = np.sqrt(np.square(outputs) @ weights / weights.sum())
        outputs /= stds[:, None] + np.float32(1e-6)

        self._term_count = len(individual.terms)
        self._coefficients = np.array([coefficient for _, coefficient in individual.terms])
        self._gradient = (outputs @ residuals).astype(float)
        self._gradient[: self._term_count] -= self._coefficients  # The L2 penalty.
        outputs *= np.sqrt(curvatures)
        self._design = outputs

    def compute_score_statistics(self) -> Floats:
        """Return Rao's statistic of each candidate: the expected decrease in deviance if it alone is added."""
        term_count = self._term_count
        candidates = self._design[term_count:]
        cross_hessian = candidates @ self._design[:term_count].T
        projections = cross_hessian @ self._invert_hessian(list(range(term_count)))
        scores = self._gradient[term_count:] - projections @ self._gradient[:term_count]
        variances = np.einsum("ij,ij->i", candidates, candidates) - (projections * cross_hessian).sum(axis=1)
        return scores**2 / (np.maximum(variances, 0) + 1)

    def compute_wald_statistics(self, added_index: int) -> Floats:
        """Return the expected increase in deviance if each term is removed, once output `added_index` is added."""
        indices = [*range(self._term_count), added_index]
        covariance = self._invert_hessian(indices)
        coefficients = self._coefficients + (covariance @ self._gradient[indices])[:-1]
        return coefficients**2 / covariance.diagonal()[:-1]

    def _invert_hessian(self, indices: list[int]) -> Floats:
        """Return the inverse Hessian of the coefficients of the outputs at `indices`, with the L2 penalty."""
        design = self._design[indices].astype(float)
        return np.linalg.inv(design @ design.T + np.eye(len(indices)))
