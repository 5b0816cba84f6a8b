"""One column's table of bins and points."""

from typing import NamedTuple

import numpy as np

from mogecash.utils.typing import Floats, Ints

_MAX_COMPARED_EDGES = 48  # Up to here, comparing a value with every edge is quicker than a binary search.


class PointsTable(NamedTuple):
    """The bins of the input `column_index`.

    `edges` divide its values into levels, as `assign_levels` does, and `level_bins` holds the bin of each level.
    `points`, `row_fractions` and `positive_rates` have an element for each bin; the last two describe the training
    rows. `is_integer` says that every training value was a whole number.
    """

    column_index: int
    edges: Floats
    level_bins: Ints
    points: Ints
    row_fractions: Floats
    positive_rates: Floats
    is_integer: bool

    @property
    def level_points(self) -> Ints:
        """The points of each level."""
        return self.points[self.level_bins]

    def get_row_points(self, features: Floats) -> Ints:
        """Return the points that this column gives each row of `features`."""
        return self.level_points[assign_levels(features[:, self.column_index], self.edges)]


def assign_levels(values: Floats, edges: Floats) -> Ints:
    """Return how many of the ascending `edges` each of `values` reaches, or `len(edges) + 1` if it is NaN."""
    values = np.ascontiguousarray(values, np.float32)
    if len(edges) <= _MAX_COMPARED_EDGES:
        levels = (values >= edges[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
    else:
        levels = np.searchsorted(edges, values, side="right")
    levels[np.isnan(values)] = len(edges) + 1
    return levels
