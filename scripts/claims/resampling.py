"""A Monte Carlo test of a stated figure, against the values that validation samples of the population give."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from claims.metrics import Samples, Statistic
from claims.results import ClaimResult, make_result

LEVEL = 0.01
# A further sample is among the 2 lowest or the 2 highest of 400 with probability LEVEL.
SAMPLE_COUNT = 399
_TAIL_RANK = round(LEVEL / 2 * (SAMPLE_COUNT + 1))
_ROUNDING_TOLERANCE = 1e-6


@dataclass(frozen=True)
class SamplingDistribution:
    """A statistic's `true_value` on the fresh rows, and the range `low` to `high` of its estimates at LEVEL."""

    true_value: float
    low: float
    high: float
    standard_error: float

    def recenter(self, true_value: float) -> Self:
        """Return the distribution of the same errors around `true_value`."""
        shift = true_value - self.true_value
        return replace(self, true_value=true_value, low=self.low + shift, high=self.high + shift)

    def check_estimate(self, kind: str, subject: str, estimate: float) -> ClaimResult:
        """Check the claim of `kind` that `estimate` is an estimate of the true value."""
        distance = np.maximum(self.low - estimate, estimate - self.high)
        detail = (
            f"{subject}: stated {estimate:.4f}, fresh {self.true_value:.4f}, "
            f"chance allows {self.low:.4f} to {self.high:.4f}"
        )
        excess = np.fmax(distance / self.standard_error, 0)
        return make_result(kind, distance <= _ROUNDING_TOLERANCE, detail, LEVEL, excess)


def resample_subjects(person_indices: np.ndarray, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return the row indices of SAMPLE_COUNT samples of `row_count` rows, made of whole people.

    `person_indices` gives each row's person, and must be sorted.
    """
    total_row_count = SAMPLE_COUNT * row_count
    rows_per_person = np.bincount(person_indices)
    first_rows = rows_per_person.cumsum() - rows_per_person
    subjects = rng.integers(len(rows_per_person), size=total_row_count)
    lengths = rows_per_person[subjects]
    offsets = first_rows[subjects] - (lengths.cumsum() - lengths)
    row_indices = np.repeat(offsets, lengths)[:total_row_count] + np.arange(total_row_count)
    return row_indices.reshape(SAMPLE_COUNT, row_count)


def compute_distribution(statistic: Statistic, fresh: Samples, resamples: Samples) -> SamplingDistribution:
    """Return the distribution of `statistic` over `resamples`, which were drawn from the rows of `fresh`."""
    with np.errstate(divide="ignore", invalid="ignore"):
        true_value = float(statistic(fresh)[0])
        estimates = statistic(resamples)
    row_count = resamples.labels.shape[1]
    # The true value has sampling error too, in proportion to the sizes of the two samples.
    scale = np.sqrt(1 + row_count / fresh.labels.size)
    errors = np.sort(estimates[np.isfinite(estimates)] - true_value) * scale
    if len(errors) < 2 * _TAIL_RANK:
        return SamplingDistribution(true_value, np.nan, np.nan, np.nan)
    # Estimates of a gap are biased upward, and a figure nearer to the truth than they are is no error.
    low = true_value + min(errors[_TAIL_RANK - 1], 0)
    high = true_value + max(errors[-_TAIL_RANK], 0)
    return SamplingDistribution(true_value, low, high, max(errors.std(), 1 / row_count))
