import json
from itertools import combinations, product

import numpy as np
import pytest

from mogecash.metrics.audit import find_worst_conjunction, find_worst_subgroup
from mogecash.metrics.contingency import MAX_COLUMNS, SensitiveFeature
from mogecash.metrics.labels import GroupedLabels, SensitiveFeatureValues
from mogecash.metrics.registry import BUILTIN_METRICS
from mogecash.storage.front_schema import decode_contingency_table, encode_contingency_table

RIDGE_GRAMMAR = "<model> ::= Ridge() >> Cutoff(rate=<real 0.3..0.7 step 0.2>)"


def make_labels(y, codes, weights=None) -> GroupedLabels:
    features = [
        SensitiveFeatureValues(SensitiveFeature(f"c{index}", ("0", "1", "2")), column_codes)
        for index, column_codes in enumerate(codes)
    ]
    return GroupedLabels(y, features, weights=weights)


def compute_violations_by_brute_force(y, decisions, codes, weights, depth):
    """Return the false positive violation of each conjunction that has rows, by its description."""
    overall_rate = np.average(decisions[~y], weights=weights[~y])
    deviations = ~y * weights * (decisions - overall_rate) / weights.sum()
    violations = {}
    for size in range(1, depth + 1):
        for indices in combinations(range(len(codes)), size):
            row_codes = codes[list(indices)].T
            for levels in product(*(range(max_code + 1) for max_code in row_codes.max(axis=0))):
                is_member = (row_codes == levels).all(axis=1)
                if is_member.any():
                    terms = [f"c{index} = {level}" for index, level in zip(indices, levels, strict=True)]
                    violations[" and ".join(terms)] = abs(deviations[is_member].sum())
    return violations


@pytest.fixture
def write_wide_table(make_loan_data, tmp_path):
    """Return a function that writes a table with `column_count` protected columns, and returns its options."""

    def write_table(column_count):
        frame = make_loan_data(400)
        names = [f"s{index}" for index in range(column_count)]
        frame[names] = np.random.default_rng(1).choice(["u", "v"], (len(frame), column_count))
        frame["decision"] = (frame.s0 == frame.s1).astype(int)
        frame.drop(columns=["sex", "race"]).to_csv(tmp_path / "wide.csv", index=False)
        return "--data", tmp_path / "wide.csv", "--target", "loan", "--protected", ",".join(names)

    return write_table


@pytest.mark.parametrize(("column_count", "depth"), [(8, 8), (9, 3), (12, 3), (13, 2), (MAX_COLUMNS, 2)])
def test_conjunction_scan_agrees_with_brute_force(column_count, depth):
    rng = np.random.default_rng(column_count)
    y = rng.random(200) < 0.4
    decisions = rng.random(200) < 0.5
    weights = rng.random(200) + 0.5
    # Every second column has unknown groups, and every fifth has a third level.
    codes = np.array(
        [rng.integers(-(index % 2), 2 if index % 5 else 3, 200) for index in range(column_count)]
    )
    expected = compute_violations_by_brute_force(y, decisions, codes, weights, depth)

    counts = make_labels(y, codes, weights).count_decisions(decisions[None])
    cells = counts.cells
    violations = np.abs(counts.compute_subgroup_deviation(0)[:, 0])
    descriptions = map(cells.describe_codes, cells.conjunctions)
    assert dict(zip(descriptions, violations, strict=True)) == pytest.approx(expected)
    assert BUILTIN_METRICS["subgroup_fp"].compute_from_counts(counts) == pytest.approx(max(expected.values()))
    assert decode_contingency_table(encode_contingency_table(cells)).scan_depth == depth
    assert bool(cells.describe_scan_limit()) == (depth < column_count)


@pytest.mark.parametrize(("column_count", "expected_violation"), [(12, 1 / 32), (13, 0)])
def test_subgroup_metric_needs_triple_scan_for_three_column_gerrymandering(column_count, expected_violation):
    codes = np.zeros((column_count, 16), int)
    codes[:3] = (np.arange(16) >> np.arange(3)[:, None]) & 1
    labels = make_labels(np.arange(16) >= 8, codes)
    decisions = codes.sum(axis=0) % 2 == 0
    values = labels.compute_metrics(decisions[None], [BUILTIN_METRICS["subgroup"]])
    assert values["subgroup"] == pytest.approx(expected_violation)


def test_linear_auditor_uses_all_columns_when_scan_is_limited():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(18, 2000))
    labels = make_labels(rng.random(2000) < 0.5, codes)
    decisions = codes.sum(axis=0) > 9
    subgroup = find_worst_subgroup(labels, decisions)
    assert subgroup.auditor == "linear"
    assert subgroup.violation > 2 * find_worst_conjunction(labels.count_decisions(decisions[None])).violation


@pytest.mark.slow
def test_audit_command_reports_limited_scan(invoke_cli, write_wide_table):
    result = invoke_cli("audit", *write_wide_table(18), "--predictions", "decision", "--json")
    audit = json.loads(result.stdout)
    assert "limited to combinations of up to 2" in result.stderr
    assert audit["scan_depth"] == 2
    assert [table["columns"] for table in audit["tables"]] == [[f"s{index}"] for index in range(18)]
    assert [term[:2] for term in audit["worst_subgroup"]["description"].split(" and ")] == ["s0", "s1"]


@pytest.mark.parametrize("command", ["run", "audit"])
def test_commands_reject_too_many_sensitive_columns(invoke_cli, write_wide_table, tmp_path, command):
    options = ("--out", tmp_path / "run") if command == "run" else ("--predictions", "decision")
    result = invoke_cli(command, *write_wide_table(MAX_COLUMNS + 1), *options, code=2)
    assert f"at most {MAX_COLUMNS}" in result.stderr


@pytest.mark.slow
def test_run_command_and_report_state_limited_scan(invoke_cli, write_wide_table, tmp_path):
    grammar_path = tmp_path / "ridge.bnf"
    grammar_path.write_text(RIDGE_GRAMMAR)
    budget = ("--population", 2, "--generations", 1, "--folds", 2, "--front-size", 2, "--jobs", 1)
    options = ("--grammar", grammar_path, "--objectives", "accuracy,subgroup", "--out", tmp_path / "run")
    result = invoke_cli("run", *write_wide_table(9), *budget, *options)
    report = (tmp_path / "run" / "report.html").read_text()
    for text in (result.output, report):
        assert "limited to combinations of up to 3" in text
        assert "Small intersections" not in text
    assert "gaps by 9 protected columns" in report
