"""Builds a study's summary tables, independently of the output format."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from mogecash.metrics.significance import compute_mean_ranks
from mogecash.report.comparison.hypervolumes import (
    SIGNIFICANCE_LEVEL,
    Hypervolumes,
    align_by_seed,
    compute_hypervolumes,
)
from mogecash.report.comparison.studies import Study
from mogecash.report.wording import SPLIT_LABELS, describe_direction, join_names
from mogecash.utils.typing import Floats


@dataclass(frozen=True)
class Statistic:
    """A `value` and its standard deviation `std`, both printed with `format_spec`. NaN means undefined."""

    value: float
    format_spec: str
    std: float = np.nan

    def __str__(self) -> str:
        if np.isnan(self.value):
            return "-"
        if np.isnan(self.std):
            return f"{self.value:{self.format_spec}}"
        return f"{self.value:{self.format_spec}} ± {self.std:{self.format_spec}}"


@dataclass(frozen=True)
class SummaryRow:
    """The `keys` that identify a row of a summary table, and its `statistics`."""

    keys: tuple[str, ...]
    statistics: list[Statistic]


@dataclass(frozen=True)
class SummaryTable:
    """A table of `rows`. `gap_name` is the metric that is paired with the primary objective, if there is one."""

    name: str
    title: str
    note: str
    key_columns: tuple[str, ...]
    value_columns: tuple[str, ...]
    rows: list[SummaryRow]
    gap_name: str = ""


def build_summary_tables(study: Study) -> list[SummaryTable]:
    """Return those tables of `study` that have rows."""
    tables = [_tabulate_means(study)]
    for hypervolumes in compute_hypervolumes(study):
        tables.append(_tabulate_hypervolumes(study, hypervolumes))
        tables.append(_tabulate_tests(hypervolumes))
    tables.append(_tabulate_learners(study))
    return [table for table in tables if table.rows]


def compute_mean_and_std(values: Floats, format_spec: str) -> Statistic:
    """Return the mean and sample standard deviation of the `values` that are not NaN, with `format_spec`."""
    values = values[~np.isnan(values)]
    mean = float(values.mean()) if len(values) else np.nan
    std = float(values.std(ddof=1)) if len(values) > 1 else np.nan
    return Statistic(mean, format_spec, std)


def _get_format_spec(metric_name: str) -> str:
    if metric_name == "complexity":
        return ".0f"
    return ".4f" if metric_name.startswith("subgroup") else ".3f"


def _tabulate_means(study: Study) -> SummaryTable:
    rows = []
    for label, results_by_seed in study.setups.items():
        results = results_by_seed.values()
        model_count = sum(result.model_count for result in results)
        statistics = [Statistic(len(results), ".0f"), Statistic(model_count, ".0f")]
        for name in study.metric_names:
            pooled_values = np.concatenate([result.get_values(name) for result in results])
            statistics.append(compute_mean_and_std(pooled_values, _get_format_spec(name)))
        rows.append(SummaryRow((label,), statistics))
    return SummaryTable(
        name="means",
        title=f"{SPLIT_LABELS[study.split_name].capitalize()} figures",
        note=_describe_means(study),
        key_columns=("setup",),
        value_columns=("runs", "models", *study.metric_names),
        rows=rows,
    )


def _describe_means(study: Study) -> str:
    names_by_direction = defaultdict(list)
    for metric in study.registry.select_metrics(study.metric_names):
        if direction := describe_direction(metric):
            names_by_direction[direction].append(metric.name)
    note = "Mean ± standard deviation over all the models on the fronts of a setup's runs."
    for direction, names in names_by_direction.items():
        note += f" {direction.capitalize()} for {join_names(names)}."
    if study.split_name == "val":
        note += " These runs have no test rows, so every figure is from the rows that chose the models."
    return note


def _tabulate_hypervolumes(study: Study, hypervolumes: Hypervolumes) -> SummaryTable:
    primary_name, gap_name = hypervolumes.objectives.names
    setup_count = len(hypervolumes.by_setup)
    is_ranked = setup_count > 1
    shared_samples = align_by_seed(*hypervolumes.by_setup.values())
    ranks = compute_mean_ranks(shared_samples) if len(shared_samples) else np.full(setup_count, np.nan)
    rows = []
    for (label, values_by_seed), rank in zip(hypervolumes.by_setup.items(), ranks, strict=True):
        statistics = [compute_mean_and_std(np.array(list(values_by_seed.values())), ".4f")]
        if is_ranked:
            statistics.append(Statistic(rank, ".2f"))
        rows.append(SummaryRow((label,), statistics))

    primary_reference, gap_reference = hypervolumes.reference_values
    note = (
        "Higher is better. "
        f"The reference point is {primary_name} {primary_reference:.3f}, {gap_name} {gap_reference:g}."
    )
    if is_ranked:
        note += f" Rank 1 is best, and ranks are over the seeds that every setup has: {len(shared_samples)}."
    return SummaryTable(
        name="hypervolume",
        title=f"{SPLIT_LABELS[study.split_name].capitalize()} hypervolume of {primary_name} and {gap_name}",
        note=note,
        key_columns=("setup",),
        value_columns=("hypervolume", "mean rank") if is_ranked else ("hypervolume",),
        rows=rows,
        gap_name=gap_name,
    )


def _tabulate_tests(hypervolumes: Hypervolumes) -> SummaryTable:
    _, gap_name = hypervolumes.objectives.names
    rows = []
    for test in hypervolumes.tests:
        statistics = [
            Statistic(len(test.differences), ".0f"),
            Statistic(test.win_count, ".0f"),
            Statistic(test.loss_count, ".0f"),
            Statistic(test.differences.mean(), "+.4f"),
            Statistic(test.p_value, ".2g"),
        ]
        rows.append(SummaryRow((test.setup, test.versus), statistics))
    note = (
        "Two-sided signed-rank tests, paired by seed. Wins and a positive difference favour the first setup. "
        f"A p under {SIGNIFICANCE_LEVEL:g} is significant."
    )
    if len(rows) > 1:
        note += f" Each p is multiplied by {len(rows)}, the number of pairs (Bonferroni)."
    return SummaryTable(
        name="tests",
        title=f"Wilcoxon tests of the {gap_name} hypervolume",
        note=note,
        key_columns=("setup", "versus"),
        value_columns=("seeds", "wins", "losses", "difference", "p"),
        rows=rows,
        gap_name=gap_name,
    )


def _tabulate_learners(study: Study) -> SummaryTable:
    rows = []
    for label, results_by_seed in study.setups.items():
        results = results_by_seed.values()
        front_counts: Counter[str] = Counter()
        model_counts: Counter[str] = Counter()
        for result in results:
            learners = [name for model_learners in result.learners_by_model for name in model_learners]
            front_counts.update(set(learners))
            model_counts.update(learners)
        total_model_count = sum(result.model_count for result in results)
        for name in sorted(model_counts, key=lambda name: (-model_counts[name], name)):
            front_fraction = Statistic(front_counts[name] / len(results), ".0%")
            model_fraction = Statistic(model_counts[name] / total_model_count, ".0%")
            rows.append(SummaryRow((label, name), [front_fraction, model_fraction]))
    return SummaryTable(
        name="learners",
        title="Learners on the front",
        note="The share of fronts, and of their models, that use each learner, alone or in an average.",
        key_columns=("setup", "learner"),
        value_columns=("fronts", "models"),
        rows=rows,
    )
