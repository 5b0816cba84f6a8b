"""Renders the HTML page of `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogecash.report.comparison.attainment import AttainmentPlot, build_attainment_plot
from mogecash.report.comparison.conclusions import EXPLANATION, list_conclusions
from mogecash.report.comparison.sheets import SummaryTable, build_summary_tables
from mogecash.report.comparison.studies import Study
from mogecash.report.figure import COLORS
from mogecash.report.templating import get_template_environment
from mogecash.report.wording import SPLIT_LABELS, Finding, describe_direction

_STATISTIC_DIRECTIONS = {"hypervolume": "higher is better", "mean rank": "lower is better"}


@dataclass(frozen=True)
class StudyView:
    """One study's section of the page. `directions` says, by column name, which direction is better."""

    title: str
    split_name: str
    setup_labels: list[str]
    findings: list[Finding]
    plots: list[AttainmentPlot]
    tables: list[SummaryTable]
    metric_definitions: dict[str, str]
    directions: dict[str, str]


def render_comparison_page(studies: Sequence[Study], warnings: Sequence[str]) -> str:
    """Return a self-contained page with `warnings` and a section for each of `studies`."""
    template = get_template_environment().get_template("comparison.html")
    views = [_build_study_view(study) for study in studies]
    return template.render(studies=views, warnings=warnings, explanation=EXPLANATION, colors=COLORS)


def _build_study_view(study: Study) -> StudyView:
    metrics = study.registry.select_metrics(study.metric_names)
    plots = [build_attainment_plot(study, gap_name) for gap_name in study.gap_names]
    return StudyView(
        title=study.title,
        split_name=SPLIT_LABELS[study.split_name],
        setup_labels=list(study.setups),
        findings=list_conclusions(study),
        plots=[plot for plot in plots if plot],
        tables=build_summary_tables(study),
        metric_definitions={metric.name: f"{metric.title}. {metric.description}" for metric in metrics},
        directions=_STATISTIC_DIRECTIONS | {metric.name: describe_direction(metric) for metric in metrics},
    )
