"""Converts evolved individuals to formulas, and refits those on all rows."""

import ast
from typing import NamedTuple

import moocore
import numpy as np
from scipy.special import expit, xlogy

from mogecash.evolution.nsga2 import select_survivors
from mogecash.learners.symbolic import functions as fn
from mogecash.learners.symbolic.formula import INTERCEPT_TERM, Formula, round_significant
from mogecash.learners.symbolic.head import LogisticHead
from mogecash.learners.symbolic.printing import format_tree
from mogecash.learners.symbolic.scaling import ColumnScaler
from mogecash.learners.symbolic.search import Evolution, compute_objectives
from mogecash.learners.symbolic.simplification import simplify_tree
from mogecash.learners.symbolic.training import Individual
from mogecash.learners.symbolic.trees import Term
from mogecash.learners.training_data import TrainingData
from mogecash.utils.errors import InputError
from mogecash.utils.expressions import evaluate_formula
from mogecash.utils.typing import Floats, Ints

MAX_FRONT_SIZE = 6
MIN_GAIN_FRACTION = 0.5  # Of the best individual's gain in log loss over a constant model.
_HEAVY_TAILED_OPCODES = frozenset([fn.DIVIDE, fn.POWER, fn.EXP, fn.CUBE])
_PENALTY_ITERATION_COUNT = 3
_MAX_PENALTY = 100.0  # It is reached only where the columns say almost nothing about the label.
_MAX_TERM_MAGNITUDE = 1e150  # The square of a term must be finite.
_MIN_RELATIVE_RANGE = 1e-12  # A term that varies by less is constant up to rounding.


class _FormattedTerm(NamedTuple):
    """A term with its expression, and the value of that expression on each row."""

    term: Term
    expression: str
    values: Floats


def build_front(evolution: Evolution, selected: Individual, data: TrainingData) -> list[tuple[Formula, int]]:
    """Return the formula and the node count of `selected`, then of a few fairer or smaller individuals.

    Those come from the population of `evolution`, by ascending loss. All are simplified and refitted on `data`.
    """
    candidates = [selected, *evolution.individuals]
    selected_values = compute_objectives([selected], evolution.sample, evolution.selection)
    candidate_values = np.vstack([selected_values, evolution.objective_values])
    front_indices = _select_nontrivial_front(candidate_values, data)
    diverse_indices = front_indices[
        np.sort(select_survivors(candidate_values[front_indices], MAX_FRONT_SIZE))
    ]
    formulas = []
    individuals = []
    for index in diverse_indices:
        terms = [
            (simplify_tree(tree, coefficient, evolution.trainer, evolution.sample), coefficient)
            for tree, coefficient in candidates[index].terms
        ]
        # Where nothing beats the linear model, the signal is many weak effects, which pruning would discard.
        is_fallback = index == 0 and selected is evolution.linear_model
        formula, individual = refit_formula(
            terms, evolution.scaler, data, prune=not is_fallback, shrink=is_fallback
        )
        formulas.append(formula)
        individuals.append(individual)
    final_indices = _select_nontrivial_front(compute_objectives(individuals, data, evolution.selection), data)
    return [(formulas[index], individuals[index].node_count) for index in final_indices]


def refit_formula(
    terms: list[Term], scaler: ColumnScaler, data: TrainingData, *, prune: bool, shrink: bool = False
) -> tuple[Formula, Individual]:
    """Return the formula of `terms`, which were evolved on the columns of `scaler`, and its fit to `data`.

    The head is fitted to the values of the formatted expressions, so rounding their constants costs no
    accuracy. With `prune`, insignificant terms are dropped. With `shrink`, the L2 penalty is estimated from
    `data`.
    """
    formatted_terms = _format_terms(terms, scaler, data.features)
    node_counts = [len(formatted.term[0]) for formatted in formatted_terms]
    outputs = np.array([formatted.values for formatted in formatted_terms])
    outputs = outputs.reshape(len(formatted_terms), len(data.labels))  # There may be no terms.
    means = data.average_rows(outputs)
    outputs -= means[:, None]
    stds = np.sqrt(data.average_rows(outputs**2)) + 1e-300
    outputs /= stds[:, None]

    retained: Ints = np.arange(len(formatted_terms))
    penalty = estimate_l2_penalty(outputs, data) if shrink else 1.0
    head, row_logits, losses = _fit_head(outputs, data, penalty)
    if prune:
        covariance = _compute_covariance(outputs, row_logits, data, penalty)
        retained = _select_significant_terms(head, covariance, node_counts)
        head, row_logits, losses = _fit_head(outputs[retained], data, penalty)

    coefficients = [round_significant(value) for value in head.coefficients * head.scales / stds[retained]]
    formula = {INTERCEPT_TERM: round(float(head.intercept - means[retained] @ coefficients), 4)}
    for index, coefficient in zip(retained, coefficients, strict=True):
        formula[formatted_terms[index].expression] = coefficient
    retained_terms = [formatted_terms[index].term for index in retained]
    node_count = sum(node_counts[index] for index in retained)
    return formula, Individual(retained_terms, node_count, row_logits, losses)


