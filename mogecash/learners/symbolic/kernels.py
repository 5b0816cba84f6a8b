"""Compiled evaluation of trees, and backpropagation to their edge weights.

Each kernel is one dispatch on the opcode around short loops over rows. It is not split into functions,
because a call for each node would pay for numba's reference counting of the arrays. In the loops, `a` and `b`
are the values of a node's arguments, and `u` and `v` are its edge weights.
"""

import numpy as np
from numpy import float32 as f32

from mogecash.learners.symbolic import functions as fn
from mogecash.learners.symbolic.vector_math import (
    EPSILON,
    HALF,
    MAX_MAGNITUDE,
    ONE,
    THREE,
    TWO,
    ZERO,
    clip_magnitude,
    clip_to_range,
    compile_kernel,
    compile_subroutine,
    compute_exp,
    compute_log,
)
from mogecash.utils.typing import Floats, Ints

BLOCK_SIZE = 512  # Rows evaluated at once, few enough that every node's values stay in the processor's cache.
# `links` has a column for each argument of a node, and one more that is used as a stack of node indices.
_MAX_ARITY = 3
_STACK = _MAX_ARITY
LINK_COLUMN_COUNT = _MAX_ARITY + 1
_ARITY = np.array(fn.ARITY)
_SPLIT_CANDIDATE_COUNT = 12


@compile_subroutine
def _find_split_threshold(x: Floats, labels: Floats, weights: Floats, row_count: int, first_row: int) -> f32:
    """Return the candidate threshold on `x` with the highest Gini gain.

    The candidates come from the rows from `first_row` on: each is halfway from a value to the next larger one.
    """
    best_gain = -ONE
    threshold = ZERO
    for candidate in range(_SPLIT_CANDIDATE_COUNT):
        value = x[(first_row + candidate) % row_count]
        next_value = MAX_MAGNITUDE
        total_weight = positive_weight = weight_above = positive_weight_above = ZERO
        for row in range(row_count):
            weight = weights[row] * f32(x[row] > value)
            total_weight += weights[row]
            positive_weight += weights[row] * labels[row]
            weight_above += weight
            positive_weight_above += weight * labels[row]
            next_value = x[row] if (x[row] > value) & (x[row] < next_value) else next_value
        if next_value < MAX_MAGNITUDE:
            fraction_above = weight_above / total_weight
            gain = (positive_weight_above - fraction_above * positive_weight) / total_weight
            gain *= gain / (fraction_above * (ONE - fraction_above) + f32(1e-6))
            if gain > best_gain:
                best_gain = gain
                threshold = HALF * (value + next_value)
    return threshold


