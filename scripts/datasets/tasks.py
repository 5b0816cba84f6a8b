"""The classification tasks on the benchmark tables."""

from dataclasses import dataclass

import pandas as pd

from datasets.locations import find_table
from datasets.r_tables import HELD_OUT_TABLES, TUNING_TABLES


@dataclass(frozen=True)
class Task:
    """A table with its `target` column, the `positive` label of that column, and one `protected` column."""

    file_name: str
    target: str
    positive: str
    protected: str

    def read_table(self) -> pd.DataFrame:
        """Return the table, with its target as text."""
        return pd.read_csv(find_table(self.file_name), dtype={self.target: str})


TASKS = {
    "adult": Task("adult.csv.gz", "income", ">50K", "sex"),
    "heart": Task("heart.csv.gz", "HeartDiseaseorAttack", "0", "Sex"),
    "compas": Task("compas.csv.gz", "two_year_recid", "0", "sex"),
    "german": Task("german.csv.gz", "credit", "good", "sex"),
    "credit": Task("credit.csv.gz", "default payment", "0", "SEX"),
    "law": Task("law.csv.gz", "pass_bar", "1.0", "race"),
}

# The warm start is chosen on these.
TUNING_TASKS = {name: Task(f"tuning/{name}.csv.gz", "label", "1", "group") for name in TUNING_TABLES}
# No default is chosen on these, so they can check the defaults.
HELD_OUT_TASKS = {
    name: Task(f"held_out/{name}.csv.gz", "label", "1", "group") for name in (*HELD_OUT_TABLES, "admissions")
}
