"""A synthetic task whose label depends on ratios of columns, for the search for features to find."""

import numpy as np
import pandas as pd
from scipy.special import expit

from datasets.tasks import Task

ROW_COUNT = 20_000
COLUMN_COUNT = 30
RATIO_COUNT = 3


class PlantedRatiosTask(Task):
    """A task on a generated table. Each pair of columns shares a scale, which only their ratio cancels."""

    def read_table(self) -> pd.DataFrame:
        """Return the table, which is the same at every call."""
        rng = np.random.default_rng(0)
        scales = rng.lognormal(size=(ROW_COUNT, COLUMN_COUNT // 2)).repeat(2, axis=1)
        values = scales * rng.uniform(1, 3, size=scales.shape)
        ratios = values[:, 0 : 2 * RATIO_COUNT : 2] / values[:, 1 : 2 * RATIO_COUNT : 2]
        is_positive = rng.random(ROW_COUNT) < expit(2 * (ratios - ratios.mean()).sum(axis=1))
        table = pd.DataFrame(values.round(3)).add_prefix("x")
        table[self.protected] = rng.choice(["a", "b"], ROW_COUNT)
        table[self.target] = is_positive.astype(int).astype(str)
        return table


PLANTED_RATIOS = PlantedRatiosTask("", target="label", positive="1", protected="group")
