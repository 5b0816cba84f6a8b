"""Trains an MLPClassifier with scikit-learn's arithmetic, in far fewer calls for each batch.

On a small network those calls take most of the time. The weights are equal to scikit-learn's in every bit, which
matters because training amplifies rounding errors.
"""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit
from sklearn.base import clone
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

from mogecash.utils.typing import Floats

_AUTO_BATCH_SIZE = 200


class _Rows(NamedTuple):
    """The `features` of some rows, with a column of `labels` and any `weights`."""

    features: Floats
    labels: Any
    weights: Floats | None

    def take_rows(self, indices: Any) -> "_Rows":
        return _Rows._make(None if array is None else array.take(indices, axis=0) for array in self)


class _Trainer(MLPClassifier):
    """An MLPClassifier for two classes and dense features, with its own gradients and loop over batches."""

    coefs_: list[Floats]
    intercepts_: list[Floats]
    _no_improvement_count: int

    def _fit_stochastic(self, features: Floats, labels: Any, weights: Floats | None, *_: Any) -> None:
        coefs, self.coefs_ = _pack_arrays(self.coefs_)
        intercepts, self.intercepts_ = _pack_arrays(self.intercepts_)
        optimizer = self._build_optimizer([coefs, intercepts])
        rows, validation_rows = self._split_rows(_Rows(features, labels, weights))
        row_indices = np.arange(len(rows.features))
        for _epoch in range(self.max_iter):
            if self.shuffle:
                row_indices = row_indices[self._random_state.permutation(len(row_indices))]
            self.loss_ = self._train_epoch(rows.take_rows(row_indices), coefs, intercepts, optimizer)
            self.loss_curve_.append(self.loss_)
            self.n_iter_ += 1
            self.t_ += len(row_indices)
            self._update_no_improvement_count(self.early_stopping, *validation_rows)
            optimizer.iteration_ends(self.t_)
            if self._no_improvement_count > self.n_iter_no_change:
                if optimizer.trigger_stopping("", False):
                    break
                self._no_improvement_count = 0
        self.coefs_ = list(map(np.copy, self._best_coefs if self.early_stopping else self.coefs_))
        self.intercepts_ = list(
            map(np.copy, self._best_intercepts if self.early_stopping else self.intercepts_)
        )

    def _build_optimizer(self, params: list[Floats]) -> Any:
        from sklearn.neural_network._stochastic_optimizers import AdamOptimizer, SGDOptimizer

        if self.solver == "adam":
            return AdamOptimizer(params, self.learning_rate_init, self.beta_1, self.beta_2, self.epsilon)
        return SGDOptimizer(
            params,
            self.learning_rate_init,
            self.learning_rate,
            self.momentum,
            self.nesterovs_momentum,
            self.power_t,
        )

    def _split_rows(self, rows: _Rows) -> tuple[_Rows, Sequence[Any]]:
        """Return the `rows` to train on, and the features, labels and weights of those for early stopping."""
        if not self.early_stopping:
            return rows, (None, None, None)
        train_indices, validation_indices = train_test_split(
            np.arange(len(rows.features)),
            random_state=self._random_state,
            test_size=self.validation_fraction,
            stratify=rows.labels,
        )
        features, labels, weights = rows.take_rows(validation_indices)
        return rows.take_rows(train_indices), (
            features,
            self._label_binarizer.inverse_transform(labels),
            weights,
        )

    def _train_epoch(self, rows: _Rows, coefs: Floats, intercepts: Floats, optimizer: Any) -> float:
        """Update the packed `coefs` and `intercepts` for each batch of `rows`, and return the mean loss."""
        row_count = len(rows.features)
        batch_size = _AUTO_BATCH_SIZE if self.batch_size == "auto" else self.batch_size
        outputs = []
        loss_weights = np.ones(row_count)
        penalty_sum = 0.0
        for start in range(0, row_count, batch_size):
            batch = slice(start, start + batch_size)
            weights = None if rows.weights is None else rows.weights[batch]
            probabilities, coef_sums, intercept_sums = self._compute_gradient_sums(
                rows.features[batch], rows.labels[batch], weights
            )
            outputs.append(probabilities)
            weight_sum: Any = len(probabilities)
            if weights is not None:
                weight_sum = weights.sum()
                loss_weights[batch] = weights * (len(weights) / weight_sum)
            penalty_sum += float(0.5 * self.alpha * coefs.dot(coefs) / weight_sum) * len(probabilities)
            coef_gradient = self._add_penalty_gradient(
                np.concatenate(coef_sums, axis=None), coefs, weight_sum
            )
            intercept_gradient = np.concatenate(intercept_sums) / weight_sum
            optimizer.update_params([coefs, intercepts], [coef_gradient, intercept_gradient])
        return _compute_log_loss(rows.labels, np.concatenate(outputs), loss_weights) + penalty_sum / row_count

    def _backprop(
        self, features: Floats, labels: Any, weights: Floats | None, *_: Any
    ) -> tuple[float, list[Floats], list[Floats]]:
        """Return the loss and its gradients for L-BFGS."""
        probabilities, coef_sums, intercept_sums = self._compute_gradient_sums(features, labels, weights)
        weight_sum = len(features) if weights is None else weights.sum()
        squared_norm = sum(coef.ravel().dot(coef.ravel()) for coef in self.coefs_)
        loss = (
            _compute_log_loss(labels, probabilities, weights) + 0.5 * self.alpha * squared_norm / weight_sum
        )
        coef_gradients = [
            self._add_penalty_gradient(sums, coef, weight_sum)
            for sums, coef in zip(coef_sums, self.coefs_, strict=True)
        ]
        return loss, coef_gradients, [sums / weight_sum for sums in intercept_sums]

    def _add_penalty_gradient(self, gradient_sums: Floats, coefs: Floats, weight_sum: float) -> Floats:
        """Return `gradient_sums` plus the penalty's gradient at `coefs`, divided in place by `weight_sum`."""
        gradient_sums += self.alpha * coefs
        gradient_sums /= weight_sum
        return gradient_sums

    def _compute_gradient_sums(
        self, features: Floats, labels: Any, weights: Floats | None
    ) -> tuple[Floats, list[Floats], list[Floats]]:
        """Return the probabilities for `features`, and by layer the summed gradients of coefs and of intercepts."""
        layer_inputs = [features]
        for coef, intercept in zip(self.coefs_[:-1], self.intercepts_[:-1], strict=True):
            values = layer_inputs[-1].dot(coef)
            values += intercept
            _apply_activation(self.activation, values)
            layer_inputs.append(values)
        probabilities = expit(layer_inputs[-1].dot(self.coefs_[-1]) + self.intercepts_[-1])

        errors = probabilities - labels
        if weights is not None:
            errors *= weights[:, None]
        coef_sums = []
        intercept_sums = []
        for inputs, coef in zip(layer_inputs[::-1], self.coefs_[::-1], strict=True):
            coef_sums.append(inputs.T.dot(errors))
            intercept_sums.append(_sum_rows(errors))
            if inputs is not features:
                errors = errors.dot(coef.T)
                _apply_derivative(self.activation, inputs, errors)
        return probabilities, coef_sums[::-1], intercept_sums[::-1]