@compile_kernel
def evaluate_trees(  # noqa: C901
    nodes: Floats, table: Floats, start: int, values: Floats, links: Ints, outputs: Floats
) -> None:
    """Fill `outputs` with the value of each tree in `nodes` on the rows from `start` on, and fit new splits.

    `table` has the shape (columns + 2, rows), and ends with the labels and the row weights. `values` receives
    each node's values on the last block of rows. `links` receives the indices of each node's arguments, and
    its stack is left holding the roots, the last tree's first.
    """
    for offset in range(0, outputs.shape[1], BLOCK_SIZE):
        row_count = min(BLOCK_SIZE, outputs.shape[1] - offset)
        first_row = start + offset
        stack_size = 0
        for node in range(len(nodes) - 1, -1, -1):
            opcode = int(nodes[node, fn.OPCODE_FIELD])
            u = nodes[node, fn.FIRST_WEIGHT_FIELD]
            v = nodes[node, fn.SECOND_WEIGHT_FIELD]
            for argument in range(_MAX_ARITY):
                if argument < _ARITY[opcode]:
                    stack_size -= 1
                    links[node, argument] = links[stack_size, _STACK]
                else:  # An unused argument points to the next node, which for a unary node is its argument.
                    links[node, argument] = node + 1
            links[stack_size, _STACK] = node
            stack_size += 1

            # a > b is evaluated as b < a.
            first_argument = int((opcode == fn.GREATER) | (opcode == fn.GREATER_EQUAL))
            result = values[node]
            a = values[links[node, first_argument]]
            b = values[links[node, 1 - first_argument]]
            if opcode == fn.COLUMN:
                a = table[int(nodes[node, fn.COLUMN_FIELD])][first_row:]

            if (opcode == fn.COLUMN) | (opcode == fn.CAST):
                for row in range(row_count):
                    result[row] = a[row]
            elif opcode <= fn.SUBTRACT:  # ADD or SUBTRACT.
                v = v if opcode == fn.ADD else -v
                for row in range(row_count):
                    result[row] = clip_magnitude(u * a[row] + v * b[row])
            elif (opcode == fn.MULTIPLY) | (opcode == fn.IF) | (opcode == fn.AND):
                for row in range(row_count):
                    result[row] = clip_magnitude(u * v * a[row] * b[row])
            elif opcode == fn.DIVIDE:
                for row in range(row_count):
                    result[row] = (
                        clip_magnitude(u * a[row] / (v * b[row])) if abs(v * b[row]) > EPSILON else ZERO
                    )
            elif opcode == fn.WHERE:
                condition = values[links[node, 2]]
                for row in range(row_count):
                    result[row] = clip_magnitude(
                        condition[row] * u * a[row] + (ONE - condition[row]) * v * b[row]
                    )
            elif (opcode == fn.SQUARE) | (opcode == fn.CUBE):
                for row in range(row_count):
                    x = u * a[row]
                    result[row] = clip_magnitude(x * x * (x if opcode == fn.CUBE else ONE))
            elif (opcode == fn.LOG) | (opcode == fn.POWER):
                for row in range(row_count):
                    result[row] = compute_log(abs(u * a[row]) + EPSILON)
                if opcode == fn.POWER:
                    for row in range(row_count):
                        result[row] = compute_exp(v * b[row] * result[row])
            elif (opcode == fn.EXP) | (opcode == fn.GAUSS):
                for row in range(row_count):
                    result[row] = compute_exp(u * a[row] if opcode == fn.EXP else (a[row] - u) * (u - a[row]))
            elif (opcode == fn.SIGMOID) | (opcode == fn.TANH):
                scale = TWO if opcode == fn.TANH else ONE  # tanh(x) = 2 sigmoid(2x) - 1
                for row in range(row_count):
                    result[row] = scale / (ONE + compute_exp(-scale * u * a[row])) + ONE - scale
            elif opcode == fn.SQRT:
                for row in range(row_count):
                    result[row] = np.sqrt(abs(u * a[row]))
            elif opcode == fn.RELU:
                for row in range(row_count):
                    result[row] = clip_magnitude(u * a[row]) if u * a[row] > ZERO else ZERO
            elif opcode == fn.SPLIT:
                if v:  # In a new split this is a random number, which selects the candidate rows.
                    labels = table[-2][first_row:]
                    weights = table[-1][first_row:]
                    u = _find_split_threshold(a, labels, weights, row_count, int(v * row_count))
                    nodes[node, fn.FIRST_WEIGHT_FIELD] = u
                    nodes[node, fn.SECOND_WEIGHT_FIELD] = ZERO
                for row in range(row_count):
                    result[row] = f32(a[row] > u)
            elif opcode <= fn.XOR:  # OR, NOT or XOR: each is a polynomial in arguments that are 0 or 1.
                if opcode == fn.NOT:  # Here `b` is `a`.
                    constant, linear, product = ONE, -HALF, ZERO
                elif opcode == fn.OR:
                    constant, linear, product = ZERO, ONE, ONE
                else:
                    constant, linear, product = ZERO, ONE, TWO
                for row in range(row_count):
                    result[row] = constant + linear * (a[row] + b[row]) - product * a[row] * b[row]
            else:  # A comparison.
                accepts_less = opcode != fn.EQUAL
                accepts_equal = (opcode != fn.LESS) & (opcode != fn.GREATER)
                for row in range(row_count):
                    result[row] = f32(accepts_less & (a[row] < b[row]) | accepts_equal & (a[row] == b[row]))

        for tree in range(stack_size):
            output = outputs[tree][offset:]
            root_values = values[links[stack_size - 1 - tree, _STACK]]
            for row in range(row_count):
                output[row] = root_values[row]


