"""Infers from the words of a target which label is adverse, and whether it is a harm such as a readmission."""

import re

from mogecash.data.column import Column
from mogecash.data.names import split_name_words
from mogecash.data.notation import FALSE_WORDS
from mogecash.data.target import UNFAVORABLE_WORDS, Target

# "Risk" alone is left out, since a column such as credit_risk may have 1 for a good risk.
_HARM = re.compile(
    r"\b(?:(?:at|high) risk|re ?admi\w+|(?:re)?hospitali[sz]\w+|relapse\w*|complications?|sepsis|stroke|\w*disease\w*"
    r"|cancer|diabet\w+|overdose\w*|suicid\w+|injur\w+|death|died|dead|deceased|mortality"
    r"|default\w*|delinquen\w+|arrears|overdue|charged? ?off|bankrupt\w*|foreclos\w+|fraud\w*|evict\w+|homeless\w*"
    r"|churn\w*|attrition|lapsed?|drop(?:ped)? ?out|noshow|absent\w*|failures?|recid\w*|reoffen\w+|(?:re)?arrest\w*)\b"
)
_ADVERSE = re.compile(rf"{_HARM.pattern}|\b(?:{UNFAVORABLE_WORDS.pattern})\b")
# With these, more of the column is better: fraud_free, survived_cancer, months_to_default.
_NEGATION = re.compile(
    r"\b(?:no|not|non|never|without|free|low|good|(?:avoid|prevent|surviv|recover|cure|clear|pass|approv)\w*"
    r"|(?:days|weeks|months|years|time|age) (?:to|until|since|before|at))\b"
)


def find_risk_label_index(target: Target) -> int | None:
    """Return the index in `target.labels` of the label that is a harm, or None if the words do not say."""
    return _find_label_index(target, _HARM)


def find_adverse_label_index(target: Target) -> int:
    """Return the index in `target.labels` of the adverse label: the negative one, unless the words say otherwise.

    The positive label is adverse where rows are selected for their risk, as with `readmitted` and "yes".
    """
    return _find_label_index(target, _ADVERSE) or 0


def _find_label_index(target: Target, pattern: re.Pattern[str]) -> int | None:
    """Return the index of the label of `target` that asserts a word of `pattern`, by itself or by the column's name."""
    is_match = [_has_word(label, pattern) for label in target.labels]
    if sum(is_match) == 1:
        return is_match.index(True)
    if not _has_word(target.name, pattern):
        return None
    if target.is_comparison:
        return int(target.positive_label.startswith(">"))
    # The name is denied on the side that has a label such as "no" or 0.
    sides = (
        (target.negative_label, *target.negative_classes),
        (target.positive_label, *target.positive_classes),
    )
    is_present = [bool((Column.from_text(labels).match_labels(FALSE_WORDS) < 0).all()) for labels in sides]
    return is_present.index(True) if sum(is_present) == 1 else None


def _has_word(text: str, pattern: re.Pattern[str]) -> bool:
    """Return whether `text` has a word of `pattern`, and no negation."""
    words = " ".join(split_name_words(text)).replace("no show", "noshow")
    return bool(pattern.search(words)) and not _NEGATION.search(words)