def _pack_arrays(arrays: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
    """Return a copy of `arrays` as one vector, which one call can update, and views of it with their shapes."""
    vector = np.concatenate(arrays, axis=None)
    parts = np.split(vector, np.cumsum([array.size for array in arrays])[:-1])
    return vector, [part.reshape(array.shape) for part, array in zip(parts, arrays, strict=True)]


def _sum_rows(matrix: Floats) -> Floats:
    # On several columns `einsum` adds in the same order as `sum`, in half the time.
    return np.einsum("ij->j", matrix) if matrix.shape[1] > 1 else np.add.reduce(matrix)


def _apply_activation(activation: str, values: Floats) -> None:
    if activation == "relu":
        np.maximum(values, 0, out=values)
    elif activation == "tanh":
        np.tanh(values, out=values)
    elif activation == "logistic":
        expit(values, out=values)


def _apply_derivative(activation: str, outputs: Floats, errors: Floats) -> None:
    """Multiply `errors` in place by the derivative of `activation` where it gave `outputs`."""
    if activation == "relu":
        errors *= outputs != 0
    elif activation == "tanh":
        errors *= 1 - outputs * outputs
    elif activation == "logistic":
        errors *= outputs
        errors *= 1 - outputs


def _compute_log_loss(labels: Any, probabilities: Floats, weights: Floats | None) -> float:
    from sklearn.neural_network._base import binary_log_loss

    return binary_log_loss(labels, probabilities, weights)


def fit_mlp(learner: Any, features: Any, labels: Any, **fit_params: Any) -> None:
    """Fit the MLPClassifier `learner` as `learner.fit(features, labels, **fit_params)` does, for 0/1 `labels`."""
    # On strided features NumPy multiplies by other routines, which round differently.
    is_contiguous = isinstance(features, np.ndarray) and features.flags.c_contiguous
    if not (is_contiguous and _is_trainer_compatible()):
        learner.fit(features, labels, **fit_params)
        return
    learner._validate_params()  # Its errors name the class that the user wrote.
    trainer = _Trainer(**learner.get_params()).fit(features, labels, **fit_params)
    vars(learner).update(vars(trainer))


@cache
def _is_trainer_compatible() -> bool:
    """Return whether `_Trainer`, which uses private parts of scikit-learn, agrees with the installed release."""
    features = np.random.default_rng(0).normal(size=(40, 3))
    labels = (features[:, 0] > 0).astype(int)
    for solver, stops_early in (("sgd", False), ("adam", True), ("lbfgs", False)):
        learner = MLPClassifier(
            3, solver=solver, batch_size=16, max_iter=2, early_stopping=stops_early, random_state=0
        )
        with warnings.catch_warnings(action="ignore"):
            expected = clone(learner).fit(features, labels)
            try:
                actual = _Trainer(**learner.get_params()).fit(features, labels)
            except (AttributeError, ImportError, TypeError):
                return False
        if not (
            np.allclose(actual.coefs_[0], expected.coefs_[0]) and np.isclose(actual.loss_, expected.loss_)
        ):
            return False
    return True
