"""Random trees, and FEAT's mutation and crossover, guided by the coefficients of the logistic head."""

from enum import Enum, auto
from itertools import accumulate, chain
from random import Random

from mogecash.learners.symbolic.functions import (
    BOOLEAN,
    COLUMN,
    FUNCTIONS,
    OPCODE_FIELD,
    REAL,
    SPLIT,
    count_edge_weights,
)
from mogecash.learners.symbolic.trees import (
    Node,
    Nodes,
    Term,
    compute_depth,
    find_subtree_end,
    get_result_type,
    make_tree,
)
from mogecash.utils.typing import Floats

_VARIANT_PROBABILITY = 0.5


class _Operator(Enum):
    TERM_CROSSOVER = auto()
    DELETE_TERM = auto()
    INSERT_TERM = auto()
    SUBTREE_CROSSOVER = auto()
    DELETE_SUBTREE = auto()
    INSERT_NODE = auto()
    POINT_MUTATION = auto()


# Each operator is repeated in proportion to its probability.
_OPERATOR_POOL = (
    *[_Operator.TERM_CROSSOVER] * 3,
    _Operator.DELETE_TERM,
    _Operator.INSERT_TERM,
    *[_Operator.SUBTREE_CROSSOVER] * 3,
    _Operator.DELETE_SUBTREE,
    _Operator.INSERT_NODE,
    *[_Operator.POINT_MUTATION] * 2,
)


def _build_function_pool(result_type: str, is_last_level: bool) -> list[int]:
    """Return the opcodes of the functions with `result_type`, each repeated by its sampling weight."""
    pool = []
    for opcode, function in FUNCTIONS.items():
        if opcode == COLUMN or function.result_type != result_type:
            continue
        # The arguments of the last level are columns, which are real.
        if is_last_level and BOOLEAN in function.argument_types:
            continue
        pool += [opcode] * function.sampling_weight
    return pool


_FUNCTION_POOLS = {
    (result_type, is_last_level): _build_function_pool(result_type, is_last_level)
    for result_type in (REAL, BOOLEAN)
    for is_last_level in (False, True)
}


