"""The column to predict, and which of its labels is the positive one: the favourable outcome."""

import operator
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mogecash.data.column import Column
from mogecash.data.notation import FALSE_WORDS, MISSING_NUMBER_MARKERS, TRUE_WORDS
from mogecash.data.table import Table
from mogecash.utils.errors import InputError, make_positive_label_error
from mogecash.utils.text import format_list
from mogecash.utils.typing import Bools, Floats, Ints

FAVORABLE_WORDS = re.compile(
    r"good|approved?|accept(ed)?|pass(ed)?|granted|hired|admit(ted)?|repaid|favou?rable|>=? ?\$?\d+k"
)
UNFAVORABLE_WORDS = re.compile(r"bad|deny|denied|declined?|reject(ed)?|refused?|fail(ed)?|unfavou?rable")
FALSE_LABELS = (*FALSE_WORDS, "-1")

# In a column of outcomes, these say that the outcome is not known.
_PENDING_WORDS = ("pending", "tbd", "not known", "not yet known", "no outcome", "unobserved", "censored")
# Beside a bad outcome, a refusal marks a person whose outcome was never seen.
_BAD_OUTCOME_WORDS = re.compile(r"bad|default(ed)?|charged?[ _-]?off|delinquent|late")
_REFUSAL_WORDS = re.compile(r"denied|declined?|reject(ed)?|refused|not[ _](approved|funded|booked|hired)")
_COMPARISON = re.compile(r"\s*(?P<operator>[<>]=?)\s*(?P<bound>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")
_OPERATORS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}
_NEGATED_OPERATORS = {">=": "<", ">": "<=", "<=": ">", "<": ">="}
_MAX_CLASSES = 1000
_MAX_NOMINAL_CLASS_COUNT = 4  # For a numeric target with more values, errors suggest a comparison.
_MAX_JOINED_CLASS_COUNT = 3  # A negative label of more classes is written as "not" and the positive label.


class Outcomes(NamedTuple):
    """Whether each row has the positive label, and whether it has an outcome at all."""

    y: Bools
    is_labeled: Bools


@dataclass(frozen=True)
class Target:
    """The binary labels of the column `name`.

    Unless `is_positive_label_explicit`, the favourable label is unknown, and rates only count `positive_label`.
    """

    name: str
    positive_label: str
    negative_label: str
    # For a column with more than two classes, those that each label stands for.
    positive_classes: tuple[str, ...] = ()
    negative_classes: tuple[str, ...] = ()
    is_comparison: bool = False  # Whether `positive_label` is a comparison, such as ">=10".
    is_positive_label_explicit: bool = True

    @property
    def labels(self) -> tuple[str, str]:
        """The negative and the positive label."""
        return self.negative_label, self.positive_label

    def is_score(self, column: Column) -> bool:
        """Return whether the predictions in `column` are scores, and not decisions."""
        classes = (*self.labels, *self.positive_classes, *self.negative_classes)
        return (
            bool(column.value_format)
            and len(column.counts) > 2
            and bool((column.match_labels(classes) < 0).any())
        )

    def classify_rows(self, column: Column) -> Ints:
        """Return 1 for each row of `column` that holds a positive label, 0 if negative, and -1 if neither."""
        positive_labels = (self.positive_label, *self.positive_classes)
        label_indices = column.match_labels((*positive_labels, self.negative_label, *self.negative_classes))
        classes = np.where(label_indices < 0, -1, label_indices < len(positive_labels))
        comparison = _COMPARISON.fullmatch(self.positive_label) if self.is_comparison else None
        if not comparison:
            return classes
        numbers = column.get_numbers()
        is_number = (label_indices < 0) & ~np.isnan(numbers)
        return np.where(is_number, _apply_comparison(comparison, numbers), classes)

    def encode_labels(self, table: Table, column_name: str | None = None) -> Bools:
        """Return whether each row of `table` is positive, by the target or by the other column `column_name`.

        Every row must have a label.
        """
        name = self.name if column_name is None else column_name
        require_labels(table[name], name, self.positive_label)
        return self._encode_rows(table, column_name, np.ones(len(table), bool))

    def read_outcomes(self, table: Table, column_name: str | None = None) -> Outcomes:
        """Return the outcomes of `table`, in the target or in the other column `column_name`. Some may be missing."""
        column = table[self.name if column_name is None else column_name]
        is_labeled = (self.classify_rows(column) >= 0) | ~_find_missing_outcomes(column, ())
        return Outcomes(self._encode_rows(table, column_name, is_labeled) & is_labeled, is_labeled)

    def _encode_rows(self, table: Table, column_name: str | None, is_labeled: Bools) -> Bools:
        """Return the result of `encode_labels`, which is meaningful only for the rows marked in `is_labeled`."""
        name = self.name if column_name is None else column_name
        column = table[name]
        classes = np.where(is_labeled, self.classify_rows(column), 0)
        if name != self.name and is_labeled.any() and (self.is_comparison or (classes < 0).any()):
            word_indices = column.match_labels(TRUE_WORDS + FALSE_WORDS)
            if (word_indices[is_labeled] >= 0).all():
                return self._encode_booleans(word_indices < len(TRUE_WORDS), name)
        if (classes >= 0).all():
            return classes == 1
        row_index = int(classes.argmin())
        alternative = "" if column_name is None else ", or 0 and 1"
        raise InputError(
            f"Column {name!r} holds {column.get_cell(row_index)!r} in data row {row_index + 1}, which is neither "
            f"{self.positive_label!r} nor {self.negative_label!r}. Use those labels in every row{alternative}."
        )

    def _encode_booleans(self, is_true: Bools, column_name: str) -> Bools:
        """Return whether each row of the boolean column `column_name`, given as `is_true`, is positive."""
        if not (self.is_positive_label_explicit or _is_spelling_of(self.positive_label, TRUE_WORDS)):
            raise make_positive_label_error(f"What 1 and 0 mean in {column_name!r}", self.labels)
        # True means the label that is itself a word for true, if there is one, and otherwise the positive label.
        is_inverted = _is_spelling_of(self.positive_label, FALSE_LABELS) and _is_spelling_of(
            self.negative_label, TRUE_WORDS
        )
        return is_true != is_inverted


