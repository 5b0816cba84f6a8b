"""Valid and invalid metrics for the tests of --plugin. A function's name is the name of its metric."""

import numpy as np
from sklearn.metrics import matthews_corrcoef


def phi(y_true, y_pred):
    """The correlation of decisions and labels."""  # noqa: D401 (Reports show it as the metric's description.)
    return float(np.nan_to_num(np.corrcoef(y_true, y_pred)[0, 1]))


def precision_gap(y_true, y_pred, sensitive_features, sample_weight):
    precisions = []
    for group in set(sensitive_features):
        selected_weights = sample_weight * y_pred * (sensitive_features == group)
        precisions.append(selected_weights @ y_true / selected_weights.sum())
    return np.ptp(precisions)


# Invalid: it raises IndexError.
def raising_metric(y_true, y_pred):
    return y_true["no"]


# Invalid: a built-in metric has this name.
def accuracy(y_true, y_pred):
    return 1.0


# Invalid: it has no `greater_is_better`.
metric_without_direction = matthews_corrcoef

phi.greater_is_better = True
precision_gap.greater_is_better = False
raising_metric.greater_is_better = True
accuracy.greater_is_better = True