@compile_kernel
def update_edge_weights(  # noqa: C901
    nodes: Floats,
    values: Floats,
    links: Ints,
    tree_coefficients: Floats,
    row_gradients: Floats,
    gradients: Floats,
    learning_rate: float,
) -> None:
    """Take one step of gradient descent on the edge weights in `nodes`.

    `values` and `links` come from `evaluate_trees` on the same rows. The gradient of the loss with respect to
    a tree's output on a row is the product of `tree_coefficients` and `row_gradients`. `gradients` is a buffer
    with the shape of `values`, for the gradient with respect to each node's output.
    """
    row_count = len(row_gradients)
    tree_count = len(tree_coefficients)
    tree = 0
    pending_skip_count = 0
    for node in range(len(nodes)):
        opcode = int(nodes[node, fn.OPCODE_FIELD])
        u = nodes[node, fn.FIRST_WEIGHT_FIELD]
        v = nodes[node, fn.SECOND_WEIGHT_FIELD]
        gradient = gradients[node]
        result = values[node]
        a = values[links[node, 0]]
        b = values[links[node, 1]]
        if tree < tree_count and node == links[tree_count - 1 - tree, _STACK]:  # The root of the next tree.
            coefficient = f32(tree_coefficients[tree])
            tree += 1
            for row in range(row_count):
                gradient[row] = coefficient * row_gradients[row]

        # No gradient reaches a column, or anything beneath a boolean.
        if pending_skip_count:
            pending_skip_count += _ARITY[opcode] - 1
            continue
        if opcode > fn.IF:
            pending_skip_count = _ARITY[opcode]
            continue

        # First the gradients with respect to the weighted arguments, u*a and v*b.
        weight_count = 2 if opcode <= fn.WHERE else 1
        a_gradient = gradients[links[node, 0]]
        b_gradient = gradients[links[node, 1] if weight_count == 2 else -1]  # The last vector is spare.
        if opcode <= fn.SUBTRACT:  # ADD or SUBTRACT.
            for row in range(row_count):
                x = gradient[row]
                a_gradient[row] = x
                b_gradient[row] = x if opcode == fn.ADD else -x
        elif (opcode == fn.MULTIPLY) | (opcode == fn.IF):
            for row in range(row_count):
                a_gradient[row], b_gradient[row] = gradient[row] * v * b[row], gradient[row] * u * a[row]
        elif opcode == fn.DIVIDE:
            for row in range(row_count):
                x = gradient[row] / (v * b[row]) if abs(v * b[row]) > EPSILON else ZERO
                a_gradient[row], b_gradient[row] = x, -x * result[row]
        elif opcode == fn.WHERE:
            condition = values[links[node, 2]]
            for row in range(row_count):
                x = gradient[row]
                a_gradient[row], b_gradient[row] = x * condition[row], x * (ONE - condition[row])
        elif (opcode == fn.LOG) | (opcode == fn.POWER):
            for row in range(row_count):
                x = u * a[row]
                a_gradient[row] = gradient[row] / (x + EPSILON if x > ZERO else x - EPSILON)
            if opcode == fn.POWER:
                for row in range(row_count):
                    a_gradient[row], b_gradient[row] = (
                        a_gradient[row] * result[row] * v * b[row],
                        gradient[row] * result[row] * compute_log(abs(u * a[row]) + EPSILON),
                    )
        elif (opcode == fn.SQUARE) | (opcode == fn.CUBE) | (opcode == fn.SQRT) | (opcode == fn.RELU):
            degree = _get_degree(opcode)
            for row in range(row_count):
                a_gradient[row] = (
                    gradient[row] * degree * result[row] / (u * a[row]) if abs(u * a[row]) > EPSILON else ZERO
                )
        elif opcode == fn.GAUSS:
            for row in range(row_count):
                a_gradient[row] = gradient[row] * TWO * (u - a[row]) * result[row]
        else:  # EXP, SIGMOID or TANH: each derivative is a polynomial in the function's value.
            constant = f32(opcode == fn.TANH)
            quadratic = f32(opcode != fn.EXP)
            for row in range(row_count):
                a_gradient[row] = gradient[row] * (
                    constant + (ONE - constant - quadratic * result[row]) * result[row]
                )

        # Then through each edge weight. That of GAUSS is subtracted from its argument; the others multiply it.
        for argument in range(weight_count):
            child_gradient = gradients[links[node, argument]]
            child_values = values[links[node, argument]]
            weight = nodes[node, fn.FIRST_WEIGHT_FIELD + argument]
            weight_gradient = ZERO
            for row in range(row_count):
                x = clip_magnitude(child_gradient[row])
                weight_gradient += -x if opcode == fn.GAUSS else x * child_values[row]
                child_gradient[row] = x if opcode == fn.GAUSS else x * weight
            step = learning_rate * clip_to_range(weight_gradient, -ONE, ONE)
            nodes[node, fn.FIRST_WEIGHT_FIELD + argument] -= step


@compile_subroutine
def _get_degree(opcode: int) -> f32:
    """Return the exponent that `opcode` raises its argument to: that of SQUARE, CUBE, SQRT or RELU."""
    if opcode == fn.SQUARE:
        return TWO
    if opcode == fn.CUBE:
        return THREE
    if opcode == fn.SQRT:
        return HALF
    return ONE
