"""Parsing BNF: the dialect, ranges, error messages, limits and file encodings."""

import json
import re
from pathlib import Path

import pytest

from mogecash.grammar import count_derivations, map_genome, parse_grammar, read_grammar
from mogecash.utils.errors import InputError

PONYGE2_VECTORS = json.loads((Path(__file__).parents[1] / "vectors/ge_mapping.json").read_text())["grammars"]
ACCENTED_GRAMMAR = (
    "# Modèle à l'essai\n<modèle> ::= A(x=<é>,\n    y=café)  # it's fine\n  | B()\n<é> ::= 1 | <int 2..3>\n"
)


def parse_alternatives(body, **options):
    """Return the text of each alternative of the last rule that `<s> ::= body` defines."""
    grammar = parse_grammar(f"<s> ::= {body}", **options)
    return ["".join(symbols) for symbols in grammar.rules[-1].alternatives]


@pytest.mark.parametrize("vector", PONYGE2_VECTORS, ids=lambda vector: vector["name"])
def test_parse_grammar_matches_ponyge2(vector):
    rules = parse_grammar(vector["bnf"]).rules

    def format_symbols(symbols):
        return [
            ["T", symbol] if isinstance(symbol, str) else ["NT", rules[symbol].name] for symbol in symbols
        ]

    choices = {rule.name: list(map(format_symbols, rule.alternatives)) for rule in rules}
    assert choices == vector["choices"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a || b | a |", ["a", "b", "a"]),
        ("it's | that's | boys' | x", ["it's", "that's", "boys'", "x"]),
        ("a # ends it\n b", ["a", "b"]),
        ("A(x=1, # goes on\n y=2)", ["A(x=1,\ny=2)"]),
        ("A() # goes on\n >> B() >> # and on\n C()", ["A()\n>> B() >>\nC()"]),
        ("a < b | a<b | < >", ["a < b", "a<b", "< >"]),
        (r"'a\'b' | \x41\u00e9 | \d", ["a'b", "Aé", r"\d"]),
        ("\u201ca|b\u201d | \u2018c\u2019", ["a|b", "c"]),
        ("None | GE_BETWEEN:(-1-2) | k=GE_RANGE:2", ["None", "-1", "0", "1", "2", "k=GE_RANGE:2"]),
        ("GE_RANGE:dataset_n_vars", ["0", "1", "2"]),
    ],
)
def test_parse_grammar_splits_alternatives(body, expected):
    assert parse_alternatives(body, column_count=3) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<int -1..2>", "-1 0 1 2"),
        ("<int 50..160 step 50>", "50 100 150"),
        ("< Int 1 .. 1e1 STEP 3 >", "1 4 7 10"),
        ("<logint 2..64>", "2 3 4 5 6 8 10 12 15 20 25 30 40 50 60 64"),
        ("<logint 2..5>", "2 3 4 5"),
        ("<real -0.2..0.3 step 0.1>", "-0.2 -0.1 0.0 0.1 0.2 0.3"),
        ("<real 1..1>", "1.0"),
        ("<log 0.02..0.33>", "0.02 0.025 0.03 0.04 0.05 0.06 0.08 0.1 0.12 0.15 0.2 0.25 0.3 0.33"),
    ],
)
def test_range_expands_to_expected_values(text, expected):
    assert parse_alternatives(text) == expected.split()


@pytest.mark.parametrize("kind", ["real", "log"])
@pytest.mark.parametrize(
    ("low", "high"), [(0.1, 1.5), (0.9, 0.999), (1e-3, 1e3), (0.0123, 7.7), (1e-9, 2e-9)]
)
def test_range_without_step_has_few_round_values_and_both_bounds(kind, low, high):
    values = [float(text) for text in parse_alternatives(f"<{kind} {low}..{high}>")]
    assert values == sorted(set(values))
    assert (values[0], values[-1]) == (low, high)
    assert 10 <= len(values) <= 61
    assert all(value == float(f"{value:.3g}") for value in values)


