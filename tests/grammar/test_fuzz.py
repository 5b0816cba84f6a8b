"""Corrupted text gives either a result or an InputError. Set FUZZ_CASES=100000 for a long run."""

import os
import random
import re
from pathlib import Path

import numpy as np
import pytest

from mogecash.grammar import (
    find_nearest_genome,
    get_allowed_values,
    map_genome,
    parse_grammar,
    parse_phenotype,
    sample_covering_genomes,
    sample_genome,
    set_step_params,
)
from mogecash.utils.errors import InputError

pytestmark = pytest.mark.slow

CASE_COUNT = int(os.environ.get("FUZZ_CASES", "1000"))
FRAGMENTS = [
    *"<>|#'\"\\()[]{},=:.-+ \n\r\t\0é\u2028\ud800\u201c²٣",
    *["::=", ":=", "..", ">>", "<s>", "<x>", "<x><x>"],
    *["<int ", "<log ", " step ", "1e99", "1e-99", "0", "9" * 30],
    *["GE_RANGE:", "GE_BETWEEN:(", "\\x", "\\U0010ffff", "None", "inf", "A(", "x=", '""', "\n<y> ::= "],
]
GRAMMAR_TEXTS = [
    (Path(__file__).parents[2] / "grammars/paper.bnf").read_text(),
    "<s> ::= A(x=<x>) | B(y=<log 0.1..9>, z=<real 0..1 step 0.5>) >> <s> # note\n"
    "<x> ::= GE_RANGE:3 | \"'a'\"",
    "<s> ::= A(x=(<x>,), y=B(z=<logint 1..9>))\n<x> ::= GE_BETWEEN:(1-2) | <x>, <int 1..2>",
]
GRAMMAR_WEIGHTS = [1, 6, 3]
PHENOTYPES = [
    "A(a=1, b=-2.5e-3, c=newton-cg) >> B()",
    "A(a={0: (1,), b: None}, c=B(d='x\\n', e=[True, \"é\"]))",
]


def mutate_text(text, rng):
    """Return `text` with a few tokens deleted, or replaced by fragments or by copies of other tokens."""
    tokens = re.findall(r"\w+|.", text, re.DOTALL)
    edit_count = rng.choice([1, 1, 2, 4, 30])
    for _ in range(edit_count):
        edit_start = rng.randrange(len(tokens) + 1)
        copy_start = rng.randrange(len(tokens) + 1)
        copied_tokens = tokens[copy_start : copy_start + 6]
        replacement = rng.choice([[], [rng.choice(FRAGMENTS)], [rng.choice(FRAGMENTS)], copied_tokens])
        repeat_count = rng.choice([1] * 30 + [300])
        tokens[edit_start : edit_start + rng.randrange(3)] = replacement * repeat_count
    return "".join(tokens)


def try_parse(parse, text):
    """Return `parse(text)`, or None if it raises an InputError, whose message must be safe to print."""
    try:
        return parse(text)
    except InputError as error:
        message = str(error)
    assert message.isprintable()
    return None


def assert_grammar_is_usable(grammar, rng):
    assert len(grammar.digest) == 64
    assert all(map_genome(grammar, genome) for genome in sample_covering_genomes(grammar, rng))
    genome = sample_genome(grammar, rng)
    target = try_parse(parse_phenotype, map_genome(grammar, genome).phenotype)
    if not target:
        return
    last_values = {name: values[-1] for name, values in get_allowed_values(grammar, genome, -1).items()}
    assert map_genome(grammar, set_step_params(grammar, genome, -1, last_values))
    nearest = find_nearest_genome(grammar, target, rng)
    assert nearest is None or len(parse_phenotype(map_genome(grammar, nearest).phenotype)) == len(target)


def test_corrupted_grammar_is_rejected_or_usable():
    text_rng = random.Random(0)
    genome_rng = np.random.default_rng(0)
    parsed_count = 0
    for _ in range(CASE_COUNT):
        [text] = text_rng.choices(GRAMMAR_TEXTS, GRAMMAR_WEIGHTS)
        if grammar := try_parse(parse_grammar, mutate_text(text, text_rng)):
            parsed_count += 1
            assert_grammar_is_usable(grammar, genome_rng)
    rejected_count = CASE_COUNT - parsed_count
    assert min(parsed_count, rejected_count) > CASE_COUNT / 10


def test_corrupted_phenotype_is_rejected_or_round_trips():
    rng = random.Random(0)
    parsed_count = 0
    for _ in range(5 * CASE_COUNT):
        if configuration := try_parse(parse_phenotype, mutate_text(rng.choice(PHENOTYPES), rng)):
            parsed_count += 1
            reparsed = parse_phenotype(str(configuration))
            assert reparsed == configuration
            assert [step.kwargs for step in reparsed] == [step.kwargs for step in configuration]
    assert parsed_count > CASE_COUNT / 10
