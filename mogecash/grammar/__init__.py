"""BNF grammars, and the mapping from genomes to configurations."""

from mogecash.grammar.bnf import parse_grammar, read_grammar
from mogecash.grammar.editing import get_allowed_values, set_step_params
from mogecash.grammar.mapping import Derivation, Genome, map_genome, sample_genome
from mogecash.grammar.nearest import find_nearest_genome
from mogecash.grammar.phenotype import Configuration, Step, Value, parse_phenotype
from mogecash.grammar.rules import Grammar
from mogecash.grammar.space import collect_step_names, count_derivations, sample_covering_genomes

__all__ = [
    "Configuration",
    "Derivation",
    "Genome",
    "Grammar",
    "Step",
    "Value",
    "collect_step_names",
    "count_derivations",
    "find_nearest_genome",
    "get_allowed_values",
    "map_genome",
    "parse_grammar",
    "parse_phenotype",
    "read_grammar",
    "sample_covering_genomes",
    "sample_genome",
    "set_step_params",
]
