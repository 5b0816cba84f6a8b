"""The result of checking one claim."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class ClaimResult:
    """One checked claim. The summary has a line for each `kind`.

    `level` is the probability that a true claim fails by chance, which is 0 for an exact claim.
    `excess` is the distance of a failed statistical claim beyond its limit, in standard errors.
    """

    kind: str
    status: Literal["passed", "failed", "refused"]
    detail: str = ""
    level: float = 0.0
    excess: float = 0.0


def make_result(kind: str, holds: bool, detail: str, level: float = 0.0, excess: float = 0.0) -> ClaimResult:
    """Return the result of a claim of `kind`, which passed if `holds` is true."""
    return ClaimResult(kind, "passed" if holds else "failed", detail, level, float(excess))


def compare_arrays(
    kind: str, subject: str, actual: np.ndarray, expected: np.ndarray, tolerance: float | np.ndarray = 0.0
) -> ClaimResult:
    """Check the exact claim that `actual` is within `tolerance` of `expected`. NaN equals only NaN."""
    actual = np.asarray(actual, dtype=float)
    expected = np.asarray(expected, dtype=float)
    if actual.shape != expected.shape:
        return make_result(kind, False, f"{subject}: the shape is {actual.shape}, expected {expected.shape}")
    differs = ~np.isclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)
    detail = f"{subject}: {differs.sum()} of {differs.size} values differ"
    if differs.any():
        detail += f"; the first is {actual[differs][0]:.7g}, expected {expected[differs][0]:.7g}"
    return make_result(kind, not differs.any(), detail)
