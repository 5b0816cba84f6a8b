"""Bounds on time and memory for any grammar, far above real use. docs/grammars.md lists them."""

MAX_GRAMMAR_LENGTH = 200_000  # Characters in a grammar.
MAX_RANGE_SIZE = 20_000  # Values in one range.
MAX_TOTAL_RANGE_SIZE = 200_000  # Values in all the ranges of a grammar.
MAX_DEPTH = 90  # Levels of a derivation tree, as in PonyGE2.
MAX_CODONS = 2_000  # Codons used by one derivation.
MAX_PHENOTYPE_LENGTH = 10_000  # Characters in a phenotype.
MAX_NESTING = 20  # Levels of brackets in a phenotype.
MAX_ARITHMETIC_LENGTH = 200  # Characters in one arithmetic value.
MAX_ARITHMETIC_MAGNITUDE = 1e90  # Of each operand and result in it.
