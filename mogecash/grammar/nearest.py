"""Finds the genome nearest to a target configuration, however the grammar's rules divide its text.

A beam search follows the rules through the text that they write, and keeps the cheapest codons for each position.
A position is a path and the unfinished word at that path. For example, (1, "hidden_layer_sizes", 2) is the path of
the third layer of the second step. Each word or number that matches the target lowers the cost by up to 1.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import TypeGuard

import numpy as np

from mogecash.grammar.limits import MAX_DEPTH
from mogecash.grammar.mapping import Genome, map_genome
from mogecash.grammar.phenotype import (
    Configuration,
    PhenotypeError,
    Step,
    Value,
    format_value,
    parse_phenotype,
    parse_value,
)
from mogecash.grammar.rules import START_RULE, Grammar, Symbol, Symbols
from mogecash.grammar.spellings import PIPELINE_CONSTRUCTORS, strip_module

_ValuePath = tuple[int | str, ...]
_Position = tuple[_ValuePath, str]
_Beam = dict[_Position, tuple[float, Genome]]  # For each position reached, the lowest cost and its codons.

_DELIMITERS = "()[]{},=:>"
# Matches a string literal, a run of characters that are not delimiters, or one delimiter.
_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|[^][(){},=:>'"]+|.""")
_BEAM_WIDTH = 1_000
_MAX_OPERATIONS = 200_000
_DIGIT_COUNT = 10  # A rule with no more numbers than this may be spelling one digit of a number.
_MAX_RECURSIVE_WORD_LENGTH = 3  # Once a word in a parameter has this length, recursion no longer extends it.
_EXTRA_RECURSION_LEVELS = 4  # Allowed beyond what the target's steps and tuples need.
_MAX_MIDDLE_JITTER = 0.4  # Under 0.5, so that it only decides between two middle alternatives.
_MAX_MAGNITUDE = 1e12  # Numbers are clipped to this, so that infinities have a finite distance.
_EXTRA_ITEM_COST = 0.5
# Costs that only break ties, in descending order of weight.
_EXTRA_PARAM_COST = 1e-5
_TYPE_MISMATCH_COST = 1e-7
_OFF_MIDDLE_COST = 1e-9


def find_nearest_genome(grammar: Grammar, target: Configuration, rng: np.random.Generator) -> Genome | None:
    """Return a genome of `grammar` with exactly the steps of `target` and the nearest values, or None.

    A parameter that `target` omits takes the middle of its alternatives, and `rng` breaks a tie between two.
    """
    start_position = ((0,), "")
    end_position = ((len(target),), "")
    beam = _BeamSearch(grammar, target, rng).match_rule(START_RULE, start_position, depth=1)
    if end_position not in beam:
        return None
    _, codons = beam[end_position]
    derivation = map_genome(grammar, codons)
    if not derivation:
        return None
    try:
        configuration = parse_phenotype(derivation.phenotype)
    except PhenotypeError:
        return None
    has_target_steps = [step.name for step in configuration] == [step.name for step in target]
    return derivation.genome if has_target_steps else None


def is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is a real number other than a bool."""
    return isinstance(value, Real) and not isinstance(value, bool)


def compute_mismatch(value: Value, target: Value) -> float:
    """Return the distance from `value` to `target`, summed over their leaves. A leaf that one lacks counts 1."""
    leaves = dict(_iter_leaves(value, ()))
    target_leaves = dict(_iter_leaves(target, ()))
    shared_paths = leaves.keys() & target_leaves.keys()
    return sum(
        _compute_leaf_distance(leaves[path], target_leaves[path]) if path in shared_paths else 1
        for path in leaves | target_leaves
    )


def _compute_leaf_distance(value: Value, target: Value) -> float:
    """Return a distance from 0, if `value` equals `target`, to 1, if they are unrelated."""
    if not (is_number(value) and is_number(target)):
        return float(format_value(value) != format_value(target))
    clipped_target = _clip_magnitude(target)
    difference = abs(_clip_magnitude(value) - clipped_target)
    distance = difference / (difference + (abs(clipped_target) or 1))
    if isinstance(value, float) != isinstance(target, float):
        distance += _TYPE_MISMATCH_COST
    return distance


def _clip_magnitude(number: float) -> float:
    return min(max(number, -_MAX_MAGNITUDE), _MAX_MAGNITUDE)


def _iter_leaves(value: Value, path: _ValuePath) -> Iterator[tuple[_ValuePath, Value]]:
    """Yield the path and value of each word or number in `value`, which is at `path`."""
    if isinstance(value, Step):
        yield _normalize_path(path), value.name
        value = value.kwargs
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _iter_leaves(item, (*path, str(key)))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _iter_leaves(item, (*path, index))
    else:
        yield _normalize_path(path), value


def _normalize_path(path: _ValuePath) -> _ValuePath:
    """Return `path` without trailing zeros, so that a tuple's first item has a scalar's path: 32 matches (32,)."""
    while len(path) > 1 and path[-1] == 0:
        path = path[:-1]
    return path


def _advance_path(path: _ValuePath, delimiter: str) -> _ValuePath:
    """Return the path that follows `path` after `delimiter`, a bracket or comma among a step's parameters."""
    if delimiter in "([{":
        return (*path, 0)
    if delimiter == ",":
        next_index = path[-1] + 1 if isinstance(path[-1], int) else 0
        return (*path[:-1], next_index)
    if len(path) > 2:
        return path[:-1]
    return (int(path[0]) + 1,)  # The bracket closes the step.


