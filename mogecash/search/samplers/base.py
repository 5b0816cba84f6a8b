"""The interface of samplers, and a sampler that combines several."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from mogecash.evolution.sampler import EvaluatedIndividual
from mogecash.grammar import Configuration
from mogecash.search.budget import CostBudget
from mogecash.search.trial import Trial


class Sampler(ABC):
    """Proposes trials, and may learn from their results. The next `ask` may come before the last `tell`."""

    @abstractmethod
    def ask(self, count: int) -> list[Trial]:
        """Return up to `count` new trials."""

    def tell(self, trials: Sequence[Trial]) -> None:  # noqa: B027
        """Learn from a generation of finished `trials`, whichever sampler proposed them."""

    @property
    def population(self) -> Sequence[EvaluatedIndividual]:
        """The individuals from which this sampler breeds, best first."""
        return ()

    @property
    def evaluation_count(self) -> int:
        """How many scores this sampler has itself measured on the validation rows. Bounds must allow for them."""
        return 0

    def list_parent_fits(self) -> set[Configuration]:
        """Return the configurations of `population`."""
        return set()


class SamplerChain(Sampler):
    """Fills each generation from `samplers` in order. They share `budget`, which each generation renews."""

    def __init__(self, samplers: Sequence[Sampler], budget: CostBudget | None) -> None:
        self._samplers = samplers
        self._budget = budget

    def ask(self, count: int) -> list[Trial]:
        """Return up to `count` trials. Each sampler is asked for those that the earlier ones did not give."""
        if self._budget:
            self._budget.start_generation()
        trials: list[Trial] = []
        for sampler in self._samplers:
            if len(trials) < count:
                new_trials = sampler.ask(count - len(trials))
                self._charge_required_trials(new_trials)
                trials += new_trials
        return trials

    def tell(self, trials: Sequence[Trial]) -> None:
        """Pass `trials` to every sampler."""
        for sampler in self._samplers:
            sampler.tell(trials)

    @property
    def population(self) -> Sequence[EvaluatedIndividual]:
        """The populations of all the samplers."""
        return [member for sampler in self._samplers for member in sampler.population]

    @property
    def evaluation_count(self) -> int:
        """The total of all the samplers."""
        return sum(sampler.evaluation_count for sampler in self._samplers)

    def list_parent_fits(self) -> set[Configuration]:
        """Return the configurations of `population`."""
        return {fit for sampler in self._samplers for fit in sampler.list_parent_fits()}

    def _charge_required_trials(self, trials: Sequence[Trial]) -> None:
        """Deduct the `trials` that are fitted whatever the budget says, except those of the warm start."""
        for trial in trials:
            if self._budget and trial.is_required and not trial.is_warm_start:
                self._budget.try_consume(trial.get_decoded().genome)
