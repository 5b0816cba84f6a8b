"""An estimator that fails on request, for the tests of --plugin and of the workers."""

import os
import signal
import time

from sklearn.linear_model import LogisticRegression

HANG_SECONDS = 600


class FaultyEstimator(LogisticRegression):
    """A logistic regression whose `fit` "crashes", "hangs" or "raises", or else prints to standard output."""

    def __init__(self, failure_mode="none"):
        super().__init__()
        self.failure_mode = failure_mode

    def fit(self, X, y):
        if self.failure_mode == "crashes":
            os.kill(os.getpid(), signal.SIGKILL)
        if self.failure_mode == "hangs":
            time.sleep(HANG_SECONDS)
        if self.failure_mode == "raises":
            raise RuntimeError("simulated failure in fit")
        print("output from fit, which the worker must discard")
        return super().fit(X, y)
