"""Encodes a phenotype as a genome that yields it, if the grammar has one."""

import re
from functools import lru_cache

from mogecash.grammar.limits import MAX_DEPTH
from mogecash.grammar.mapping import Genome, map_genome
from mogecash.grammar.phenotype import parse_calls
from mogecash.grammar.rules import START_RULE, Grammar, Symbols

_Matches = dict[int, Genome]  # For each offset at which a match can end, the codons that yield it.

_LAYOUT_PATTERN = re.compile(r"[][()\s]+")  # Grammars differ in spacing, and in which brackets hold a list.
_MAX_ALTERNATIVES_TRIED = 500_000


def encode_phenotype(grammar: Grammar, phenotype: str) -> Genome | None:
    """Return a genome of `grammar` that yields `phenotype`, apart from spaces and brackets, or None.

    Left recursion is not followed.
    """
    text = _LAYOUT_PATTERN.sub("", phenotype)
    matches = _TextMatcher(grammar, text).match_rule(START_RULE, start=0, depth=1)
    genome = matches.get(len(text))
    return genome if genome and map_genome(grammar, genome) else None


def encode_with_list_param(
    grammar: Grammar, phenotype: str, step_name: str, param_name: str, items: list[str]
) -> Genome | None:
    """Return a genome for `phenotype` in which the parameter `param_name` of `step_name` lists `items`, or None."""
    calls = [call for call in parse_calls(phenotype) if call.step.name == step_name]
    if not calls or param_name not in calls[0].spans:
        return None
    span = calls[0].spans[param_name]
    joined_items = ", ".join(items)
    # A grammar may write a list with or without a trailing comma.
    for list_text in (f"({joined_items},)", f"({joined_items})"):
        if genome := encode_phenotype(grammar, phenotype[: span.start] + list_text + phenotype[span.stop :]):
            return genome
    return None


class _TextMatcher:
    """A memoized top-down parser that matches the rules of `grammar` against `text`, which has no layout."""

    def __init__(self, grammar: Grammar, text: str) -> None:
        self._alternatives_by_rule = _strip_grammar_layout(grammar)
        self._text = text
        self._cache: dict[tuple[int, int], _Matches] = {}
        self._alternatives_tried = 0

    def match_rule(self, rule_index: int, start: int, depth: int) -> _Matches:
        """Return the matches of the rule at `rule_index` that begin at the offset `start`."""
        key = (rule_index, start)
        if key in self._cache:
            return self._cache[key]
        if depth >= MAX_DEPTH or self._alternatives_tried > _MAX_ALTERNATIVES_TRIED:
            return {}
        self._cache[key] = {}  # A left-recursive reference to the rule reads this, and so ends.
        alternatives = self._alternatives_by_rule[rule_index]
        self._alternatives_tried += len(alternatives)
        matches: _Matches = {}
        for choice, symbols in enumerate(alternatives):
            matches |= self._extend_matches({start: (choice,)}, symbols, depth)
        self._cache[key] = matches
        return matches

    def _extend_matches(self, matches: _Matches, symbols: Symbols, depth: int) -> _Matches:
        """Return every continuation of `matches` through `symbols`."""
        for symbol in symbols:
            if isinstance(symbol, str):
                matches = {
                    offset + len(symbol): codons
                    for offset, codons in matches.items()
                    if self._text.startswith(symbol, offset)
                }
            else:
                matches = {
                    end: codons + rule_codons
                    for offset, codons in matches.items()
                    for end, rule_codons in self.match_rule(symbol, offset, depth + 1).items()
                }
            if not matches:
                break
        return matches


@lru_cache(maxsize=4)
def _strip_grammar_layout(grammar: Grammar) -> list[list[Symbols]]:
    """Return the alternatives of each rule of `grammar`, with no spaces or brackets in their literals."""
    return [[_strip_layout(symbols) for symbols in rule.alternatives] for rule in grammar.rules]


def _strip_layout(symbols: Symbols) -> Symbols:
    return tuple(_LAYOUT_PATTERN.sub("", symbol) if isinstance(symbol, str) else symbol for symbol in symbols)
