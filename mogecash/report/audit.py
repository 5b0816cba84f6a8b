"""Computes the results of `audit`, and formats them as terminal tables or as JSON."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from mogecash.metrics.audit import (
    GroupRow,
    GroupTable,
    Subgroup,
    build_group_tables,
    find_worst_subgroup,
)
from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import MIN_ROWS, ContingencyTable
from mogecash.metrics.estimator_gaps import EstimatorGaps, compute_estimator_gaps
from mogecash.metrics.estimators import ESTIMATORS
from mogecash.metrics.intervals import compute_intervals
from mogecash.metrics.labels import GroupedLabels
from mogecash.metrics.plugins import compute_bootstrap_error
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.metrics.score_intervals import Interval
from mogecash.metrics.undefined import explain_undefined, format_undefined_notes
from mogecash.models.drift import FALSE_ALARM_RATE, MODERATE_PSI, measure_drift
from mogecash.report.console import create_console
from mogecash.report.groups import format_group_table
from mogecash.report.wording import LabelFormatter
from mogecash.utils.errors import make_positive_label_error
from mogecash.utils.progress import ProgressCallback, ignore_progress
from mogecash.utils.text import escape_control_characters, format_list
from mogecash.utils.typing import Ints
from mogecash.workflows.audit_input import AuditInput
from mogecash.workflows.audit_limits import PSI, LimitCheck

_MAX_TABLE_ROWS = 100
_MAX_NAMED_PERIODS = 3
_PERIOD_METRIC_NAMES = ("selection_rate", "spd", "impact_ratio", "smd", "accuracy", "auc", "aod")
_GROUP_HEADINGS = ("rows", "positive", "selected", "rate", "ratio", "FPR", "FNR", "accuracy")
_OUTCOME_HEADINGS = ("positive", "FPR", "FNR", "accuracy")
_COUNT_LEGEND = (
    "positive: has the favourable label. selected: got the favourable decision. rate: their share. "
)
_RATIO_LEGEND = "ratio: that rate over the reference group's, or else the highest. "
_ERROR_LEGEND = (
    "FPR, FNR: false positive and false negative rates. -: undefined, for lack of rows to measure it on."
)
_DRIFT_LEGEND = (
    "PSI: the population stability index, less what sampling error adds to it on average. A line is marked if its "
    f"PSI is over {MODERATE_PSI} and chance does not explain it. If nothing has changed, at most "
    f"{FALSE_ALARM_RATE:.0%} of audits mark any line."
)


@dataclass(frozen=True)
class _MetricResults:
    """By metric name: the value or None, its interval, the reason if it is undefined, and each estimator's value."""

    values: dict[str, float | None]
    intervals: dict[str, Interval]
    undefined_reasons: dict[str, str]
    estimator_gaps: EstimatorGaps


@dataclass(frozen=True)
class _DriftResult:
    """A population stability index, with its `lower_bound`, and with a `flag` if the drift is significant."""

    psi: float
    lower_bound: float
    flag: str | None


@dataclass(frozen=True)
class _PeriodResult:
    """The results on the rows that have one `value` in the column of --by."""

    value: str
    row_count: int
    metrics: _MetricResults
    score_drift: _DriftResult | None


