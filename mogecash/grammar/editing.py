"""Lists and sets the values of one step's parameters, leaving the rest of a genome unchanged."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from mogecash.grammar.limits import MAX_RANGE_SIZE
from mogecash.grammar.mapping import Derivation, Genome, map_genome
from mogecash.grammar.nearest import compute_mismatch, is_number
from mogecash.grammar.phenotype import PhenotypeError, Span, Value, format_value, parse_calls, parse_value
from mogecash.grammar.rules import Grammar, Symbol, Symbols
from mogecash.grammar.space import enumerate_phenotypes

_EncodedValue = tuple[Value, Genome]  # A value, and the codons that yield it.


class _ValueDomain:
    """The values that `symbols` yield in `grammar`, and the codons for each."""

    def __init__(self, grammar: Grammar, symbols: Symbols) -> None:
        self._encoded_by_text: dict[str, _EncodedValue] = {}
        for text, codons in enumerate_phenotypes(grammar, symbols, MAX_RANGE_SIZE):
            with suppress(PhenotypeError):
                value = parse_value(text)
                self._encoded_by_text.setdefault(format_value(value), (value, codons))
        encoded_values = self._encoded_by_text.values()
        self.values = tuple(value for value, _ in encoded_values)
        self._sorted_numbers = sorted((value, codons) for value, codons in encoded_values if is_number(value))

    def encode_nearest(self, target: Value, current: _EncodedValue) -> Genome:
        """Return the codons of the value nearest to `target`. Unless that is a number, `current` wins a tie."""
        if exact_match := self._encoded_by_text.get(format_value(target)):
            return exact_match[1]
        if is_number(target) and self._sorted_numbers:
            index = bisect_left(self._sorted_numbers, (target,))
            neighbors = self._sorted_numbers[max(index - 1, 0) : index + 1]
            _, codons = min(neighbors, key=lambda neighbor: abs(neighbor[0] - target))
            return codons
        candidates = [current, *self._encoded_by_text.values()]
        _, codons = min(candidates, key=lambda candidate: compute_mismatch(candidate[0], target))
        return codons


class _Gene(NamedTuple):
    """A parameter whose `value` comes from `genome[codon_start:codon_stop]`. A constant has no `domain`."""

    value: Value
    domain: _ValueDomain | None
    codon_start: int
    codon_stop: int


def get_allowed_values(grammar: Grammar, genome: Genome, step_index: int) -> dict[str, Sequence[Value]]:
    """Return the values that `grammar` allows for each parameter of the step at `step_index`.

    The rest of `genome` is held fixed.
    """
    _, genes_by_name = _find_genes(grammar, tuple(genome), step_index)
    return {
        name: gene.domain.values if gene.domain else (gene.value,) for name, gene in genes_by_name.items()
    }


def set_step_params(grammar: Grammar, genome: Genome, step_index: int, params: Mapping[str, Value]) -> Genome:
    """Return `genome` with the step at `step_index` set to the allowed values that are nearest to `params`.

    Unused codons are dropped, and a name that the step lacks is ignored. An edit that would make the genome
    invalid is not made.
    """
    used_codons, genes_by_name = _find_genes(grammar, tuple(genome), step_index)
    edited_codons = list(used_codons)
    # From right to left, since a new value may take a different number of codons.
    for name, gene in reversed(genes_by_name.items()):
        if gene.domain and name in params:
            codon_slice = slice(gene.codon_start, gene.codon_stop)
            current = (gene.value, used_codons[codon_slice])
            edited_codons[codon_slice] = gene.domain.encode_nearest(params[name], current)
    return tuple(edited_codons) if map_genome(grammar, edited_codons) else used_codons


@lru_cache(maxsize=1024)
def _find_genes(grammar: Grammar, genome: Genome, step_index: int) -> tuple[Genome, dict[str, _Gene]]:
    """Return the used codons of `genome`, and the gene of each parameter of the step at `step_index`."""
    derivation = map_genome(grammar, genome)
    if not derivation:
        raise ValueError(f"The genome {genome} is not valid for {grammar.source}.")
    call = parse_calls(derivation.phenotype)[step_index]
    params = call.step.kwargs
    genes_by_name = {
        name: _find_gene(grammar, derivation, params[name], span) for name, span in call.spans.items()
    }
    return derivation.genome, genes_by_name


def _find_gene(grammar: Grammar, derivation: Derivation, value: Value, span: Span) -> _Gene:
    """Return the gene made of the adjacent subtrees of `derivation` that wrote `value` within `span`."""
    symbols: list[Symbol] = []
    codon_start = 0
    codon_stop = 0
    text_offset = span.start
    for index, node in enumerate(derivation.nodes):
        is_next_subtree = codon_stop > 0 and index == codon_stop
        if node.start > span.stop or (is_next_subtree and node.stop > span.stop):
            break
        if index >= codon_stop and span.start <= node.start and node.stop <= span.stop:
            if not symbols:
                codon_start = index
            symbols += [derivation.phenotype[text_offset : node.start], node.rule]
            codon_stop = node.codon_stop
            text_offset = node.stop
    if not symbols:
        return _Gene(value, None, codon_start, codon_stop)
    domain = _build_domain(grammar, (*symbols, derivation.phenotype[text_offset : span.stop]))
    return _Gene(value, domain if domain.values else None, codon_start, codon_stop)


@lru_cache(maxsize=256)
def _build_domain(grammar: Grammar, symbols: Symbols) -> _ValueDomain:
    return _ValueDomain(grammar, symbols)