def estimate_l2_penalty(outputs: Floats, data: TrainingData) -> float:
    """Return the L2 penalty, at least 1, that maximises the marginal likelihood of a head on standardised `outputs`.

    This is MacKay's fixed-point iteration: the effective number of coefficients over their sum of squares.
    """
    penalty = 1.0
    for _ in range(_PENALTY_ITERATION_COUNT):
        head, row_logits, _ = _fit_head(outputs, data, penalty)
        covariance = _compute_covariance(outputs, row_logits, data, penalty)
        effective_count = len(outputs) - penalty * covariance.trace()
        squared_norm = head.coefficients @ head.coefficients + 1e-12
        penalty = float(np.clip(effective_count / squared_norm, 1, _MAX_PENALTY))
    return penalty


def _format_terms(terms: list[Term], scaler: ColumnScaler, features: Floats) -> list[_FormattedTerm]:
    """Format and evaluate `terms` on `features`. Drop duplicates, constants and terms that overflow."""
    by_expression = {}
    for term in terms:
        tree, _ = term
        try:
            expression = format_tree(tree, scaler)
            values = evaluate_formula(expression, features)
        except InputError:  # A weight of exactly 0 can leave a non-finite constant in the expression.
            continue
        low = float(values.min())
        high = float(values.max())
        if not (max(-low, high) < _MAX_TERM_MAGNITUDE and high - low > _MIN_RELATIVE_RANGE * abs(high)):
            continue
        # Clip to the training range, so that an outlier in new rows cannot dominate the other terms.
        if _HEAVY_TAILED_OPCODES.intersection(tree[:, fn.OPCODE_FIELD].tolist()):
            low = round_significant(low)
            high = round_significant(high)
            expression = f"clip({expression}, {low:.4g}, {high:.4g})"
            values = values.clip(low, high)
        expression = _remove_redundant_parentheses(expression)
        by_expression[expression] = _FormattedTerm(term, expression, values)
    return list(by_expression.values())


def _fit_head(outputs: Floats, data: TrainingData, penalty: float) -> tuple[LogisticHead, Floats, Floats]:
    """Return a head fitted to `outputs` with the L2 `penalty`, and its logit and its loss on each row of `data`."""
    head = LogisticHead([0.0] * len(outputs))
    # The labels only fill the spare vector that the head overwrites.
    padded_outputs = np.vstack([outputs, data.labels], dtype=np.float32)
    labels = data.labels.astype(np.float32)
    weights = (data.weights / penalty).astype(np.float32)  # The head's own penalty is 1.
    row_logits, losses, _ = head.fit(padded_outputs, labels, weights, len(labels))
    return head, row_logits, losses


def _compute_covariance(outputs: Floats, row_logits: Floats, data: TrainingData, penalty: float) -> Floats:
    """Return the posterior covariance of the coefficients of `outputs`, in a head with the L2 `penalty`."""
    design = np.vstack([outputs, np.ones(len(row_logits))])
    design *= np.sqrt(data.weights * expit(row_logits) * expit(-row_logits))
    return np.linalg.inv(design @ design.T + penalty * np.eye(len(design)))[:-1, :-1]


def _select_significant_terms(head: LogisticHead, covariance: Floats, node_counts: list[int]) -> Ints:
    """Return the indices of the terms of `head` that survive backward elimination by Wald's statistic.

    As in AIC, the statistic of a term must reach its number of parameters: 1, plus its number of nodes.
    The `covariance` of the coefficients is overwritten.
    """
    coefficients = head.coefficients.copy()
    parameter_counts = np.add(node_counts, 1)
    retained = list(range(len(node_counts)))
    while len(retained) > 1:
        wald_statistics = coefficients[retained] ** 2 / covariance.diagonal()[retained]
        ratios = wald_statistics / parameter_counts[retained]
        if ratios.min() >= 1:
            break
        # Condition the other coefficients on the removed one being zero.
        removed = retained.pop(ratios.argmin())
        shift = covariance[removed] / covariance[removed, removed]
        coefficients -= shift * coefficients[removed]
        covariance -= np.outer(shift, covariance[removed])
    return np.array(retained, dtype=int)


def _select_nontrivial_front(objective_values: Floats, data: TrainingData) -> Ints:
    """Return 0, the index of the selected model, then those of non-dominated `objective_values` by ascending loss.

    An individual with a lower training loss than the selected model is presumed to overfit, and is excluded.
    A constant model is perfectly fair, so those whose loss is too near that of a constant are excluded too.
    """
    losses = objective_values[:, 0]
    best_loss = losses[0]
    base_rate = data.average_rows(data.labels)
    constant_loss = -xlogy(base_rate, base_rate) - xlogy(1 - base_rate, 1 - base_rate)
    max_loss = best_loss + (1 - MIN_GAIN_FRACTION) * max(constant_loss - best_loss, 0)
    is_eligible = (best_loss < losses) & (losses <= max_loss)
    is_eligible[0] = True
    indices = np.flatnonzero(is_eligible)
    indices = indices[moocore.is_nondominated(objective_values[indices])]
    return indices[losses[indices].argsort()]


def _remove_redundant_parentheses(expression: str) -> str:
    """Return `expression` with only the parentheses that it needs in order to follow a coefficient."""
    product = ast.unparse(ast.parse(f"1*{expression}"))
    return product.replace(" ** ", "**").replace(" * ", "*").removeprefix("1*")
