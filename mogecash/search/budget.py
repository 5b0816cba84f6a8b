"""How much fitting a generation may afford, in estimated seconds. Measured times would make runs irreproducible."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from mogecash.evaluation.cost import estimate_cost
from mogecash.evaluation.cross_validator import CrossValidator
from mogecash.grammar import Configuration, Genome, parse_phenotype

_TYPICAL_CONFIGURATION = parse_phenotype("LGBMClassifier(num_leaves=12)")
_MIN_UNIT_SECONDS = 0.25
_MAX_UNIT_SECONDS = 0.5
_UNITS_PER_GENOME = 0.44
_CHEAP_QUANTILE = 0.1
_CACHE_SIZE = 8192
_PROBE_GENERATION = 2
_PROBE_ALLOWANCE_FRACTION = 0.5

CostModel = Callable[[Configuration], float]


def build_cost_model(cross_validator: CrossValidator) -> CostModel:
    """Return a cached function for the estimated seconds of a fit on the folds of `cross_validator`."""
    return lru_cache(_CACHE_SIZE)(lambda configuration: estimate_cost(configuration, cross_validator))


def compute_allowance(
    estimate_fit_cost: CostModel, configurations: Sequence[Configuration], population_size: int
) -> float:
    """Return the seconds for a generation of `population_size`, from a grammar that yields `configurations`.

    The unit is a typical fit on the table, or more if nearly all of `configurations` cost more.
    """
    typical_cost = estimate_fit_cost(_TYPICAL_CONFIGURATION)
    costs = [estimate_fit_cost(configuration) for configuration in configurations]
    unit = max(typical_cost, float(np.quantile(costs or [0], _CHEAP_QUANTILE)), _MIN_UNIT_SECONDS)
    # The larger the table, the less one good fit differs from another, so a very large one gets fewer.
    return population_size * _UNITS_PER_GENOME * unit / max(typical_cost / _MAX_UNIT_SECONDS, 1)


class CostBudget:
    """Limits the total of `estimate_cost` to `allowance` in the average generation.

    One genome at a time may exceed the balance, so that none is too costly ever to be tried. It takes at most half
    of that balance and of each later allowance until it is paid for, so it never blocks the cheap ones.

    With `has_probe`, the second generation only tests whether a strong first one can be improved. Most such searches
    end there and would never repay a debt, so that generation gets half of `allowance`, and may not exceed it.
    """

    def __init__(
        self, allowance: float, estimate_cost: Callable[[Genome], float], has_probe: bool = False
    ) -> None:
        self._allowance = allowance
        self._estimate_cost = estimate_cost
        self._has_probe = has_probe
        self._generation = 0
        self._balance = 0.0
        self._debt = 0.0

    @property
    def _is_probing(self) -> bool:
        return self._has_probe and self._generation == _PROBE_GENERATION

    def start_generation(self) -> None:
        """Renew the allowance. What the last generation did not spend is forfeited."""
        self._generation += 1
        allowance = self._allowance * (_PROBE_ALLOWANCE_FRACTION if self._is_probing else 1)
        repayment = min(self._debt, allowance / 2)
        self._debt -= repayment
        self._balance = allowance - repayment

    def estimate_cost(self, genome: Genome) -> float:
        """Return the estimated seconds of `genome`."""
        return self._estimate_cost(genome)

    def try_consume(self, genome: Genome) -> bool:
        """Return whether `genome` is affordable, and if so deduct its cost."""
        cost = self.estimate_cost(genome)
        if cost <= self._balance:
            self._balance -= cost
            return True
        if self._debt > 0 or self._is_probing:
            return False
        self._balance /= 2
        self._debt = cost - self._balance
        return True
