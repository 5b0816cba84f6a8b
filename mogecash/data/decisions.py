"""Determines which values of a column of decisions are the favourable ones."""

import re
from dataclasses import replace

from mogecash.data.column import Column
from mogecash.data.notation import FALSE_WORDS, TRUE_WORDS
from mogecash.data.table import Table
from mogecash.data.target import (
    FALSE_LABELS,
    FAVORABLE_WORDS,
    UNFAVORABLE_WORDS,
    Target,
    choose_target,
    require_labels,
)
from mogecash.utils.errors import InputError, make_positive_label_error
from mogecash.utils.text import format_list

_MAX_DECISION_COUNT = 20


def choose_decision_labels(
    table: Table, name: str, target: Target, positive_decision: str | None, allow_ambiguous: bool = False
) -> Target:
    """Return a Target whose `encode_labels` marks the favourable decisions in the column `name` of `table`.

    `positive_decision` names the favourable values. Without it, the column holds labels of `target`, or booleans,
    or words such as approved and denied. If true could mean either decision, InputError is raised, unless
    `allow_ambiguous` is set: then it predicts the label that is a word for true, as it did for runs of formats 1 to 3.
    """
    column = table[name]
    require_labels(column, name, positive_decision or target.positive_label)
    if positive_decision is not None:
        if not target.is_positive_label_explicit:
            raise make_positive_label_error("--positive-decision", target.labels)
        return _choose_explicit_labels(column, name, positive_decision)
    if _has_only_booleans(column):
        return _choose_boolean_labels(column, name, target, allow_ambiguous)
    if (target.classify_rows(column) >= 0).all():
        return replace(target, name=name)
    labels = choose_target(table, name, None) if len(column.counts) == 2 else None
    if labels and labels.is_positive_label_explicit:
        if not target.is_positive_label_explicit:
            raise make_positive_label_error(
                f"What {labels.positive_label!r} in {name!r} predicts", target.labels
            )
        return labels
    row_index = int(target.classify_rows(column).argmin())
    raise InputError(
        f"Column {name!r} holds {column.get_cell(row_index)!r} in data row {row_index + 1}, which is neither "
        f"{target.positive_label!r} nor {target.negative_label!r}. Use those labels in every row, or name the "
        "favourable value with --positive-decision."
    )


def _choose_explicit_labels(column: Column, name: str, positive_decision: str) -> Target:
    """Return the labels of the `column` called `name`, whose favourable values `positive_decision` lists."""
    if len(column.counts) > _MAX_DECISION_COUNT:
        raise InputError(
            f"{name!r} has {len(column.counts):,} values, so it holds scores or text, not decisions. "
            "Leave out --positive-decision."
        )
    positive_cell = Column.from_text([positive_decision])
    if _has_only_booleans(column) and _has_only_booleans(positive_cell):
        return _make_boolean_labels(name, true_is_positive=positive_cell.match_labels(TRUE_WORDS)[0] >= 0)
    values = column.get_labels()
    indices = positive_cell.match_labels(values)
    if indices[0] < 0:
        indices = Column.from_text(positive_decision.split(",")).match_labels(values)
    if (indices < 0).any():
        raise InputError(
            f"--positive-decision {positive_decision!r} is not among the values of {name!r}: {format_list(values)}."
        )
    positive_values = tuple(value for index, value in enumerate(values) if index in indices)
    negative_values = tuple(value for value in values if value not in positive_values)
    negative_label = ",".join(negative_values) or f"not {positive_decision}"
    return Target(name, ",".join(positive_values), negative_label, positive_values, negative_values)


def _choose_boolean_labels(column: Column, name: str, target: Target, allow_ambiguous: bool) -> Target:
    """Return the labels of a `column` whose values are all boolean words."""
    true_classes = target.classify_rows(Column.from_text(TRUE_WORDS))
    false_classes = target.classify_rows(Column.from_text(FALSE_LABELS))
    if not (target.is_positive_label_explicit or (true_classes == 1).any()):
        raise make_positive_label_error(f"What 1 and 0 mean in {name!r}", target.labels)
    is_true = column.match_labels(TRUE_WORDS) >= 0
    true_predicts_negative = not (true_classes == 1).any() and (
        (false_classes == 1).any() or ((true_classes == 0).any() and is_true.all())
    )
    if allow_ambiguous or not (true_predicts_negative or _has_adverse_name(name, target)):
        return _make_boolean_labels(name, true_is_positive=not true_predicts_negative)
    true_text = column.get_cell(int(is_true.argmax())) if is_true.any() else "1"
    false_text = column.get_cell(int(is_true.argmin())) if not is_true.all() else "0"
    raise InputError(
        f"In column {name!r}, {true_text} could be the favourable decision, or a prediction of the unfavourable "
        f"outcome, {target.name} = {target.negative_label}. Add --positive-decision {true_text} for the first, "
        f"or --positive-decision {false_text} for the second."
    )


def _has_only_booleans(column: Column) -> bool:
    """Return whether `column` holds only words for true and for false."""
    is_boolean = column.match_labels((*TRUE_WORDS, *FALSE_LABELS)) >= 0
    is_three_valued = column.value_format is not None and len(column.counts) > 2  # -1, 0 and 1.
    return bool(is_boolean.all()) and not is_three_valued


def _make_boolean_labels(name: str, true_is_positive: bool) -> Target:
    if true_is_positive:
        return Target(name, "1", "0", TRUE_WORDS, FALSE_LABELS)
    return Target(name, "0", "1", FALSE_LABELS, TRUE_WORDS)


def _has_adverse_name(name: str, target: Target) -> bool:
    """Return whether `name` suggests that true is the unfavourable decision, as `declined` does."""
    words = _split_words(name) - _split_words(target.name) - {*TRUE_WORDS, *FALSE_WORDS}
    if not target.is_positive_label_explicit or any(map(FAVORABLE_WORDS.fullmatch, words)):
        return False
    return target.negative_label.casefold() in words or any(map(UNFAVORABLE_WORDS.fullmatch, words))


def _split_words(name: str) -> set[str]:
    return {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}
