"""A fitted formula: a mapping from each term's expression to its coefficient.

Predictions come from evaluating those expressions, so the printed formula cannot differ from the model.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mogecash.utils.expressions import evaluate_formula, insert_column_names
from mogecash.utils.typing import Floats

Formula = dict[str, float]
INTERCEPT_TERM = "1"


def round_significant(number: float, digits: int = 4) -> float:
    """Return `number` rounded to `digits` significant digits."""
    return float(f"{number:.{digits}g}")


def compute_logits(formula: Formula, features: Floats) -> Floats:
    """Return the finite value of `formula` for each row of `features`."""
    total = np.zeros(len(features))
    with np.errstate(all="ignore"):
        for expression, coefficient in formula.items():
            total += coefficient * evaluate_formula(expression, features)
    return np.nan_to_num(total)


def average_formulas(formulas: Sequence[Formula], feature_names: Sequence[Sequence[str]]) -> Formula:
    """Return the mean of `formulas`, each written in its `feature_names`, with like terms merged."""
    mean: Formula = defaultdict(float)
    for formula, names in zip(formulas, feature_names, strict=True):
        for expression, coefficient in formula.items():
            mean[insert_column_names(expression, names)] += coefficient / len(formulas)
    return dict(mean)


def format_formula(formula: Formula) -> str:
    """Return `formula` as one expression: the intercept, then the terms with a non-zero coefficient."""
    parts = [f"{formula[INTERCEPT_TERM]:.12g}"]
    for expression, coefficient in formula.items():
        if expression != INTERCEPT_TERM and coefficient:
            sign = "-" if coefficient < 0 else "+"
            parts.append(f"{sign} {abs(coefficient):.12g}*{expression}")
    return " ".join(parts)