class _BeamSearch:
    """The memoized search of `grammar` for the codons nearest to `target`. A path of length 1 is between steps."""

    def __init__(self, grammar: Grammar, target: Configuration, rng: np.random.Generator) -> None:
        self._grammar = grammar
        self._step_names = [step.name for step in target]
        self._target_leaves: dict[_ValuePath, Value] = {}
        self._target_params: set[_ValuePath] = set()
        for step_index, step in enumerate(target):
            self._target_leaves.update(_iter_leaves(step.kwargs, (step_index,)))
            self._target_params.update((step_index, name) for name, _ in step.params)
        self._middle_jitters = rng.uniform(
            -_MAX_MIDDLE_JITTER, _MAX_MIDDLE_JITTER, len(grammar.rules)
        ).tolist()
        path_indices = [key for path in self._target_leaves for key in path if isinstance(key, int)]
        self._max_recursion = max(path_indices, default=0) + len(target) + _EXTRA_RECURSION_LEVELS
        self._recursion_levels: Counter[int] = Counter()  # The open expansions of each rule.
        self._cache: dict[tuple[int, _Position, int], _Beam] = {}
        self._operation_count = 0

    def match_rule(self, rule_index: int, position: _Position, depth: int) -> _Beam:
        """Return the positions that the rule at `rule_index` can reach from `position`."""
        key = (rule_index, position, self._recursion_levels[rule_index])
        if key in self._cache:
            return self._cache[key]
        if depth >= MAX_DEPTH or self._operation_count > _MAX_OPERATIONS:
            return {}
        alternatives = self._grammar.rules[rule_index].alternatives
        middle = (len(alternatives) - 1) / 2 + self._middle_jitters[rule_index]
        path, _ = position
        off_middle_weight = 0 if _normalize_path(path) in self._target_leaves else _OFF_MIDDLE_COST
        choices = self._select_choices(rule_index, position, round(middle))
        beam: _Beam = {}
        self._recursion_levels[rule_index] += 1
        for choice in choices:
            cost = off_middle_weight * (1 + abs(choice - middle) / len(alternatives))
            choice_beam = self._extend_beam({position: (cost, (choice,))}, alternatives[choice], depth)
            for end_position, candidate in choice_beam.items():
                beam[end_position] = min(candidate, beam.get(end_position, candidate))
        self._recursion_levels[rule_index] -= 1
        self._cache[key] = beam
        return beam

    def _select_choices(self, rule_index: int, position: _Position, middle_choice: int) -> Iterable[int]:
        """Return the choices of the rule at `rule_index` that are worth trying at `position`.

        Of a long list of numbers, only one is: the nearest to the target, or else `middle_choice`.
        """
        path, word = position
        is_in_long_word = len(word) >= _MAX_RECURSIVE_WORD_LENGTH and len(path) > 1
        max_recursion = 1 if is_in_long_word else self._max_recursion
        if self._recursion_levels[rule_index] >= max_recursion:
            return [self._grammar.shortest_alternatives[rule_index]]
        rule = self._grammar.rules[rule_index]
        all_choices = range(len(rule.alternatives))
        if len(path) == 1 or not rule.numeric_values:
            return all_choices
        numbers = rule.numeric_values
        non_numeric_choices = []
        if len(numbers) < len(all_choices):  # Avoids a scan of every value of a range.
            non_numeric_choices = [choice for choice in all_choices if choice not in numbers]
        if path[:2] not in self._target_params:
            return [middle_choice, *non_numeric_choices]
        if word or len(numbers) <= _DIGIT_COUNT:
            return all_choices
        target = self._target_leaves.get(_normalize_path(path))
        if not is_number(target):
            return [middle_choice, *non_numeric_choices]
        clipped_target = min(target, _MAX_MAGNITUDE)
        nearest_choice = min(numbers, key=lambda choice: abs(numbers[choice] - clipped_target))
        return [nearest_choice, *non_numeric_choices]

    def _extend_beam(self, beam: _Beam, symbols: Symbols, depth: int) -> _Beam:
        """Return the positions that `symbols` can reach from those in `beam`."""
        for symbol in symbols:
            next_beam: _Beam = {}
            for position, (cost, codons) in beam.items():
                continuations = self._match_symbol(symbol, position, depth)
                self._operation_count += 1 + len(continuations)
                for end_position, (symbol_cost, symbol_codons) in continuations.items():
                    candidate = (cost + symbol_cost, codons + symbol_codons)
                    next_beam[end_position] = min(candidate, next_beam.get(end_position, candidate))
                if self._operation_count > _MAX_OPERATIONS:
                    return {}
            beam = self._prune_beam(next_beam) if len(next_beam) > _BEAM_WIDTH else next_beam
            if not beam:
                break
        return beam

    def _prune_beam(self, beam: _Beam) -> _Beam:
        """Return the cheapest positions of `beam`, with each unfinished word scored as if it ended there."""

        def estimate_cost(position: _Position) -> float:
            cost, _ = beam[position]
            return cost + self._compute_word_cost(*position)

        return {position: beam[position] for position in sorted(beam, key=estimate_cost)[:_BEAM_WIDTH]}

    def _match_symbol(self, symbol: Symbol, position: _Position, depth: int) -> _Beam:
        if isinstance(symbol, str):
            return self._match_literal(symbol, position)
        return self.match_rule(symbol, position, depth + 1)

    def _match_literal(self, literal: str, position: _Position) -> _Beam:
        """Return the position that `literal` reaches from `position`, or none if it names the wrong step."""
        path, word = position
        cost = 0.0
        for token in _TOKEN_PATTERN.findall(literal):
            self._operation_count += 1
            if token not in _DELIMITERS:
                word = (word + token).lstrip()
                continue
            if len(path) == 1:
                # Between steps, anything but a call is `>>` or the punctuation and names of a pipeline.
                called_name = strip_module(word.rstrip()) if token == "(" else ""
                if called_name == self._get_step_name(path):
                    path = (*path, 0)
                elif called_name and called_name not in PIPELINE_CONSTRUCTORS:
                    return {}
            elif token in "=:":
                key = word.rstrip().strip("'\"")
                path = (*path[:-1], key)
                if path[:2] not in self._target_params:
                    cost += _EXTRA_PARAM_COST
            else:
                cost += self._compute_word_cost(path, strip_module(word) if token == "(" else word)
                path = _advance_path(path, token)
            word = ""
        return {(path, word): (cost, ())}

    def _get_step_name(self, path: _ValuePath) -> str:
        """Return the name of the target's step at `path`. Past the last step it is a space, which no word equals."""
        step_index = int(path[0])
        return self._step_names[step_index] if step_index < len(self._step_names) else " "

    def _compute_word_cost(self, path: _ValuePath, word: str) -> float:
        """Return the cost of the complete `word` at `path`, which is -1 if it equals the target's value."""
        if not word or path[:2] not in self._target_params:
            return 0
        path = _normalize_path(path)
        if path not in self._target_leaves:
            # An extra item changes a target tuple, but a target call may leave some of its parameters open.
            return _EXTRA_ITEM_COST if isinstance(path[-1], int) else _EXTRA_PARAM_COST
        try:
            return _compute_leaf_distance(parse_value(word), self._target_leaves[path]) - 1
        except PhenotypeError:
            return 1
