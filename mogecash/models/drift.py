"""Measures the drift of new rows from those of training, by the population stability index."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mogecash.data.schema import MIN_CATEGORY_COUNT, Feature
from mogecash.metrics.score_intervals import Z_SCORE
from mogecash.utils.typing import Floats, Ints

FALSE_ALARM_RATE = 0.05  # For all the tests of one audit together.
MODERATE_PSI = 0.1
LARGE_PSI = 0.25

# The training distribution of one column: its "edges", "shares" and "row_count".
Bins = dict[str, Any]


@dataclass(frozen=True)
class Drift:
    """An estimate of the population stability index, and the p-value of the hypothesis that nothing changed.

    `root_error` is the standard error of the square root of `psi`, which hardly depends on the true index.
    """

    psi: float
    p_value: float
    root_error: float = 0.0

    def compute_lower_bound(self, test_count: int) -> float:
        """Return the lower end of a 95% interval for `psi`; 0 if the drift may be chance among `test_count` tests."""
        if self.p_value > FALSE_ALARM_RATE / test_count:
            return 0.0
        return max(math.sqrt(self.psi) - Z_SCORE * self.root_error, 0) ** 2

    def classify_severity(self, test_count: int) -> str | None:
        """Return "moderate" or "large", or None if the drift is small or may be chance among `test_count` tests."""
        if self.psi <= MODERATE_PSI or self.p_value > FALSE_ALARM_RATE / test_count:
            return None
        return "large" if self.psi > LARGE_PSI else "moderate"


def compute_bins(values: Floats, feature: Feature | None = None, subject_ids: Ints | None = None) -> Bins:
    """Return the fractions of the training `values` in each decile, or in each category of `feature`.

    Missing values come last. "row_count" is the effective sample size, in which the rows that share one of
    `subject_ids` are one unit.
    """
    if feature and not feature.value_format:
        edges = np.arange(1, len(feature.categories)) - 0.5
    else:
        edges = _compute_decile_edges(values[np.isfinite(values)].astype(float))
    return {
        "edges": edges.tolist(),
        "shares": _compute_bin_fractions(values, edges).round(6).tolist(),
        "row_count": _compute_sample_size(values, subject_ids),
    }


def measure_drift(bins: Bins, values: Floats, subject_ids: Ints | None = None) -> Drift:
    """Compare new `values` with the training `bins`. The rows that share one of `subject_ids` are one unit."""
    fractions = np.array([bins["shares"], _compute_bin_fractions(values, bins["edges"])])
    sample_sizes = np.array([[bins["row_count"]], [_compute_sample_size(values, subject_ids)]])
    fractions = fractions[:, fractions.any(axis=0)]
    root_error = math.sqrt((1 / sample_sizes).sum())
    return Drift(
        _estimate_psi(fractions, sample_sizes), _compute_p_value(fractions, sample_sizes), root_error
    )


def _compute_decile_edges(values: Floats) -> Floats:
    """Return bin edges near the deciles of the finite `values`. There are none if the values are constant."""
    if not len(values) or not np.ptp(values):
        return np.empty(0)
    deciles = np.quantile(values, np.arange(1, 10) / 10, method="lower")
    # Edges lie on a round grid, so that none is one person's value.
    step = 10.0 ** (math.floor(math.log10(np.ptp(deciles) or np.ptp(values))) - 2)
    return np.unique((np.floor(deciles / step + 1e-3) + 0.5) * step)[: len(values) // MIN_CATEGORY_COUNT]


def _estimate_psi(fractions: Floats, sample_sizes: Ints) -> float:
    """Return the index between two samples' `fractions`, less the part that sampling error adds on average."""
    # An empty bin counts as half a row, or as the other sample's fraction if that is less.
    train_fractions, new_fractions = np.maximum(
        fractions, np.minimum(0.5 / sample_sizes, fractions.max(axis=0))
    )
    psi = (new_fractions - train_fractions) @ np.log(new_fractions / train_fractions)
    pooled_fractions = (fractions * sample_sizes).sum(axis=0) / sample_sizes.sum()
    # A bin adds about this variance, unless it is so rare that it is nearly always empty.
    bias = np.minimum((1 / sample_sizes).sum(), pooled_fractions) @ (1 - pooled_fractions)
    return max(float(psi - bias), 0.0)


def _compute_p_value(fractions: Floats, sample_sizes: Ints) -> float:
    """Return the smallest p-value of Fisher's exact tests of each bin and each cumulative fraction, times their number.

    Unlike a chi-squared test, that holds for a few rows and for rare bins.
    """
    from scipy.stats import hypergeom  # Slow to import, and only audits of a model need it.

    cumulative_fractions = fractions.cumsum(axis=1)[:, 1:-2]
    counts = np.rint(np.hstack([fractions, cumulative_fractions]).clip(0, 1) * sample_sizes).astype(int)
    parameters = sample_sizes.sum(), counts.sum(axis=0), sample_sizes[1, 0]
    tails = np.r_[hypergeom.cdf(counts[1], *parameters), hypergeom.sf(counts[1] - 1, *parameters)]
    return min(float(tails.min()) * len(tails), 1.0)


def _compute_sample_size(values: Floats, subject_ids: Ints | None) -> int:
    """Return the effective number of `values`, if those that share one of `subject_ids` are one unit."""
    if subject_ids is None:
        return len(values)
    return round(len(values) ** 2 / float((np.bincount(subject_ids) ** 2).sum()))


def _compute_bin_fractions(values: Floats, edges: Floats) -> Floats:
    bin_indices = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
    return np.bincount(bin_indices, minlength=len(edges) + 2) / len(values)
