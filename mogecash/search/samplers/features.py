"""Evolves added features, and scores each set by a logistic regression on just them and their columns."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from mogecash.evaluation.column_steps import split_column_steps
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.evolution.sampler import EvaluatedIndividual, NSGA2Sampler
from mogecash.grammar import Genome, parse_phenotype
from mogecash.models.encoding import Encoder
from mogecash.search.samplers.base import Sampler
from mogecash.search.trial import Trial, TrialFactory
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import COLUMN_PATTERN
from mogecash.utils.typing import Floats

_MAX_ROWS = 3_000
_POPULATION_SIZE = 100
_GENERATIONS_PER_ASK = 15
_MAX_PROPOSALS = 4
_NEWTON_STEP_COUNT = 5
_RIDGE_PENALTY = 0.1
_CACHE_SIZE = 2000


class FeatureSampler(Sampler):
    """Proposes, as trials of `factory`, the best genomes of an inner search on one training fold of `cross_validator`.

    Unless it `evolves`, that search draws every genome at random. `should_stop` ends it early.
    """

    def __init__(
        self,
        factory: TrialFactory,
        cross_validator: CrossValidator,
        rng: np.random.Generator,
        evolves: bool,
        should_stop: Callable[[], bool],
    ) -> None:
        self._factory = factory
        self._schema = cross_validator.schema
        self._evolves = evolves
        self._should_stop = should_stop
        self._optimizer = NSGA2Sampler(factory.decoder.grammar, rng, _POPULATION_SIZE)
        self._scorer = _FormulaScorer(cross_validator, rng)
        self._losses: dict[Genome, float] = {}

    def ask(self, count: int) -> list[Trial]:
        """Continue the inner search, and return up to `count` of its best genomes that are new."""
        for _ in range(_GENERATIONS_PER_ASK):
            if not self._should_stop():
                self._run_generation()
        best_genomes = sorted(self._losses, key=self._losses.__getitem__)[:_MAX_PROPOSALS]
        self._losses = {genome: self._losses[genome] for genome in best_genomes}
        return self._factory.create_required_trials(best_genomes, "feature search", count)

    def _run_generation(self) -> None:
        results = []
        for individual in self._optimizer.ask(_POPULATION_SIZE, self._list_formulas):
            loss = self._scorer.compute_loss(self._list_formulas(individual.genome) or ())
            self._losses[individual.genome] = loss
            results.append(EvaluatedIndividual(individual, np.array([loss])))
        if self._evolves:
            self._optimizer.tell(results)

    def _list_formulas(self, genome: Genome) -> tuple[str, ...] | None:
        """Return the sorted formulas that `genome` adds, or None if it is invalid or adds none."""
        try:
            steps = parse_phenotype(self._factory.decoder.get_phenotype(genome))
            inputs, _ = split_column_steps(steps, self._schema)
        except InputError:
            return None
        return tuple(sorted(source for source in inputs.sources if isinstance(source, str))) or None


class _FormulaScorer:
    """Scores sets of formulas on a sample of the first training fold of `cross_validator`."""

    def __init__(self, cross_validator: CrossValidator, rng: np.random.Generator) -> None:
        schema = cross_validator.schema
        train_indices, _ = cross_validator.folds[0]
        rows = rng.permutation(train_indices)[:_MAX_ROWS]
        labels = cross_validator.labels.take_rows(rows)
        self._column_count = len(schema.names)
        self._matrix = np.asfortranarray(cross_validator.matrix[rows])
        self._y = labels.y.astype(np.float32)
        self._weights = (labels.row_weights / labels.row_weights.mean()).astype(np.float32)
        self._get_values = lru_cache(_CACHE_SIZE)(self._compute_standardized_values)
        # One score stands for all the columns, which keeps each regression small. The other row is the intercept.
        self._base_design = np.ones((2, len(rows)), np.float32)
        if 0 < labels.base_rate < 1:
            features = (
                Encoder(schema.categories, schema.names, "scaled").fit(self._matrix).transform(self._matrix)
            )
            model = LogisticRegression(C=0.1, max_iter=200).fit(features, labels.y, self._weights)
            self._base_design[0] = model.decision_function(features)

    def compute_loss(self, formulas: tuple[str, ...]) -> float:
        """Return the deviance with `formulas` plus their description length, so that fitting noise gains nothing."""
        column_names = [match[0] for formula in formulas for match in COLUMN_PATTERN.finditer(formula)]
        design = np.vstack(
            [self._base_design, *map(self._get_values, dict.fromkeys([*formulas, *column_names]))]
        )
        token_count = len(column_names) + sum(formula.count("(") for formula in formulas) / 2
        return self._minimize_deviance(design) + 2 * math.log(2 * self._column_count) * token_count

    def _minimize_deviance(self, design: Floats) -> float:
        """Return the least deviance in a few Newton steps on the (feature, row) `design`, from the base score."""
        coefficients = np.eye(len(design), dtype=np.float32)[0]
        min_deviance = math.inf
        for _ in range(_NEWTON_STEP_COUNT):
            probabilities = expit(coefficients @ design)
            deviance = -2 * float(self._weights @ np.log(np.abs(1 - self._y - probabilities) + 1e-7))
            if min_deviance - deviance < 1:
                return min(min_deviance, deviance)
            min_deviance = deviance
            hessian = (design * (self._weights * probabilities * (1 - probabilities))) @ design.T
            gradient = design @ (self._weights * (self._y - probabilities))
            coefficients += np.linalg.solve(hessian + _RIDGE_PENALTY * np.eye(len(design)), gradient)
        return min_deviance

    def _compute_standardized_values(self, formula: str) -> Floats:
        encoder = Encoder([None], [formula], "scaled", [formula])
        values = encoder.gather_columns(self._matrix)
        return encoder.fit(values).transform(values)[:, 0]
