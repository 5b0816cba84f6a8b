"""Formats metric names, label names and lists for the sentences of a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogecash.metrics.metric import Metric
from mogecash.metrics.registry import BUILTIN_METRICS, MetricRegistry
from mogecash.storage.front import ParetoFront

SPLIT_LABELS = {"val": "validation", "test": "test"}


@dataclass(frozen=True)
class Finding:
    """A conclusion in `headline`, with a sentence in `details` for each value that supports it."""

    headline: str
    details: Sequence[str] = ()


@dataclass(frozen=True)
class LabelFormatter:
    """Names the target's `labels`, which are the negative and then the positive one.

    Unless `is_positive_label_explicit`, neither is called favourable, and metrics that assume so are hidden.
    """

    labels: tuple[str, str]
    is_positive_label_explicit: bool
    registry: MetricRegistry = BUILTIN_METRICS

    @classmethod
    def from_front(cls, front: ParetoFront) -> "LabelFormatter":
        """Return the formatter for the labels and metrics of `front`."""
        return cls(front.labels, front.is_positive_label_explicit, front.registry)

    @property
    def positive_name(self) -> str:
        """The adjective for the positive label."""
        return "favourable" if self.is_positive_label_explicit else f"`{self.labels[1]}`"

    @property
    def negative_name(self) -> str:
        """The adjective for the negative label."""
        return "unfavourable" if self.is_positive_label_explicit else f"`{self.labels[0]}`"

    @property
    def rate_name(self) -> str:
        """The name of the fraction of rows that get the positive decision."""
        return "selection rate" if self.is_positive_label_explicit else f"rate of {self.positive_name}"

    @property
    def summary(self) -> str:
        """A clause that says which label is the positive one."""
        if self.is_positive_label_explicit:
            return f"favourable label {self.labels[1]}"
        return (
            f"figures count the {self.rate_name}. "
            "For impact ratios and the like, name the better outcome with --positive"
        )

    def should_show_metric(self, metric_name: str) -> bool:
        """Return whether `metric_name` is meaningful, given what is known about the labels."""
        return self.is_positive_label_explicit or not self.registry[metric_name].needs_positive_label

    def get_metric_title(self, metric_name: str) -> str:
        """Return the title of `metric_name`, in terms that suit the labels."""
        if metric_name == "selection_rate" and not self.is_positive_label_explicit:
            return f"Rate of {self.positive_name}"
        return self.registry[metric_name].title

    def replace_label_names(self, text: str) -> str:
        """Return `text` with "favourable" and "unfavourable" replaced by the names of the labels."""
        parts = text.split("unfavourable")
        return self.negative_name.join(part.replace("favourable", self.positive_name) for part in parts)


def describe_direction(metric: Metric) -> str:
    """Return which direction of `metric` is better, or "" if neither is."""
    if metric.is_two_sided:
        return ""
    return "higher is better" if metric.greater_is_better else "lower is better"


def format_metric_name(metric: Metric) -> str:
    """Return the title of `metric`, for the middle of a sentence."""
    starts_with_acronym = metric.title[:2].isupper()
    return metric.title if starts_with_acronym else metric.title.lower()


def format_difference(metric: Metric, difference: float) -> str:
    """Return a `difference` between two values of `metric`, with its sign."""
    sign = "+" if difference >= 0 else ""
    return sign + metric.format_value(difference)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or the plural of `noun`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def join_names(names: Sequence[str]) -> str:
    """Return `names` in the form "a, b and c"."""
    parts = [", ".join(names[:-1]), *names[-1:]]
    return " and ".join(part for part in parts if part)


def truncate_names(names: Sequence[str], max_count: int) -> str:
    """Return the first `max_count` of `names`, and the number of those that remain."""
    text = ", ".join(names[:max_count])
    if len(names) > max_count:
        text += f" and {len(names) - max_count} more"
    return text


def split_learner_names(learner: str) -> list[str]:
    """Return the members of `learner`, such as "Ridge+MLPClassifier", without their class suffixes."""
    return [name.removesuffix("Classifier").removesuffix("Regressor") for name in learner.split("+")]
