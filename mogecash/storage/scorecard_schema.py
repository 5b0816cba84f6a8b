"""The schema of a scorecard in front.json."""

from typing import NotRequired, TypedDict


class StoredBin(TypedDict):
    """A bin's values in words, its points, its fraction of the training rows, and their rate of the positive label."""

    text: str
    points: int
    row_fraction: float
    positive_rate: float


class StoredPointsTable(TypedDict):
    """The bins of one column."""

    feature: str
    bins: list[StoredBin]


class StoredScorecard(TypedDict):
    """A scorecard, with the lowest total that is selected in `least`.

    A card of rules has `lines`: its conditions with their points. A binned card has all the other keys.
    """

    lines: NotRequired[list[tuple[str, int]]]
    tables: NotRequired[list[StoredPointsTable]]
    base_points: NotRequired[int]
    base_score: NotRequired[float]
    base_odds: NotRequired[float]
    points_to_double: NotRequired[float]
    least: int
