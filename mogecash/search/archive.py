"""The non-dominated candidates of a search, from which its front is selected."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from mogecash.config.run_config import RunConfig
from mogecash.evaluation.objectives import Objectives, compute_non_dominated_mask
from mogecash.evaluation.records import Candidate
from mogecash.utils.typing import Floats


class ParetoArchive:
    """Every candidate that no other dominates on `objectives`, with its row of `losses`.

    Parameters
    ----------
    objectives : Objectives
    front_size : int
        The most candidates in `front`.
    keeps_dominated : bool
        Whether every candidate is retained, as for a baseline, which is judged by its whole set.
    keeps_trivial : bool
        Whether `front` may hold candidates that are hardly better than a constant prediction.
    """

    def __init__(
        self,
        objectives: Objectives,
        front_size: int = RunConfig.front_size,
        keeps_dominated: bool = False,
        keeps_trivial: bool = False,
    ) -> None:
        self.objectives = objectives
        self.candidates: list[Candidate] = []
        self.losses: Floats = np.empty((0, len(objectives.names)))
        self._front_size = front_size
        self._keeps_dominated = keeps_dominated
        self._keeps_trivial = keeps_trivial or keeps_dominated

    @classmethod
    def from_config(cls, objectives: Objectives, config: RunConfig) -> "ParetoArchive":
        """Return an empty archive on `objectives` for a run with `config`."""
        return cls(objectives, config.front_size, config.is_baseline, config.allows_constant_models)

    def __len__(self) -> int:
        return len(self.candidates)

    def add_candidates(self, candidates: Sequence[Candidate]) -> None:
        """Add `candidates`. The result does not depend on their order, so a journal in any order reproduces it."""
        if not candidates:
            return
        pooled = [*self.candidates, *candidates]
        losses = np.vstack([self.losses, compute_losses(self.objectives, candidates)])
        if self._keeps_dominated:
            indices = sorted(range(len(pooled)), key=lambda index: pooled[index].configuration)
        else:
            indices = _select_non_dominated(pooled, losses)
        self.candidates = [pooled[index] for index in indices]
        self.losses = losses[indices]
        for cached_name in "front", "hypervolume":
            self.__dict__.pop(cached_name, None)

    def filter_non_dominated(self, candidates: Sequence[Candidate]) -> tuple[Candidate, ...]:
        """Return the `candidates` that no archived candidate weakly dominates."""
        columns = zip(
            np.ascontiguousarray(self.losses.T), compute_losses(self.objectives, candidates).T, strict=True
        )
        is_no_worse = [archived_losses <= new_losses[:, None] for archived_losses, new_losses in columns]
        is_dominated = np.all(is_no_worse, axis=0).any(axis=1)
        return tuple(candidates[index] for index in np.flatnonzero(~is_dominated).tolist())

    @cached_property
    def hypervolume(self) -> float:
        """The hypervolume of all the candidates."""
        return self.objectives.compute_hypervolume(self.losses)

    @property
    def best_value(self) -> float | None:
        """The best value of the primary objective, or None if the archive is empty."""
        if not self.candidates:
            return None
        index = self.objectives.primary_index
        return float(self.objectives.metrics[index].to_loss(self.losses[:, index].min()))

    @cached_property
    def front(self) -> list[Candidate]:
        """A diverse selection of the candidates, in order of the first objective, best first."""
        if not self.candidates:
            return []
        objectives = self.objectives
        indices = np.arange(len(self)) if self._keeps_trivial else objectives.select_nontrivial(self.losses)
        indices = indices[objectives.select_front(self.losses[indices], self._front_size)]
        order = np.lexsort((indices, self.losses[indices, objectives.primary_index], self.losses[indices, 0]))
        return [self.candidates[index] for index in indices[order]]


def compute_losses(objectives: Objectives, candidates: Sequence[Candidate]) -> Floats:
    """Return a row of losses on `objectives` for each of `candidates`."""
    return objectives.to_losses(np.array([candidate.objective_values for candidate in candidates]))


def _select_non_dominated(candidates: Sequence[Candidate], losses: Floats) -> list[int]:
    """Return the indices of the non-dominated `candidates`, in order of their `losses`.

    Of equal ones, that with the fewest members stays, so an ensemble displaces no fit that it only matches.
    """
    indices_by_losses: dict[tuple[float, ...], list[int]] = {
        tuple(row): [] for row in losses[compute_non_dominated_mask(losses)].tolist()
    }
    for index, row in enumerate(map(tuple, losses.tolist())):
        if row in indices_by_losses:
            indices_by_losses[row].append(index)

    def get_simplicity(index: int) -> tuple[int, str]:
        return len(candidates[index].members), candidates[index].configuration

    return [
        indices[0] if len(indices) == 1 else min(indices, key=get_simplicity)
        for _, indices in sorted(indices_by_losses.items())
    ]
