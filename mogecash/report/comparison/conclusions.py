"""Writes the sentences that say which setup is ahead, and whether its lead is significant."""

from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

from mogecash.report.comparison.hypervolumes import (
    SIGNIFICANCE_LEVEL,
    Hypervolumes,
    PairedTest,
    compute_hypervolumes,
)
from mogecash.report.comparison.studies import Study
from mogecash.report.wording import Finding, format_count, join_names

EXPLANATION = (
    "A setup is one way of searching, repeated with several random seeds. Setups are judged by hypervolume, one "
    "number for how good a run's trade-offs are; higher is better. A lead is significant if chance alone would "
    f"seldom give one as large (p under {SIGNIFICANCE_LEVEL:g})."
)


def list_conclusions(study: Study) -> list[Finding]:
    """Return a finding for each gap of `study`, or a single one if it has only one setup."""
    if len(study.setups) == 1:
        return [Finding("These runs are all of one setup, so there is no other for it to be ahead of.")]
    findings = [_describe_ranking(hypervolumes) for hypervolumes in compute_hypervolumes(study)]
    if study.split_name == "val":
        findings.append(
            Finding("The runs have no test rows, so a lead may only be a closer fit to their own rows.")
        )
    return findings


def _describe_ranking(hypervolumes: Hypervolumes) -> Finding:
    """Return which setup has the highest `hypervolumes`, with a detail for each relevant test."""
    primary_name, gap_name = hypervolumes.objectives.names
    prefix = f"On {primary_name} against {gap_name},"
    if not any(any(values_by_seed.values()) for values_by_seed in hypervolumes.by_setup.values()):
        return Finding(
            f"{prefix} no model beats the reference point, so every hypervolume is zero. "
            "Give a looser --reference-point."
        )
    tests = [_put_leader_first(test) for test in hypervolumes.tests]
    if not tests:
        return Finding(
            f"{prefix} nothing can be tested: no two setups share a seed. Give them the same seeds."
        )

    min_seed_count = hypervolumes.min_seed_count
    has_enough_seeds = max(len(test.differences) for test in tests) >= min_seed_count
    leader_tests = _find_leader_tests(tests, list(hypervolumes.by_setup))
    if leader_tests:
        headline = f"{prefix} {leader_tests[0].setup} is ahead"
        if has_enough_seeds:
            headline += f", {_describe_significance(leader_tests)}"
    else:
        headline = f"{prefix} no setup is ahead"
        if len(hypervolumes.by_setup) > 2:
            headline += " of all the others"
    headline += "."
    if not has_enough_seeds:
        headline += (
            " There are too few seeds for any result to be significant: "
            f"that takes {min_seed_count} for each setup."
        )
    return Finding(headline, [_describe_test(test, min_seed_count) for test in leader_tests or tests])


def _find_leader_tests(tests: list[PairedTest], setup_labels: list[str]) -> list[PairedTest]:
    """Return the `tests` of the setup that is ahead of every other in `setup_labels`, or [] if none is."""
    for label in setup_labels:
        winning_tests = [test for test in tests if test.setup == label and _sum_signed_ranks(test) > 0]
        if len(winning_tests) == len(setup_labels) - 1:
            return winning_tests
    return []


def _describe_significance(leader_tests: list[PairedTest]) -> str:
    beaten_setups = [test.versus for test in leader_tests if test.p_value < SIGNIFICANCE_LEVEL]
    if len(beaten_setups) == len(leader_tests):
        return "and its lead is significant"
    if beaten_setups:
        return f"but its lead is significant only over {join_names(beaten_setups)}"
    return "but its lead is not significant: it may be chance"


def _describe_test(test: PairedTest, min_seed_count: int) -> str:
    """Return sentences on `test`, which can be significant only if `min_seed_count` seeds differ."""
    seed_count = len(test.differences)
    shared_seeds = format_count(seed_count, "shared seed")
    if not test.differences.any():
        return f"{test.setup} and {test.versus} are level on {shared_seeds}."
    if seed_count < min_seed_count:
        result = "Too few seeds to tell."
    elif test.win_count + test.loss_count < min_seed_count:
        result = "Too few seeds differ to tell."
    elif test.p_value < SIGNIFICANCE_LEVEL:
        result = f"Significant (p = {test.p_value:.2g})."
    else:
        result = f"Not significant (p = {test.p_value:.2g})."
    return (
        f"Against {test.versus}, {test.setup} wins {test.win_count} and loses {test.loss_count} of {shared_seeds}, "
        f"with a mean difference in hypervolume of {test.differences.mean():+.4f}. {result}"
    )


def _sum_signed_ranks(test: PairedTest) -> float:
    """Return the statistic of `test`. The mean difference can have the other sign, because of one outlier."""
    differences = test.differences[test.differences != 0]
    return float(np.sign(differences) @ rankdata(np.abs(differences)))


def _put_leader_first(test: PairedTest) -> PairedTest:
    if _sum_signed_ranks(test) >= 0:
        return test
    return replace(test, setup=test.versus, versus=test.setup, differences=-test.differences)
