"""Defines the steps and parameters of a model's configuration, for readers of the report."""

import re

# The term and its definition, by regular expression. A pattern that starts with a capital matches a step's name.
_DEFINITIONS = {
    r"\d \* \[": ("Average", "The scores of several models are added up, each times the weight before it."),
    "Tilt": (
        "Tilt",
        "In training, each row's target is nudged so as to shrink the gap named by toward. "
        "A strength near 1 aims to close that gap.",
    ),
    "Reweigh": ("Reweigh", "In training, rows are weighted so that group and outcome are less related."),
    "DropProxies": ("DropProxies", "The inputs that tell most about a protected group are left out."),
    "Decorrelate": ("Decorrelate", "The inputs are adjusted so that the groups' averages differ less."),
    "KeepColumns|SelectKBest": ("Column selection", "The model uses only some of the table's columns."),
    r"LGBM\w+": ("LGBM", "Boosted trees: many small decision trees, each correcting those before it."),
    r"DecisionTree\w+": ("Decision tree", "A chain of yes-or-no questions about the columns."),
    "LogisticRegression|Ridge|LinearSVC": ("Linear model", "The score is a weighted sum of its inputs."),
    "AdditiveRegressor": ("Additive model", "The score adds up one effect for each column."),
    r"KNeighbors\w+": (
        "Nearest neighbours",
        "A row is scored by the outcomes of the most similar training rows.",
    ),
    r"MLP\w+": ("MLP", "A small neural network."),
    "Nystroem|SVC": ("Kernel", "Rows are described by their likeness to some training rows."),
    "SymbolicClassifier": ("Symbolic model", "A formula of the columns, found by a search of its own."),
    "BinnedScorecard": (
        "Scorecard",
        "Each column gives the points of one bin, and max_bins limits the bins in all.",
    ),
    r"Scorecard\w*": ("Scorecard", "Each line that is true of a row adds its points."),
    "Cutoff": (
        "Cutoff",
        "The score that divides the two decisions. Its rate is the share of validation rows that score above it.",
    ),
    r"shift=(?!0(\.0*)?[,)])": (
        "Shift",
        "How far the cutoff differs between groups. 1 aims to close the gap.",
    ),
}


def list_definitions(configuration: str) -> list[tuple[str, str]]:
    """Return each term that `configuration` uses, with its definition."""
    definitions = []
    for pattern, definition in _DEFINITIONS.items():
        is_step_name = pattern[0].isupper()
        if re.search(rf"\b(?:{pattern})\(" if is_step_name else pattern, configuration):
            definitions.append(definition)
    return definitions