def choose_target(table: Table, target: str | None, positive: str | None) -> Target:
    """Return the labels of the column `target` of `table`, or of its last column if `target` is None.

    `positive` is a label, labels separated by commas, or a comparison such as ">=10". None infers the label.
    Rows without an outcome are ignored.
    """
    name = _choose_last_column(table, positive) if target is None else table.find_column_name(target)
    is_labeled = find_labeled_rows(table[name], positive)
    if not is_labeled.any():
        raise InputError(f"The target {name!r} has no label in any row. Choose another with --target.")
    column = table[name].take_rows(is_labeled)
    if len(column.counts) == 1:
        rows = "every row" if is_labeled.all() else "every row with an outcome"
        raise InputError(f"The target {name!r} is {column.get_cell(0)!r} in {rows}. It needs two classes.")
    if positive is not None:
        explicit_target = _build_explicit_target(column, name, positive)
        _check_no_refusals(explicit_target)
        return explicit_target
    if len(column.counts) > 2:
        raise InputError(_describe_too_many_classes(column, name))
    return _infer_binary_target(column, name)


def find_labeled_rows(column: Column, positive: str | None) -> Bools:
    """Return whether each row of the `column` of outcomes has one.

    A marker such as NA or "pending" is no outcome, unless the comma-separated `positive` lists it or `column` has
    only two values.
    """
    if len(column.counts) <= 2:
        return column.get_ranks() >= 0
    return ~_find_missing_outcomes(column, (positive or "").lower().split(","))


def require_labels(column: Column, name: str, positive: str | None) -> None:
    """Raise an InputError if the `column` called `name` has a blank, or a marker that `positive` does not list."""
    # A decision can be pending, and is then not the favourable one.
    is_labeled = find_labeled_rows(column, ",".join([positive or "", *_PENDING_WORDS]))
    unlabeled_indices = np.flatnonzero(~is_labeled)
    if len(unlabeled_indices):
        raise InputError(
            f"Column {name!r} has no label in {len(unlabeled_indices):,} of {len(column.codes):,} rows, "
            f"first in data row {unlabeled_indices[0] + 1}. Fill in or remove those rows."
        )


def _find_missing_outcomes(column: Column, valid_labels: Collection[str]) -> Bools:
    """Return whether each row of `column` is blank, or holds a marker that is not among `valid_labels`."""
    markers = [
        marker
        for marker in (*MISSING_NUMBER_MARKERS, *_PENDING_WORDS)
        if marker != "none" and marker not in valid_labels
    ]
    return (column.get_ranks() < 0) | (column.match_labels(markers) >= 0)


def _check_no_refusals(target: Target) -> None:
    """Raise an InputError if `target` would count people who were refused as having had a bad outcome."""
    classes = target.negative_classes
    bad_outcomes = [label for label in classes if _BAD_OUTCOME_WORDS.fullmatch(label.lower())]
    refusals = [label for label in classes if _REFUSAL_WORDS.fullmatch(label.lower())]
    if bad_outcomes and refusals:
        raise InputError(
            f"The target {target.name!r} would count {refusals[0]!r} as an outcome like {bad_outcomes[0]!r}. If those "
            f"rows have no outcome, add --missing {shlex.quote(f'{target.name}={refusals[0]}')}. "
            f"If they do, write them as {bad_outcomes[0]!r}."
        )


def _is_spelling_of(label: str, words: tuple[str, ...]) -> bool:
    return bool(Column.from_text([label]).match_labels(words)[0] >= 0)


def _apply_comparison(comparison: re.Match[str], numbers: Floats) -> Bools:
    return _OPERATORS[comparison["operator"]](numbers, float(comparison["bound"]))