@pytest.mark.parametrize(
    ("text", "line", "column", "hint"),
    [
        ("<s> ::= A(x=<kernal>)\n<kernel> ::= a", 1, 13, "Did you mean <kernel>?"),
        ("<s> ::= <zzz>", 1, 9, "Add a rule <zzz>"),
        ("<s> ::= a\n\n <s> ::= b", 3, 2, "already defined on line 1"),
        ("<s> ::= <t>\n<t> := b", 2, 1, "Write <t> ::="),
        ("<s> := b", 1, 1, "Write <s> ::="),
        ("<s> ::= <t>\r\n  <t> = b", 2, 3, "Write <t> ::="),
        ("<s> ::= a\n<t> -> b", 2, 1, "Write <t> ::="),
        ("<s> ::= a\n<my rule> ::= b", 2, 11, "no spaces"),
        ("<s> ::= <s>x", 1, 1, "<s> never ends"),
        ("<s> ::= <t>\n<t> ::= <u>\n<u> ::= <t>x", 2, 1, "<t> never ends"),
        ("<s> ::= A(x='gini)", 1, 13, "not closed"),
        ("<s> ::= # nothing", 1, 1, "no alternative"),
        ("My grammar\n<s> ::= a", 1, 1, "Start a comment with #"),
        ("# <s> ::= a", 1, 1, "no rule"),
        ("<s> ::= a\0", 1, 10, "not text"),
        ("<s> ::= <itn 1..4>", 1, 9, "Did you mean int?"),
        ("<s> ::= <int 1-4>", 1, 9, "write a range as"),
        ("<s> ::= <int 1...4>", 1, 9, "write a range as"),
        ("<s> ::= <real 0,1..0,5>", 1, 9, "write a range as"),
        ("<s> ::= A(x=<int 1..4)", 1, 13, "write a range as"),
        ("<s> ::= <1..4>", 1, 9, "write a range as"),
        ("<s> ::= <int 4..1>", 1, 9, "lower end first"),
        ("<s> ::= <int 0.5..4>", 1, 9, "use real"),
        ("<s> ::= <log 0..1>", 1, 9, "above 0"),
        ("<s> ::= <real 0..1 step 0>", 1, 9, "step must be above 0"),
        ("<s> ::= GE_RANGE:3 more", 1, 9, "whole alternative"),
        ("<s> ::= GE_RANGE:dataset_n_vars", 1, 9, "needs a table"),
        ("<s> ::= GE_RANGE:999999999999", 1, 9, "at most 20,000"),
        ("<s> ::= <real 0..1e99 step 1e-99>", 1, 9, "at most 20,000"),
        ("<s> ::= " + "<int 1..20000>" * 11, 1, 149, "200,000 values"),
    ],
)
def test_parse_grammar_error_gives_location_and_hint(text, line, column, hint):
    with pytest.raises(InputError, match=rf"^my\.bnf, line {line}, column {column}: .*{re.escape(hint)}"):
        parse_grammar(text, "my.bnf")


def build_rule_chain(length, body_template):
    """Return a grammar in which each of `length` rules is `body_template` filled with the next rule's name."""
    rules = [f"<r{index}> ::= " + body_template.format(f"<r{index + 1}>") for index in range(length)]
    return "\n".join([*rules, f"<r{length}> ::= x"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (build_rule_chain(60, "{0}{0}"), "over 2,000 codons"),
        (build_rule_chain(89, "{}"), "within 90 levels"),
        ("<s> ::= " + "x" * 10_001, "10,000 characters"),
        ("<s> ::= " + "x|" * 100_000, "longer than 200,000"),
    ],
    ids=["doubling", "deep", "long phenotype", "long file"],
)
def test_parse_grammar_rejects_grammar_over_limit(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_grammar(text)


def test_map_genome_reaches_max_depth():
    assert map_genome(parse_grammar(build_rule_chain(88, "{}")), [0] * 89).depth == 90


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", " \t\n\n"])
def test_read_grammar_ignores_encoding_and_line_endings(tmp_path, encoding, line_end):
    (tmp_path / "g.bnf").write_bytes(ACCENTED_GRAMMAR.replace("\n", line_end).encode(encoding))
    grammar = read_grammar(tmp_path / "g.bnf")
    assert grammar.digest == parse_grammar(ACCENTED_GRAMMAR).digest
    assert map_genome(grammar, (0, 0)).phenotype == "A(x=1,\ny=café)"
    assert grammar.text.startswith("# Modèle")


def test_digest_depends_on_rules_but_not_comments():
    digest = parse_grammar(ACCENTED_GRAMMAR).digest
    assert parse_grammar("# <old> ::= C()\n" + ACCENTED_GRAMMAR.replace("fine", "good")).digest == digest
    assert parse_grammar(ACCENTED_GRAMMAR.replace("2..3", "2..4")).digest != digest


def test_read_grammar_rejects_missing_or_oversized_file(tmp_path):
    with pytest.raises(InputError, match="Cannot read the grammar"):
        read_grammar(tmp_path / "absent.bnf")
    (tmp_path / "big.bnf").write_text("é" * 1_000_000, encoding="utf-8-sig")
    with pytest.raises(InputError, match="longer than"):
        read_grammar(tmp_path / "big.bnf")


def test_paper_grammar_size_matches_published_lists():
    class_weight_count = 2 + 19
    logistic_count = (4 * 2 + 2 + 11 + 2) * 6 * 6 * class_weight_count
    tree_count = 3 * 41 * 20 * 39 * 9 * 13 * class_weight_count
    svc_count = 6 * 4 * 7 * class_weight_count
    neighbors_count = 98 * 2
    mlp_count = (6 + 6**2 + 6**3 + 6**4) * 5 * 4 * 3 * 3
    grammar = read_grammar(Path(__file__).parents[2] / "grammars/paper.bnf")
    assert count_derivations(grammar) == logistic_count + tree_count + svc_count + mlp_count + neighbors_count
