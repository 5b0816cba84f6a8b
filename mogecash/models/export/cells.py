"""The formats of numbers and dates that exports parse, and the names of an export's inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from mogecash.data import notation
from mogecash.data.notation import ValueFormat
from mogecash.data.schema import Feature
from mogecash.utils.text import format_list

OUTPUTS = ("score", "probability", "prediction")
UNREADABLE = -1e250  # What a parser returns for a cell that it cannot read exactly as `predict` does.
PADDING = " \t\r\n\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}"
DIGITS = "0123456789"
CURRENCY_AND_PERCENT = "$€£¥₹%"
ASCII = "".join(map(chr, range(32, 127)))

# What a date parser returns. The year is NaN for a missing date, and may be UNREADABLE. Absent fields are 0.
DATE_FIELDS = (
    *("year", "month", "day", "hour", "minute", "second", "millisecond"),
    *("is_short_year", "is_am", "is_pm", "is_west", "zone_hour", "zone_minute"),
)
MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
UTC_NAMES = ("z", "utc", "gmt")


@dataclass(frozen=True)
class NumericColumn:
    """A column of numbers or dates, with the notation inferred in training and the texts that mean missing."""

    name: str
    notation: ValueFormat
    missing_labels: tuple[str, ...]


def list_month_spellings(month: int) -> list[str]:
    """Return the lower-case names of `month`, which counts from 1."""
    name = MONTH_NAMES[month - 1]
    spellings = [name, name[:3]]
    if name == "september":
        spellings.append("sept")
    return list(dict.fromkeys(spellings))


def get_date_separators(date_notation: ValueFormat) -> str:
    """Return the separators of numeric dates with the year last. There are none if their order is unknown."""
    return {notation.MONTH_FIRST: "-/", notation.DAY_FIRST: "-/."}.get(date_notation.convention, "")


def is_text_input(feature: Feature) -> bool:
    """Return whether an ONNX file takes `feature` as a string."""
    return not feature.value_format or feature.value_format.is_date


def assign_onnx_names(features: Sequence[Feature]) -> dict[str, str]:
    """Return the ONNX input of each of `features`, by column. An input cannot have the name of an output."""
    input_names = {feature.name: feature.name for feature in features}
    for name in OUTPUTS:
        if name in input_names:
            reserved_names = set(chain(OUTPUTS, input_names.values()))
            while input_names[name] in reserved_names:
                input_names[name] = f"data.{input_names[name]}"
    return input_names


def list_usage_notes(features: Sequence[Feature], suffix: str) -> list[str]:
    """Return what the user of a file with `suffix` needs to know to run it on `features`."""
    notes = ["It matched the model on trial rows, written as the training table was."]
    if suffix == ".sql":
        notes.append(
            "Run it on a table or view named data. It returns that table's columns, then score, probability "
            "and prediction, which are NULL for a row with a cell that it cannot read."
        )
        repeated_names = [feature.name for feature in features if feature.name.lower() in OUTPUTS]
        if repeated_names:
            notes.append(
                f"The result has {format_list(repeated_names)} twice. The last three columns are the model's."
            )
        return notes
    notes.append(
        "Give it numbers as float32, and categories and dates as text. "
        "A row with a cell that it cannot read gets a NaN score and an empty prediction."
    )
    percentages = [
        feature.name for feature in features if feature.value_format and feature.value_format.unit == "%"
    ]
    if percentages:
        notes.append(f"Give {format_list(percentages)} as shares, so that 12% is 0.12.")
    for name, input_name in assign_onnx_names(features).items():
        if name != input_name:
            notes.append(f"The input for the column {name!r} is called {input_name!r}.")
    return notes
