"""Says which rows each figure of a run describes, when some rows have no outcome."""

from dataclasses import dataclass

from mogecash.metrics.contingency import LABELED
from mogecash.metrics.metric import Metric
from mogecash.metrics.undefined import explain_undefined, format_undefined_notes
from mogecash.report.wording import SPLIT_LABELS, join_names
from mogecash.selection.incumbent_comparison import get_compared_metrics, has_selective_outcomes
from mogecash.storage.front import SPLIT_NAMES, ModelResult, ParetoFront, SplitName

SHARE_TITLES = {"unlabelled_share": "no outcome", "swap_in_share": "swap-in"}
_SHARE_DEFINITIONS = {
    "unlabelled_share": "the share of a model's favourable decisions that go to rows without an outcome",
    "swap_in_share": "the share of them that go to people whom the incumbent declined",
}


@dataclass(frozen=True)
class PopulationView:
    """`sentences` on the rows that the figures count, and by model id a text for each of `headings`."""

    sentences: list[str]
    headings: list[str]
    shares: dict[str, list[str]]


def build_population_view(front: ParetoFront) -> PopulationView | None:
    """Return what the report shows about the rows of `front` without an outcome, or None if there are none."""
    if not front.has_unlabeled_rows:
        return None
    split_names = _list_splits(front)
    headings = [
        f"{title.capitalize()}, {SPLIT_LABELS[split_name]}"
        for title in format_approval_shares(front, front.models[0])
        for split_name in split_names
    ]
    shares = {
        model.id: [text for texts in format_approval_shares(front, model).values() for text in texts]
        for model in front.models
    }
    return PopulationView(describe_populations(front), headings, shares)


def format_approval_shares(front: ParetoFront, model: ModelResult) -> dict[str, list[str]]:
    """Return, by title, each result of `front.compute_approval_shares` for `model`, as a text for each split."""
    texts: dict[str, list[str]] = {}
    for split_name in _list_splits(front):
        for name, share in front.compute_approval_shares(model, split_name).items():
            texts.setdefault(SHARE_TITLES[name], []).append("-" if share is None else f"{share:.3f}")
    return texts


def describe_metric_population(front: ParetoFront, metric: Metric) -> str:
    """Return a sentence on the rows of `front` that `metric` counts, or "" if every metric counts the same rows."""
    if not front.has_unlabeled_rows or metric.input_type == "model":
        return ""
    return "It counts only the rows with an outcome." if metric.needs_labels else "It counts all rows."


def describe_populations(front: ParetoFront) -> list[str]:
    """Return sentences on the rows that the metrics of `front` count; none if every row has an outcome."""
    if not front.has_unlabeled_rows:
        return []
    metrics = [
        metric for metric in front.registry.select_metrics(front.metrics) if metric.input_type != "model"
    ]
    all_counts = []
    labeled_counts = []
    for split_name in _list_splits(front):
        row_counts = front.contingency_tables[split_name].row_counts
        all_counts.append(f"{row_counts.sum():,} {SPLIT_LABELS[split_name]}")
        labeled_counts.append(f"{row_counts[LABELED].sum():,} {SPLIT_LABELS[split_name]}")
    all_names = join_names([metric.name for metric in metrics if not metric.needs_labels])
    labeled_names = join_names([metric.name for metric in metrics if metric.needs_labels])
    definitions = [
        f'"{SHARE_TITLES[name]}" is {_SHARE_DEFINITIONS[name]}'
        for name in front.compute_approval_shares(front.models[0], "val")
    ]
    return [
        f"All rows ({', '.join(all_counts)}) count in {all_names}. "
        f"Only the rows with an outcome ({', '.join(labeled_counts)}) count in {labeled_names}.",
        f"The column {', and '.join(definitions)}. No figure shows how rows without an outcome would turn out.",
        *_describe_incumbent_outcomes(front),
    ]


def _describe_incumbent_outcomes(front: ParetoFront) -> list[str]:
    """Return sentences on how the comparison with the incumbent of `front` is limited, if it chose the outcomes."""
    if not (front.incumbent and has_selective_outcomes(front)):
        return []
    counts = front.get_counts("val", (front.incumbent,))
    reasons = {
        name: explain_undefined(name, counts, front.labels)
        for name in front.metrics
        if front.registry[name].needs_error_rates and front.incumbent.get_value("val", name) is None
    }
    primary_name, _ = get_compared_metrics(front)
    if front.registry[primary_name].input_type == "scores":
        bias = (
            f"Its {primary_name} is measured on rows that it chose, which tends to understate it, so an alternative "
            "must also match its auc on the rows that both select."
        )
    else:
        bias = (
            f"The comparison in {primary_name} favours it, since a model loses by each good row that it declines and "
            "gains nothing by those that it adds. To compare rankings, give the incumbent's score, with "
            "--objectives auc,impact_ratio."
        )
    return [
        *format_undefined_notes(reasons, "the incumbent"),
        "The incumbent's decisions largely determine which rows have an outcome, so gaps in error rates are not "
        f"compared with its own. {bias}",
    ]


def _list_splits(front: ParetoFront) -> list[SplitName]:
    return [split_name for split_name in SPLIT_NAMES if split_name in front.contingency_tables]