def _choose_last_column(table: Table, positive: str | None) -> str:
    """Return the name of the last non-empty column of `table`. Without `positive`, it must have two values."""
    last_name = next((name for name in reversed(table.names) if len(table[name].counts)), table.names[-1])
    last_column = table[last_name]
    if positive is not None or len(last_column.counts) == 2:
        return last_name
    binary_names = [name for name in table.names if len(table[name].counts) == 2]
    hint = "No column has two values."
    if binary_names:
        hint = f"Columns with two values: {format_list(binary_names, 20)}."
    if len(last_column.counts) > 2:
        hint += f" Or keep the last column. {_describe_too_many_classes(last_column, last_name)}"
    raise InputError(f"Name the column to predict with --target: the last does not have two values. {hint}")


def _describe_too_many_classes(column: Column, name: str) -> str:
    """Return an error message for the target `column` called `name`, with an example of --positive."""
    labels = column.get_labels(slice(_MAX_CLASSES))
    if column.value_format and len(labels) > _MAX_NOMINAL_CLASS_COUNT:
        numbers = column.get_numbers()
        median = np.quantile(numbers[numbers > numbers.min()], 0.5, method="lower")
        return (
            f"{name!r} is a grade or an amount, with {len(column.counts):,} values from {numbers.min():g} to "
            f"{numbers.max():g}, not a label with two. "
            f"Say which are favourable, as in --positive '>={median:g}'."
        )
    example = ",".join(labels[:2])[:60]
    return (
        f"{name!r} has {len(column.counts):,} classes ({format_list(labels, 6)}), and a target needs two. "
        f"Say which are favourable, as in --positive {example!r}. "
        f"If a class means that the outcome is not known, name it with --missing {shlex.quote(name)}=CLASS."
    )


def _infer_binary_target(column: Column, name: str) -> Target:
    """Return the target of a two-valued `column`. Positive is a favourable word, else true, else the rarer label."""
    labels = column.get_labels()
    keys = Column.from_text(labels).values.keys.to_pylist()
    is_candidate = [
        bool(FAVORABLE_WORDS.fullmatch(key) or UNFAVORABLE_WORDS.fullmatch(other_key))
        for key, other_key in zip(keys, reversed(keys), strict=True)
    ]
    is_explicit = sum(is_candidate) == 1
    if not is_explicit:
        is_candidate = [_is_spelling_of(label, TRUE_WORDS) for label in labels]
    rarer_index = int(column.counts[1] <= column.counts[0])
    positive_index = is_candidate.index(True) if sum(is_candidate) == 1 else rarer_index
    return Target(
        name, labels[positive_index], labels[1 - positive_index], is_positive_label_explicit=is_explicit
    )


def _build_explicit_target(column: Column, name: str, positive: str) -> Target:
    """Return the target of the `column` called `name`, with the positive classes that `positive` selects."""
    labels = column.get_labels(slice(_MAX_CLASSES))
    # A label is matched literally first, since it may itself look like a comparison or contain a comma.
    positive_indices = Column.from_text([positive]).match_labels(labels)
    comparison = _COMPARISON.fullmatch(positive)
    if positive_indices[0] < 0 and column.value_format and comparison:
        is_positive = _apply_comparison(comparison, column.get_numbers())
        if is_positive.all() or not is_positive.any():
            quantifier = "every" if is_positive.any() else "no"
            raise InputError(
                f"--positive {positive!r} holds for {quantifier} row of {name!r}. Choose another bound."
            )
        if len(labels) > 2:
            symbol, bound = comparison.groups()
            return Target(name, symbol + bound, _NEGATED_OPERATORS[symbol] + bound, is_comparison=True)
        positive_indices = column.match_labels(labels)[is_positive][:1]
    if len(column.counts) > _MAX_CLASSES:
        raise InputError(f"{name!r} has over {_MAX_CLASSES:,} values. Choose a label column with --target.")
    if positive_indices[0] < 0:
        positive_indices = Column.from_text(positive.split(",")).match_labels(labels)
    if (positive_indices < 0).any():
        raise InputError(
            f"--positive {positive!r} is not among the labels of {name!r}: {format_list(labels)}."
        )
    positive_classes = tuple(label for index, label in enumerate(labels) if index in positive_indices)
    negative_classes = tuple(label for index, label in enumerate(labels) if index not in positive_indices)
    if not negative_classes:
        raise InputError(f"--positive {positive!r} names every label of {name!r}. Leave one out.")
    return _build_target_from_classes(name, positive_classes, negative_classes)


def _build_target_from_classes(
    name: str, positive_classes: tuple[str, ...], negative_classes: tuple[str, ...]
) -> Target:
    if len(positive_classes) == len(negative_classes) == 1:
        return Target(name, positive_classes[0], negative_classes[0])
    positive_label = ",".join(positive_classes)
    negative_label = ",".join(negative_classes)
    if len(negative_classes) > _MAX_JOINED_CLASS_COUNT or negative_label == positive_label:
        negative_label = f"not {positive_label}"
    return Target(name, positive_label, negative_label, positive_classes, negative_classes)
