"""Standardises the columns that trees take as inputs."""

from typing import NamedTuple, Self

import numpy as np

from mogecash.utils.typing import Floats

_MAX_IGNORED_MEAN = 0.25  # In standard deviations. A smaller mean is not subtracted, which shortens formulas.


class ColumnScaler(NamedTuple):
    """Transforms each column to (column - center) / scale."""

    centers: Floats
    scales: Floats

    @classmethod
    def from_features(cls, features: Floats, weights: Floats) -> Self:
        """Fit a scaler to `features`, whose rows have `weights`.

        A binary column becomes 0 and 1. Any other gets unit variance about a round number near its mean.
        """
        features = features.astype(float)
        minimums = features.min(axis=0)
        maximums = features.max(axis=0)
        is_binary = ((features == minimums) | (features == maximums)).all(axis=0)
        means = np.average(features, axis=0, weights=weights)
        stds = np.sqrt(np.average((features - means) ** 2, axis=0, weights=weights))
        scales = np.where(is_binary, maximums - minimums, stds)
        scales[scales == 0] = 1
        centers = [_round_center(mean, scale) for mean, scale in zip(means.tolist(), scales, strict=True)]
        return cls(np.where(is_binary, minimums, centers), scales)

    def standardize_columns(self, features: Floats) -> Floats:
        """Return `features` standardised and transposed, in the shape (columns, rows)."""
        return ((features - self.centers) / self.scales).T


def _round_center(mean: float, scale: float) -> float:
    """Return `mean` rounded to the leading digit of `scale`, or 0 if it is small beside `scale`."""
    if abs(mean) > _MAX_IGNORED_MEAN * scale:
        return round(mean, -int(np.floor(np.log10(scale))))
    return 0
