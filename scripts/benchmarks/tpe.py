"""Optuna's TPE as a sampler of a mogecash search, so that it can be compared on the same fits and rows."""

import math
from collections import Counter
from collections.abc import Sequence

import optuna

from mogecash.evaluation.objectives import Objectives
from mogecash.grammar import Genome, Grammar
from mogecash.grammar.mapping import expand_rule
from mogecash.search.archive import compute_losses
from mogecash.search.samplers.base import Sampler
from mogecash.search.trial import Trial, TrialFactory

_MAX_TPE_ATTEMPTS = 5
_MAX_ATTEMPTS = 100


class TPESampler(Sampler):
    """Makes trials of `factory` from the choices of a TPE study with `seed`, on `objectives`.

    The grammar must yield one model for each fit, as paper.bnf does. A repeated genome costs no fit.
    """

    def __init__(self, factory: TrialFactory, objectives: Objectives, seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._factory = factory
        self._objectives = objectives
        self._tpe_sampler = optuna.samplers.TPESampler(seed=seed, constant_liar=True)
        self._random_sampler = optuna.samplers.RandomSampler(seed)
        self._study = optuna.create_study(directions=["minimize"] * len(objectives.names))
        self._study_trials: dict[Trial, optuna.Trial] = {}

    def ask(self, count: int) -> list[Trial]:
        """Return up to `count` new trials."""
        trials = (self._suggest_trial() for _ in range(count))
        return [trial for trial in trials if trial]

    def tell(self, trials: Sequence[Trial]) -> None:
        """Give the study the losses of `trials`. A failed one gets the worst losses."""
        for trial in trials:
            losses = [math.inf] * len(self._objectives.names)
            if trial.candidates:
                losses = compute_losses(self._objectives, trial.candidates)[0].tolist()
            self._study.tell(self._study_trials.pop(trial), losses)

    def _suggest_trial(self) -> Trial | None:
        """Return a trial for a new genome. TPE may keep repeating itself, so the later attempts are random."""
        for attempt in range(_MAX_ATTEMPTS):
            self._study.sampler = self._tpe_sampler if attempt < _MAX_TPE_ATTEMPTS else self._random_sampler
            study_trial = self._study.ask()
            genome = suggest_genome(self._factory.decoder.grammar, study_trial)
            if trial := self._factory.create_trial_if_new(genome, "tpe"):
                self._study_trials[trial] = study_trial
                return trial
            self._study.tell(study_trial, state=optuna.trial.TrialState.FAIL)
        return None


def suggest_genome(grammar: Grammar, study_trial: optuna.Trial) -> Genome:
    """Return the genome of `grammar` that `study_trial` chooses. A rule of numbers is an ordered parameter."""
    use_counts: Counter[int] = Counter()

    def suggest_choice(rule_index: int, depth: int) -> int:
        rule = grammar.rules[rule_index]
        use_counts[rule_index] += 1
        name = f"{rule_index} {use_counts[rule_index]}"
        choices = list(range(len(rule.alternatives)))
        if 2 * len(rule.numeric_values) <= len(choices):
            return study_trial.suggest_categorical(name, choices)
        ordered_choices = [
            *rule.numeric_values,
            *(choice for choice in choices if choice not in rule.numeric_values),
        ]
        return ordered_choices[study_trial.suggest_int(name, 0, len(choices) - 1)]

    derivation = expand_rule(grammar, suggest_choice)
    return derivation.genome if derivation else ()