@dataclass(frozen=True)
class AuditReport:
    """The metrics, group tables, drift and per-period results for the decisions in `audit_input`."""

    audit_input: AuditInput
    cells: ContingencyTable
    metrics: _MetricResults
    worst_subgroup: Subgroup | None
    tables: list[GroupTable]
    drift: dict[str, _DriftResult]
    period_column: str | None
    periods: list[_PeriodResult]
    limit_checks: list[LimitCheck]
    registry: MetricRegistry

    @classmethod
    def from_input(
        cls,
        labels: GroupedLabels,
        audit_input: AuditInput,
        periods: tuple[str, Sequence[str], Ints] | None,
        lists_all_groups: bool,
        limits: Sequence[MetricConstraint] = (),
        registry: MetricRegistry = BUILTIN_METRICS,
        on_progress: ProgressCallback = ignore_progress,
    ) -> "AuditReport":
        """Audit the decisions in `audit_input` against `labels`.

        `periods` holds the name of the column of --by, its distinct values, and each row's index into them.
        Unless `lists_all_groups`, the smallest groups of a long table are pooled. `limits` are checked on all the rows,
        and `registry` holds the metrics to measure. `on_progress` is told of each stage.
        """
        if labels.cells.costs and not audit_input.target.is_positive_label_explicit:
            raise make_positive_label_error("--cost", audit_input.target.labels)
        on_progress("Measuring the gaps and their intervals")
        metrics = _measure_metrics(labels, audit_input, registry)
        selected = labels.count_decisions(audit_input.decisions[None]).selected[..., 0]
        tables = build_group_tables(
            labels.cells, selected, MIN_ROWS, None if lists_all_groups else _MAX_TABLE_ROWS
        )
        on_progress("Finding the worst subgroup")
        subgroup = find_worst_subgroup(labels, audit_input.decisions)

        period_column = None
        period_results = []
        drift_test_count = len(audit_input.drift_inputs)
        if periods:
            period_column, period_values, period_indices = periods
            drift_test_count += len(period_values)
            for index, value in enumerate(period_values):
                on_progress(f"Measuring each value of {period_column}", index / len(period_values))
                rows = np.flatnonzero(period_indices == index)
                period_results.append(
                    _measure_period(
                        value, labels.take_rows(rows), audit_input.take_rows(rows), drift_test_count
                    )
                )
        drift = {
            name: _measure_drift(name, labels, audit_input, drift_test_count)
            for name in audit_input.drift_inputs
        }
        checks = [_check_limit(limit, metrics, drift) for limit in limits]
        return cls(
            audit_input,
            labels.cells,
            metrics,
            subgroup,
            tables,
            drift,
            period_column,
            period_results,
            checks,
            registry,
        )

    @property
    def _formatter(self) -> LabelFormatter:
        return _create_formatter(self.audit_input, self.registry)

    @property
    def _has_outcomes(self) -> bool:
        return bool(self.audit_input.is_labeled.any())

    def list_notes(self) -> list[str]:
        """Return the sentences to print before the results."""
        notes = [*self._describe_outcomes(), *self.cells.describe_scan_limit()]
        notes += format_undefined_notes(self.metrics.undefined_reasons, "these rows")
        period_values_by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
        for period in self.periods:
            for metric_name, reason in period.metrics.undefined_reasons.items():
                if metric_name not in self.metrics.undefined_reasons:
                    period_values_by_reason[metric_name, reason].append(period.value)
        for (metric_name, reason), period_values in period_values_by_reason.items():
            scope = f"{self.period_column} = {format_list(period_values, _MAX_NAMED_PERIODS)}"
            notes += format_undefined_notes({metric_name: reason}, scope)
        return notes

    def _describe_outcomes(self) -> list[str]:
        if not self._has_outcomes:
            return [f"There are no outcomes, so only decisions are compared; {self._formatter.summary}."]
        notes = [f"Target: {self.audit_input.target.name}; {self._formatter.summary}."]
        is_labeled = self.audit_input.is_labeled
        if not is_labeled.all():
            notes.append(
                f"{is_labeled.sum():,} of {len(is_labeled):,} rows have an outcome. Selection rates, impact ratios "
                "and SMD count all rows, and the other figures only those, which may be unlike the rest."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `audit --json` prints."""
        is_explicit = self._formatter.is_positive_label_explicit
        positive_label = self._formatter.labels[1]
        periods = None
        if self.period_column:
            lines = [_serialize_period(period) for period in self.periods]
            periods = {"column": self.period_column, "lines": lines}
        return {
            **self.metrics.values,
            "favourable": positive_label if is_explicit else None,
            "counted": positive_label,
            "rows": len(self.audit_input.is_labeled),
            "labelled": int(self.audit_input.is_labeled.sum()),
            "intervals": self.metrics.intervals,
            "estimators": self.metrics.estimator_gaps or None,
            "worst_subgroup": _serialize_subgroup(self.worst_subgroup) if self.worst_subgroup else None,
            "scan_depth": self.cells.scan_depth,
            "tables": [_serialize_group_table(table, with_ratio=is_explicit) for table in self.tables],
            "by": periods,
            "drift": _serialize_drift(self.drift) if self.drift else None,
            "undefined": self.metrics.undefined_reasons,
            "limits": list(map(_serialize_limit_check, self.limit_checks)),
        }

    def print_tables(self) -> None:
        """Print the results as tables on standard output."""
        console = create_console()
        console.print(self._tabulate_metrics())
        for table in self.tables:
            console.print("", self._tabulate_groups(table), sep="\n")
        self._print_group_legend(console)
        if self._has_outcomes:
            console.print(
                "\n" + escape_control_characters(f"Worst subgroup: {self._describe_worst_subgroup()}")
            )
        if self.period_column:
            console.print("", self._tabulate_periods(self.period_column), sep="\n")
        if self.drift:
            console.print("", self._tabulate_drift(), _DRIFT_LEGEND, sep="\n")
        if self.limit_checks:
            sentences = [escape_control_characters(check.format_sentence()) for check in self.limit_checks]
            console.print("", *sentences, sep="\n")

    def _tabulate_metrics(self) -> Table:
        # These get a row even if they are undefined.
        required_names = ("spd", "aod", "accuracy") if self._has_outcomes else ("spd",)
        estimator_gaps = self.metrics.estimator_gaps
        estimator_headings = [f"By {estimator}" for estimator in ESTIMATORS] if estimator_gaps else []
        table = _create_table("Metric", "Figure", "95% interval", *estimator_headings)
        for name, value in self.metrics.values.items():
            if value is None and name not in required_names:
                continue
            metric = self.registry[name]
            title = f"{self._formatter.get_metric_title(name)} ({name})"
            interval = " to ".join(
                metric.format_value(bound) for bound in self.metrics.intervals.get(name, ())
            )
            estimates = map(metric.format_value, estimator_gaps.get(name, {}).values())
            table.add_row(
                Text(escape_control_characters(title)), metric.format_value(value), interval, *estimates
            )
        return table

    def _tabulate_groups(self, group_table: GroupTable) -> Table:
        with_ratio = self._formatter.is_positive_label_explicit
        headings = [heading for heading in _GROUP_HEADINGS if with_ratio or heading != "ratio"]
        visible_indices = [
            index
            for index, heading in enumerate(headings)
            if self._has_outcomes or heading not in _OUTCOME_HEADINGS
        ]
        title = " and ".join(group_table.columns)
        table = _create_table(title, *(headings[index] for index in visible_indices))
        for group in format_group_table(group_table, with_intervals=False, with_ratio=with_ratio):
            name = escape_control_characters(group.name)
            if group.is_small and not group.is_aggregate:
                name += " *"
            table.add_row(Text(name), *(group.cells[index].value for index in visible_indices))
        return table

    def _print_group_legend(self, console: Console) -> None:
        legend = _COUNT_LEGEND
        if self._formatter.is_positive_label_explicit:
            legend += _RATIO_LEGEND
        if self._has_outcomes:
            legend += _ERROR_LEGEND
        console.print("\n" + escape_control_characters(self._formatter.replace_label_names(legend)))
        if any(row.is_small for table in self.tables for row in table.groups):
            unit = "rows of one label" if self._has_outcomes else "rows"
            console.print(f"* Small: under {MIN_ROWS} {unit}, so some of its rates mean little.")
        if any(table.pooled for table in self.tables):
            console.print("--json lists the smaller groups one by one.")

    def _describe_worst_subgroup(self) -> str:
        if self.metrics.values["subgroup"] is None:
            return "undefined on these rows."
        if not self.worst_subgroup:
            return "none strays from the overall error rates."
        return self.worst_subgroup.format_sentence(
            self._formatter.negative_name, self._formatter.positive_name
        )

    def _tabulate_periods(self, period_column: str) -> Table:
        metric_names = [
            name
            for name in _PERIOD_METRIC_NAMES
            if any(period.metrics.values[name] is not None for period in self.periods)
        ]
        drift_headings = ["score PSI", ""] if self.drift else []
        table = _create_table(period_column, "rows", *metric_names, *drift_headings)
        for period in self.periods:
            cells = [BUILTIN_METRICS[name].format_value(period.metrics.values[name]) for name in metric_names]
            if period.score_drift:
                cells += [f"{period.score_drift.psi:.3f}", period.score_drift.flag or ""]
            table.add_row(Text(escape_control_characters(period.value)), f"{period.row_count:,}", *cells)
        return table

    def _tabulate_drift(self) -> Table:
        table = _create_table("Drift since training", "PSI", "")
        names = sorted(self.drift, key=lambda name: (name != "score", -self.drift[name].psi))
        for name in names[:_MAX_TABLE_ROWS]:
            table.add_row(
                Text(escape_control_characters(name)), f"{self.drift[name].psi:.3f}", self.drift[name].flag
            )
        return table


def _create_formatter(audit_input: AuditInput, registry: MetricRegistry) -> LabelFormatter:
    return LabelFormatter(audit_input.target.labels, audit_input.target.is_positive_label_explicit, registry)


def _create_table(row_heading: str, *value_headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column(Text(escape_control_characters(row_heading)), overflow="fold")
    for heading in value_headings:
        table.add_column(heading, justify="right", no_wrap=True)
    return table


def _measure_metrics(
    labels: GroupedLabels, audit_input: AuditInput, registry: MetricRegistry, metric_names: Sequence[str] = ()
) -> _MetricResults:
    """Return the results of `metric_names`, or of every metric of decisions or scores in `registry`.

    Metrics that need `labels` use the rows of `audit_input` that have an outcome, and the others use all rows.
    """
    formatter = _create_formatter(audit_input, registry)
    metrics = registry.select_metrics(metric_names or registry)
    metrics = [metric for metric in metrics if metric.input_type != "model"]
    values: dict[str, float | None] = {metric.name: None for metric in metrics}
    has_outcomes = labels.is_labeled.any()
    requested_metrics = [
        metric
        for metric in metrics
        if formatter.should_show_metric(metric.name) and (has_outcomes or not metric.needs_labels)
    ]
    measured, standard_errors = labels.compute_metrics_with_errors(
        audit_input.decisions, audit_input.scores, requested_metrics, audit_input.probabilities
    )
    counts = labels.count_decisions(audit_input.decisions[None])
    for metric in requested_metrics:
        if metric.input_type == "decisions":
            standard_errors[metric.name] = compute_bootstrap_error(metric, counts)
    metric_intervals = compute_intervals(counts, 0, measured, standard_errors, registry)
    undefined_reasons: dict[str, str] = {}
    for name, value in measured.items():
        if np.isfinite(value):
            values[name] = value
        elif name in BUILTIN_METRICS and (name != "cost" or labels.cells.costs):
            undefined_reasons[name] = explain_undefined(name, counts, audit_input.target.labels)
    if "log_loss" in values and _has_non_probability_scores(audit_input):
        values["log_loss"] = None
    defined_intervals = {
        name: bounds for name, bounds in metric_intervals.items() if values[name] is not None
    }
    return _MetricResults(
        values, defined_intervals, undefined_reasons, compute_estimator_gaps(counts, requested_metrics)
    )


def _has_non_probability_scores(audit_input: AuditInput) -> bool:
    """Return whether `audit_input` has scores outside [0, 1], such as points, and no model to calibrate them."""
    scores = audit_input.scores
    is_from_model = bool(audit_input.drift_inputs)
    return scores is not None and not is_from_model and not 0 <= scores.min() <= scores.max() <= 1


def _measure_period(
    value: str, labels: GroupedLabels, audit_input: AuditInput, drift_test_count: int
) -> _PeriodResult:
    """Return the results of the period `value`, whose rows are in `labels` and `audit_input`."""
    metrics = _measure_metrics(labels, audit_input, BUILTIN_METRICS, _PERIOD_METRIC_NAMES)
    score_drift = (
        _measure_drift("score", labels, audit_input, drift_test_count) if audit_input.drift_inputs else None
    )
    return _PeriodResult(value, len(labels), metrics, score_drift)


def _measure_drift(
    name: str, labels: GroupedLabels, audit_input: AuditInput, test_count: int
) -> _DriftResult:
    """Return the drift of `audit_input.drift[name]`, flagged as one of `test_count` tests."""
    bins, values = audit_input.drift_inputs[name]
    drift = measure_drift(bins, values, labels.subject_ids)
    if name == "score" and not audit_input.has_comparable_score_bins:
        return _DriftResult(drift.psi, 0.0, None)
    return _DriftResult(drift.psi, drift.compute_lower_bound(test_count), drift.classify_severity(test_count))


def _check_limit(
    limit: MetricConstraint, metrics: _MetricResults, drift: dict[str, _DriftResult]
) -> LimitCheck:
    """Return the check of `limit` against `metrics`, or against the worst line of `drift` if it bounds the PSI."""
    name = limit.metric_name
    if name != PSI:
        return LimitCheck(limit, name, metrics.values[name], metrics.intervals.get(name))
    line_name, result = max(drift.items(), key=lambda item: (item[1].lower_bound > limit.bound, item[1].psi))
    subject = "the PSI of the score" if line_name == "score" else f"the PSI of {line_name}"
    return LimitCheck(limit, subject, result.psi, (result.lower_bound, math.inf))


def _serialize_limit_check(check: LimitCheck) -> dict[str, Any]:
    return {
        "metric": check.constraint.metric_name,
        "min" if check.constraint.is_lower_bound else "max": check.constraint.bound,
        "value": check.value,
        "status": check.status,
    }


def _serialize_group_table(table: GroupTable, with_ratio: bool) -> dict[str, Any]:
    return {
        "columns": table.column_names,
        "estimator": table.estimator,
        "groups": [_serialize_group_row(row, with_ratio) for row in table.groups],
        "total": _serialize_group_row(table.total, with_ratio),
    }


def _serialize_group_row(row: GroupRow, with_ratio: bool) -> dict[str, Any]:
    return {
        "group": row.group,
        "rows": row.size,
        "labelled": row.labeled_size,
        "effective": row.effective_size,
        "positives": row.positives,
        "selected": row.selected,
        "true_positives": row.true_positives,
        "selection_rate": row.selection_rate,
        "impact_ratio": row.impact_ratio if with_ratio else None,
        "false_positive_rate": row.false_positive_rate,
        "false_negative_rate": row.false_negative_rate,
        "accuracy": row.accuracy,
        "thin": row.is_small,
        "effective_by_label": row.effective_label_sizes,
    }


def _serialize_subgroup(subgroup: Subgroup) -> dict[str, Any]:
    return {
        "description": subgroup.description,
        "auditor": subgroup.auditor,
        "error": subgroup.error,
        "rows": subgroup.row_count,
        "rate": subgroup.rate,
        "overall_rate": subgroup.overall_rate,
        "violation": subgroup.violation,
    }


def _serialize_period(period: _PeriodResult) -> dict[str, Any]:
    document: dict[str, Any] = {"value": period.value, "rows": period.row_count, **period.metrics.values}
    if period.score_drift:
        document["score_drift"] = period.score_drift.psi
        document["score_drift_flag"] = period.score_drift.flag
    document["intervals"] = period.metrics.intervals
    document["undefined"] = period.metrics.undefined_reasons
    return document


def _serialize_drift(drift: dict[str, _DriftResult]) -> dict[str, Any]:
    score_drift = drift["score"]
    column_drift = {name.removeprefix("column "): result for name, result in drift.items() if name != "score"}
    return {
        "score": score_drift.psi,
        "columns": {name: result.psi for name, result in column_drift.items()},
        "flags": {
            "score": score_drift.flag,
            "columns": {name: result.flag for name, result in column_drift.items()},
        },
        "false_alarm_rate": FALSE_ALARM_RATE,
    }
