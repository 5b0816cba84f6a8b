"""Describes a fitted binned scorecard in words, as plain data for front.json."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from mogecash.data.schema import MISSING_CATEGORY, RARE_CATEGORY, Feature
from mogecash.learners.binned_scorecard import BinnedScorecard, PointsTable
from mogecash.learners.binned_scorecard.edges import convert_to_date
from mogecash.learners.binned_scorecard.tables import assign_levels

_DECIMALS = 4
_BLANK_TEXT = "blank"
_OTHER_TEXT = "any other value"


def describe_binned_scorecard(
    scorecard: BinnedScorecard, features: Sequence[Feature], threshold: float
) -> dict[str, Any]:
    """Return the tables of `scorecard`, the widest in points first, its scale, and the total that passes `threshold`.

    `features` has an element for each input of `scorecard`.
    """
    tables = sorted(scorecard.tables_, key=lambda table: -table.points.max())
    return {
        "tables": [_describe_table(table, features[table.column_index]) for table in tables],
        "base_points": scorecard.base_points_,
        "base_score": float(scorecard.base_score),
        "base_odds": float(scorecard.base_odds),
        "points_to_double": float(scorecard.points_to_double),
        "least": scorecard.find_min_points(threshold),
    }


def _describe_table(table: PointsTable, feature: Feature) -> dict[str, Any]:
    format_bins = _format_category_bins if feature.categories else _format_range_bins
    bins = [
        {
            "text": ", or ".join(phrases),
            "points": int(table.points[bin_index]),
            "row_fraction": round(float(table.row_fractions[bin_index]), _DECIMALS),
            "positive_rate": round(float(table.positive_rates[bin_index]), _DECIMALS),
        }
        for bin_index, phrases in format_bins(table, feature).items()
    ]
    return {"feature": feature.name, "bins": bins}


def _format_range_bins(table: PointsTable, feature: Feature) -> dict[int, list[str]]:
    """Return the phrases of each bin of the numeric `feature`, by bin index, in ascending order of its values."""
    *range_bins, blank_bin = table.level_bins.tolist()
    last_levels = np.flatnonzero(np.diff(range_bins))
    edges = table.edges[last_levels]
    if not len(edges):
        texts = ["any value"]
    elif feature.binarize_threshold is not None:
        texts = _format_binarized_ranges(feature, feature.binarize_threshold)
    elif feature.is_date:
        texts = _format_date_ranges(edges.tolist())
    else:
        texts = _format_number_ranges(list(edges), table.is_integer)
    phrases = {range_bins[level]: [text] for level, text in zip([*last_levels, -1], texts, strict=True)}
    phrases.setdefault(blank_bin, []).extend(_list_blank_phrases(feature))
    return phrases


def _format_number_ranges(edges: Sequence[Any], is_integer: bool) -> list[str]:
    texts = ["0 or less" if is_integer and edges[0] == 1 else f"under {_format_number(edges[0])}"]
    for start, stop in pairwise(edges):
        start_text = _format_number(start)
        if not is_integer:
            texts.append(f"{start_text} to under {_format_number(stop)}")
        elif stop - start == 1:
            texts.append(start_text)
        else:
            texts.append(f"{start_text} to {int(_format_number(stop)) - 1}")
    return [*texts, f"{_format_number(edges[-1])} or more"]


def _format_date_ranges(edges: Sequence[float]) -> list[str]:
    middle_texts = [
        f"{convert_to_date(start)} to {convert_to_date(stop - 1)}" for start, stop in pairwise(edges)
    ]
    return [f"before {convert_to_date(edges[0])}", *middle_texts, f"{convert_to_date(edges[-1])} or later"]


def _format_binarized_ranges(feature: Feature, threshold: float) -> list[str]:
    rounded = float(f"{threshold:.12g}")
    is_strict = rounded < threshold  # The threshold of a test such as `> 62` is the next double.
    if feature.is_date:
        return _format_date_ranges([rounded + is_strict])
    if is_strict:
        return [f"{_format_number(rounded)} or less", f"over {_format_number(rounded)}"]
    return _format_number_ranges([rounded], is_integer=False)


def _format_category_bins(table: PointsTable, feature: Feature) -> dict[int, list[str]]:
    """Return the phrases of each bin of the categorical `feature`, by bin index, in ascending order of points."""
    codes = np.arange(len(feature.categories), dtype=float)
    code_bins = table.level_bins[assign_levels(codes, table.edges)].tolist()
    bins_by_category = dict(zip(feature.categories, code_bins, strict=True))
    uncoded_bin = int(table.level_bins[-1])
    blank_bin = bins_by_category.pop(MISSING_CATEGORY, uncoded_bin)
    other_bin = bins_by_category.pop(RARE_CATEGORY, uncoded_bin)
    for merged_set in feature.merged_sets or [feature.merged_categories]:
        stored_category = next((category for category in merged_set if category in bins_by_category), None)
        if stored_category is not None:
            bins_by_category |= dict.fromkeys(merged_set, bins_by_category[stored_category])

    phrases: dict[int, list[str]] = {}
    for bin_index in np.argsort(table.points, kind="stable").tolist():
        names = [_quote_category(name) for name, index in bins_by_category.items() if index == bin_index]
        phrases[bin_index] = []
        if names:
            phrases[bin_index].append(f"is {'one of ' if len(names) > 1 else ''}{', '.join(names)}")
    phrases[blank_bin] += _list_blank_phrases(feature)
    phrases[other_bin].append(_OTHER_TEXT)
    return phrases


def _list_blank_phrases(feature: Feature) -> list[str]:
    """Return a phrase for a blank, and one for each value that `feature` reads as a blank."""
    format_code = convert_to_date if feature.is_date else _format_number
    codes = [str(format_code(code)) for code in feature.missing_codes]
    return [
        _BLANK_TEXT,
        *(f"the code {code}" for code in [*codes, *map(_quote_category, feature.missing_labels)]),
    ]


def _quote_category(name: str) -> str:
    """Return `name`, in quotes if it could be read as several categories or as one of the card's own phrases."""
    is_ambiguous = "," in name or name.startswith(("or ", "one of ")) or name in (_BLANK_TEXT, _OTHER_TEXT)
    return f'"{name}"' if is_ambiguous else name


def _format_number(number: Any) -> str:
    """Return the shortest digits that identify `number` in its own precision."""
    return np.format_float_positional(number, trim="-")