class TermGenerator:
    """Generates the terms of new individuals: at most `max_dim` trees, none deeper than `max_depth`.

    The column of a leaf is drawn in proportion to `column_weights`.
    """

    def __init__(self, column_weights: Floats, max_depth: int, max_dim: int, random: Random) -> None:
        self._cumulative_column_weights = list(accumulate(column_weights.tolist()))
        self._max_depth = max_depth
        self._max_dim = max_dim
        self._random = random

    def sample_terms(self) -> list[Term]:
        """Return the terms of a random individual."""
        term_count = self._random.randint(1, self._max_dim)
        return [self._sample_term(self._random.randint(1, self._max_depth)) for _ in range(term_count)]

    def create_offspring(self, parent: list[Term], donor: list[Term]) -> list[Term]:
        """Return the terms of `parent` with one of them mutated, or crossed with `donor`.

        A term with a smaller coefficient is more likely to change.
        """
        coefficient_sum = sum(abs(coefficient) for _, coefficient in parent) + 1e-12
        term_weights = [1 / len(parent) + 1 - abs(coefficient) / coefficient_sum for _, coefficient in parent]
        while True:
            (index,) = self._random.choices(range(len(parent)), term_weights)
            replacement = self._mutate_term(parent[index], donor, is_only_term=len(parent) == 1)
            if replacement is not None and len(parent) - 1 + len(replacement) <= self._max_dim:
                return parent[:index] + replacement + parent[index + 1 :]

    def sample_candidate(self, terms: list[Term]) -> Term:
        """Return a term that could join `terms`: a shallow random one, or a variant of one of them."""
        while self._random.random() < _VARIANT_PROBABILITY:
            replacement = self._mutate_term(self._random.choice(terms), terms, is_only_term=True)
            if replacement:
                return replacement[-1]
        return self._sample_term(self._random.randint(0, 1))

    def _mutate_term(self, term: Term, donor: list[Term], is_only_term: bool) -> list[Term] | None:
        """Return the terms that replace `term` under a random operator, or None if that cannot be applied."""
        operator = self._random.choice(_OPERATOR_POOL)
        if operator is _Operator.DELETE_TERM and is_only_term:
            operator = _Operator.INSERT_TERM

        if operator is _Operator.TERM_CROSSOVER:
            donor_tree, _ = self._random.choice(donor)
            return [(donor_tree, 0.0)]
        if operator is _Operator.DELETE_TERM:
            return []
        if operator is _Operator.INSERT_TERM:
            return [term, self._sample_term(self._random.randint(0, 1))]
        tree, _ = term
        nodes = self._mutate_subtree(tree.tolist(), operator, donor)
        return None if nodes is None else [(make_tree(nodes), 0.0)]

    def _mutate_subtree(self, nodes: Nodes, operator: _Operator, donor: list[Term]) -> Nodes | None:
        """Apply `operator` to a random subtree of `nodes`. Return None if the tree is unchanged or too deep."""
        start = self._random.randrange(len(nodes))
        end = find_subtree_end(nodes, start)
        result_type = get_result_type(nodes[start])
        if operator is _Operator.SUBTREE_CROSSOVER:
            donor_tree, _ = self._random.choice(donor)
            subtree = self._sample_subtree(donor_tree.tolist(), result_type)
        elif operator is _Operator.DELETE_SUBTREE:
            subtree = self._grow_tree(result_type, 0)
        elif operator is _Operator.INSERT_NODE:
            if start == 0:  # The head accepts a root of either type.
                result_type = self._random.choice([REAL, BOOLEAN])
            subtree = self._wrap_subtree(nodes[start:end], result_type)
        else:
            root = self._sample_compatible_node(int(nodes[start][OPCODE_FIELD]))
            subtree = [root, *nodes[start + 1 : end]]
        mutated = nodes[:start] + subtree + nodes[end:]
        if not subtree or mutated == nodes or compute_depth(mutated) > self._max_depth:
            return None
        return mutated

    def _sample_term(self, depth: int) -> Term:
        result_type = self._random.choice([REAL, BOOLEAN])
        return make_tree(self._grow_tree(result_type, depth)), 0.0

    def _sample_node(self, opcode: int) -> Node:
        """Return a node with `opcode` and a random column, or random weights in (0, 1]."""
        if opcode == COLUMN:
            cumulative_weights = self._cumulative_column_weights
            (column,) = self._random.choices(range(len(cumulative_weights)), cum_weights=cumulative_weights)
            return [opcode, column, 1, 1]
        weight_count = 2 if opcode == SPLIT else count_edge_weights(opcode)
        first_weight = 1 - self._random.random() if weight_count >= 1 else 1
        second_weight = 1 - self._random.random() if weight_count == 2 else 1
        return [opcode, 0, first_weight, second_weight]

    def _grow_tree(self, result_type: str, depth: int) -> Nodes:
        """Return a random full tree. At `depth` 0 that is a column, or a split on one for a boolean."""
        if depth == 0:
            # The split is drawn even if it is unused: skipping the draw would change every seeded result.
            split = self._sample_node(SPLIT)
            column = self._sample_node(COLUMN)
            return [split, column] if result_type == BOOLEAN else [column]
        is_last_level = depth == 1
        opcode = self._random.choice(_FUNCTION_POOLS[result_type, is_last_level])
        nodes = [self._sample_node(opcode)]
        for argument_type in FUNCTIONS[opcode].argument_types:
            nodes += self._grow_tree(argument_type, depth - 1)
        return nodes

    def _sample_subtree(self, nodes: Nodes, result_type: str) -> Nodes:
        """Return a random subtree of `nodes` with `result_type`, or an empty list if there is none."""
        starts = [index for index, node in enumerate(nodes) if get_result_type(node) == result_type]
        if not starts:
            return []
        start = self._random.choice(starts)
        return nodes[start : find_subtree_end(nodes, start)]

    def _wrap_subtree(self, subtree: Nodes, result_type: str) -> Nodes:
        """Return a random function with `result_type` that has `subtree` as one of its arguments."""
        subtree_type = get_result_type(subtree[0])
        pool = _FUNCTION_POOLS[result_type, False]
        candidates = [opcode for opcode in pool if subtree_type in FUNCTIONS[opcode].argument_types]
        opcode = self._random.choice(candidates)
        argument_types = FUNCTIONS[opcode].argument_types
        arguments = [self._grow_tree(argument_type, 0) for argument_type in argument_types]
        arguments[argument_types.index(subtree_type)] = subtree
        return [self._sample_node(opcode), *chain.from_iterable(arguments)]

    def _sample_compatible_node(self, opcode: int) -> Node:
        """Return a random node with the same type signature as `opcode`."""
        result_type, argument_types, _ = FUNCTIONS[opcode]
        candidates = [
            candidate
            for candidate, function in FUNCTIONS.items()
            if function.result_type == result_type and function.argument_types == argument_types
        ]
        return self._sample_node(self._random.choice(candidates))
