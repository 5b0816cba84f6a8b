"""Synthetic rows on which an export is checked, written in the notations of the training table."""

from datetime import timedelta, timezone
from typing import Any

import numpy as np
import pandas as pd

from mogecash.data import notation
from mogecash.data.notation import ValueFormat
from mogecash.data.schema import Feature
from mogecash.models.background import build_background_rows
from mogecash.models.export.cells import CURRENCY_AND_PERCENT
from mogecash.models.saved import ModelBundle
from mogecash.utils.typing import Floats

ROW_COUNT = 400
_MISSING_FRACTION = 0.03
_TYPICAL_CATEGORY_FRACTION = 0.7  # The other rows draw uniformly from all labels, and an unseen one.
_RESPELLED_FRACTION = 0.2
# Days since the spreadsheet epoch, within the years that have four digits.
_MIN_DAY = -300_000
_MAX_DAY = 2_958_000
_YEAR_LAST_FORMATS = {
    notation.MONTH_FIRST: ["%m/%d/%Y", "%m/%d/%Y %I:%M %p", "%m-%d-%y"],
    notation.DAY_FIRST: ["%d/%m/%Y", "%d.%m.%Y %H:%M:%S", "%d-%m-%y"],
}
_ISO_FORMATS = ["%Y-%m-%d", "%Y-%m-%d %H:%M:%S%z", "%Y-%m-%dT%H:%M:%S.%fZ"]


def make_trial_table(models: ModelBundle, seed: int, decimal_mark: str | None) -> pd.DataFrame:
    """Return rows for `models` with round numbers, missing values and unseen categories, but no person's row.

    Numbers are floats if `decimal_mark` is None. Otherwise they are text, with that mark where the notation allows it.
    """
    rng = np.random.default_rng(seed)
    features = models.schema.features
    background = models.metadata.background
    samples = (
        build_background_rows(background).T if background else rng.lognormal(1, 2, (len(features), ROW_COUNT))
    )
    columns: dict[str, Any] = {}
    for feature, sample in zip(features, samples, strict=True):
        values = rng.choice(sample, ROW_COUNT).astype(float)
        if not feature.value_format:
            columns[feature.name] = _write_categories(feature, values, rng)
            continue
        values = _draw_quantities(feature, values, rng)
        if feature.value_format.is_date:
            columns[feature.name] = _write_dates(values, feature.value_format, rng)
        elif decimal_mark:
            columns[feature.name] = [
                _write_number(value, feature.value_format, decimal_mark) for value in values
            ]
        else:
            columns[feature.name] = values
    return pd.DataFrame(columns)


def _write_categories(feature: Feature, codes: Floats, rng: np.random.Generator) -> list[str]:
    labels = [*feature.categories, *feature.merged_categories, *feature.missing_labels, "", "never seen"]
    is_typical = (codes < len(feature.categories)) & (rng.random(ROW_COUNT) < _TYPICAL_CATEGORY_FRACTION)
    indices = np.where(is_typical, codes, rng.integers(len(labels), size=ROW_COUNT)).astype(int)
    texts = [labels[index] for index in indices]
    for row in np.flatnonzero(rng.random(ROW_COUNT) < _RESPELLED_FRACTION):
        if texts[row].isascii() and texts[row].isprintable() and "  " not in texts[row]:
            texts[row] = " " + texts[row].upper().replace(" ", "  ")
    return texts


def _draw_quantities(feature: Feature, values: Floats, rng: np.random.Generator) -> Floats:
    assert feature.value_format
    if feature.binarize_threshold is not None:
        values = np.round(feature.binarize_threshold + rng.integers(-2, 3, ROW_COUNT), 6)
    if not feature.value_format.is_date:
        digit_counts = rng.integers(1, 7, ROW_COUNT)
        values = np.array(
            [float(f"{value:.{count}g}") for value, count in zip(values, digit_counts, strict=True)]
        )
        if feature.value_format.convention == notation.THOUSANDS:
            values = values.round(2)
    missing_values = rng.choice([np.nan, *feature.missing_codes], ROW_COUNT)
    return np.where(rng.random(ROW_COUNT) < _MISSING_FRACTION, missing_values, values)


def _write_number(value: float, number_notation: ValueFormat, decimal_mark: str) -> str:
    if np.isnan(value):
        return ""
    convention = number_notation.convention
    unit = number_notation.unit
    if unit == "%":
        value /= number_notation.percent_scale
    decimal_mark = {notation.POINT: ".", notation.COMMA: ","}.get(convention, decimal_mark)
    # Under DECIMALS, 1,234 is not a thousand.
    text = f"{value:.12g}" if convention == notation.DECIMALS else f"{value:,.12g}"
    if convention == notation.THOUSANDS:
        text = f"{value:,.2f}".removesuffix(".00")
    if decimal_mark == ",":
        text = text.translate(str.maketrans(".,", ",."))
    if not unit:
        return text
    return unit + text if unit in CURRENCY_AND_PERCENT and unit != "%" else f"{text} {unit}"


def _write_dates(days: Floats, date_notation: ValueFormat, rng: np.random.Generator) -> list[str]:
    formats = _ISO_FORMATS + _YEAR_LAST_FORMATS.get(date_notation.convention, [])
    epoch = pd.Timestamp(notation.EPOCH, tz="UTC")
    texts = []
    for day in days:
        if np.isnan(day):
            texts.append("")
            continue
        zone = timezone(timedelta(minutes=30 * int(rng.integers(-20, 21))))
        moment = epoch.to_pydatetime() + timedelta(days=float(np.clip(day, _MIN_DAY, _MAX_DAY)))
        texts.append(moment.astimezone(zone).strftime(str(rng.choice(formats))))
    return texts
