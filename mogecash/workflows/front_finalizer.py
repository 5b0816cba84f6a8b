"""Turns measured candidates into the front that is saved, for a whole search or for any of its generations."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from mogecash.evaluation.final_fit import FinalFit
from mogecash.evaluation.final_rule import FinalCandidate, finalize_candidate
from mogecash.evaluation.membership import refit_membership
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.records import Candidate, collect_configurations
from mogecash.evaluation.validation import ValidationSet
from mogecash.grammar import Configuration
from mogecash.models.fit import FoldEnsemble
from mogecash.search.archive import ParetoArchive
from mogecash.workflows.model_threads import map_models

FitFunction = Callable[[Collection[Configuration]], Mapping[Configuration, FinalFit]]
"""Returns the model to save for each of the given configurations, except those whose fit fails."""


@dataclass(frozen=True)
class FinalFront:
    """The candidates to save by model id, and by name the fits that they and their rules need."""

    candidates: dict[str, FinalCandidate]
    fits: dict[str, FinalFit]
    membership_names: list[list[str]]  # For each group, the names of the fits that estimate its membership.


class FrontFinalizer:
    """Finalizes fronts of `problem`, and passes each configuration to `fit_final_models` at most once.

    `validation` holds the rows that the candidates were measured on. `membership_fold_fits` is the first result of
    `estimate_membership`.
    """

    def __init__(
        self,
        problem: Problem,
        validation: ValidationSet,
        membership_fold_fits: Sequence[Mapping[str, FoldEnsemble]],
        fit_final_models: FitFunction,
    ) -> None:
        self._problem = problem
        self._validation = validation
        self._fit_final_models = fit_final_models
        self._membership_fits = refit_membership(
            problem.groups, problem.cross_validator, membership_fold_fits
        )
        self._attempted_configurations: set[Configuration] = set()
        self._final_fits: dict[Configuration, FinalFit] = {}
        # Only the latest front's results are kept, since each holds several arrays of validation rows.
        self._previous_results: dict[Candidate, FinalCandidate | None] = {}

    def fit_candidates(self, candidates: Iterable[Candidate]) -> None:
        """Make the final fits that `candidates` need and that no earlier call has attempted."""
        configurations = collect_configurations(candidates) - self._attempted_configurations
        self._attempted_configurations |= configurations
        self._final_fits |= self._fit_final_models(configurations)

    def finalize_front(
        self, candidates: Sequence[Candidate], is_out_of_time: Callable[[], bool] = lambda: False
    ) -> FinalFront | None:
        """Return the front of `candidates` as it is saved, or None if none of them can be saved.

        A candidate whose refit fails, or cannot keep its rate, is replaced by the next best. Once `is_out_of_time`
        returns True, that continues only while no model has been accepted.
        """
        results: dict[Candidate, FinalCandidate | None] = {}
        front = select_front(self._problem, candidates)
        while pending := [candidate for candidate in front if candidate not in results]:
            self.fit_candidates(pending)
            results |= map_models(self._problem, self._finalize_candidate, pending)
            rejected = {candidate for candidate, result in results.items() if result is None}
            # Replacements cost further fits, which are spent only where few models remain or the rate is fixed.
            if rejected.isdisjoint(front) or (
                self._problem.rate is None and 2 * len(rejected) < len(results)
            ):
                break
            if len(rejected) < len(results) and is_out_of_time():
                break
            front = select_front(
                self._problem, [candidate for candidate in candidates if candidate not in rejected]
            )
        self._previous_results = results
        return self._build_front(self._drop_duplicate_models(results.values()))

    def _finalize_candidate(self, candidate: Candidate) -> FinalCandidate | None:
        if candidate in self._previous_results:
            return self._previous_results[candidate]
        if not collect_configurations([candidate]) <= self._final_fits.keys():
            return None
        membership_lists = [list(group_fits.values()) for group_fits in self._membership_fits]
        return finalize_candidate(candidate, self._final_fits, membership_lists, self._validation)

    def _drop_duplicate_models(self, results: Iterable[FinalCandidate | None]) -> list[FinalCandidate]:
        """Return one of `results` for each saved model. Tied scores bring several rates to one threshold."""

        def measure_rate_error(result: FinalCandidate) -> float:
            rate = np.average(result.reference_margins > 0, weights=self._validation.labels.weights)
            return abs(float(rate) - (result.candidate.rule.rate or 0))

        duplicates: dict[Hashable, list[FinalCandidate]] = {}
        for result in filter(None, results):
            rule = result.candidate.rule
            duplicates.setdefault((result.candidate.members, rule.threshold, rule.offsets), []).append(result)
        return [min(same_model, key=measure_rate_error) for same_model in duplicates.values()]

    def _build_front(self, results: Sequence[FinalCandidate]) -> FinalFront | None:
        if not results:
            return None
        results_by_candidate = {result.candidate: result for result in results}
        selected = select_front(self._problem, list(results_by_candidate))
        fits = {
            str(configuration): self._final_fits[configuration]
            for configuration in collect_configurations(selected)
        }
        fits |= {name: fit for group_fits in self._membership_fits for name, fit in group_fits.items()}
        return FinalFront(
            {f"m{number:02}": results_by_candidate[model] for number, model in enumerate(selected, 1)},
            fits,
            [list(group_fits) for group_fits in self._membership_fits],
        )


def select_front(problem: Problem, candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the front that a search of `problem` would select from `candidates`."""
    archive = ParetoArchive.from_config(problem.objectives, problem.config)
    archive.add_candidates(candidates)
    return archive.front
