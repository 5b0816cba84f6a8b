"""Fits an SVC on a kernel matrix from one matrix product, where libsvm would compute one entry at a time."""

from typing import Any

import numpy as np
from sklearn import config_context

from mogecash.utils.typing import Floats

_KERNELS = ("rbf", "sigmoid")  # libsvm computes the others as fast.
_MAX_ROW_COUNT = 5_000  # The matrix then takes 200 MB, as libsvm's own cache may.
_MAX_ROWS_PER_ITERATION = 8  # With fewer iterations, libsvm reads too little of the matrix to repay it.
_BLOCK_ROW_COUNT = 4  # A block stays in the processor's cache from one operation to the next.
# libsvm stores the kernel in single precision, where anything smaller is 0. Underflow is slow.
_MIN_EXPONENT = -110.0


def fit_svc(svc: Any, features: Floats, labels: Any, **fit_params: Any) -> None:
    """Fit `svc` as `svc.fit(features, labels, **fit_params)` does. Its `gamma` must have been resolved."""
    if not _should_precompute_kernel(svc, features):
        svc.fit(features, labels, **fit_params)
        return
    features = np.ascontiguousarray(features, float)
    kernel = svc.kernel
    matrix = _compute_kernel_matrix(svc, features)
    with config_context(assume_finite=True):
        svc.set_params(kernel="precomputed").fit(matrix, labels, **fit_params)
    svc.set_params(kernel=kernel)
    svc.support_vectors_ = features[svc.support_]
    svc.shape_fit_ = features.shape
    svc.n_features_in_ = features.shape[1]
    svc._gamma = svc.gamma


def _should_precompute_kernel(svc: Any, features: Floats) -> bool:
    """Return whether the kernel matrix of `features` saves `svc` time. Invalid input is left for `fit` to report."""
    has_numbers = all(isinstance(value, int | float) for value in (svc.gamma, svc.coef0, svc.max_iter))
    if svc.kernel not in _KERNELS or not has_numbers:
        return False
    has_many_iterations = svc.max_iter == -1 or len(features) <= _MAX_ROWS_PER_ITERATION * svc.max_iter
    return len(features) <= _MAX_ROW_COUNT and has_many_iterations and bool(np.isfinite(features).all())


def _compute_kernel_matrix(svc: Any, features: Floats) -> Floats:
    """Return the kernel of `svc` for each pair of rows of `features`."""
    matrix = features @ np.ascontiguousarray(features.T)
    squared_norms = matrix.diagonal().copy()
    for start in range(0, len(matrix), _BLOCK_ROW_COUNT):
        rows = slice(start, start + _BLOCK_ROW_COUNT)
        block = matrix[rows]
        if svc.kernel == "sigmoid":
            np.tanh(svc.gamma * block + svc.coef0, out=block)
        else:
            squared_distances = squared_norms[rows, None] + squared_norms - 2 * block
            np.exp(np.maximum(-svc.gamma * squared_distances, _MIN_EXPONENT), out=block)
    return matrix
