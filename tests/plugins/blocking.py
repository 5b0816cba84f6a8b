"""A learner whose fits can be blocked, so that a test can act at a known point without racing the run."""

import os
import time
from pathlib import Path

from sklearn.linear_model import Ridge


class BlockingRidge(Ridge):
    """Blocks in `fit` while the file that the environment variable BLOCK_FILE names exists.

    A blocked process announces itself with a file beside that one, named blocked-PID.
    """

    def fit(self, X, y, sample_weight=None):
        if "BLOCK_FILE" in os.environ:
            block_file = Path(os.environ["BLOCK_FILE"])
            while block_file.exists():
                block_file.with_name(f"blocked-{os.getpid()}").touch()
                time.sleep(0.02)
        return super().fit(X, y, sample_weight)
