import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest

from mogecash.storage.files import write_json
from mogecash.storage.front import ParetoFront, encode_front
from mogecash.storage.run_directory import RunDirectory

# The last learner always fails, since C must be positive.
GRAMMAR = """<model> ::= <learner> >> <rule> | Tilt(toward=spd, strength=<real 0.2..1 step 0.2>) >> <learner> >> <rule>
<rule> ::= Cutoff(rate=<real 0.05..0.95 step 0.01>)
<learner> ::= LogisticRegression(C=1) | DecisionTreeClassifier(max_depth=3) | LogisticRegression(C=-1)
"""


@pytest.fixture(scope="session")
def run_search(run_search):
    """Return the shared `run_search`, set to write the report."""
    return partial(run_search, has_report=True)


@pytest.fixture(scope="session")
def markup():
    return "</script><img src=x onerror=alert(1)>"


@pytest.fixture(scope="session")
def hiring_csv(tmp_path_factory, markup):
    """Return a table with markup in its names, a small group, missing values and a biased incumbent."""
    rng = np.random.default_rng(0)
    row_count = 1500
    group = rng.choice(["a", f"b{markup}", "rare", ""], row_count, p=[0.5, 0.46, 0.01, 0.03])
    skill = rng.normal(size=row_count) + 0.5 * (group == "a")
    columns = {
        f"skill{markup}": skill.round(3),
        "noise": rng.normal(size=row_count).round(3),
        f"group{markup}": group,
        "race": rng.choice(["x", "y"], row_count),
        "today": np.where(skill + 2 * (group == "a") > 1.2, f"hire{markup}", "no"),
        f"outcome{markup}": np.where(skill + rng.normal(size=row_count) > 0.3, f"hire{markup}", "no"),
    }
    path = tmp_path_factory.mktemp("hiring") / "table.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def hiring_run(run_search, hiring_csv, markup) -> RunDirectory:
    """Return a run on `hiring_csv`. Tests share it, so they must not write to it."""
    options = "--protected 3 --incumbent today --generations 3 --population 8 --front-size 8 --folds 2"
    arguments = ["--data", hiring_csv, "--positive", f"hire{markup}", *options.split()]
    return RunDirectory(run_search(*arguments, grammar=GRAMMAR))


@pytest.fixture
def run(hiring_run: RunDirectory, tmp_path) -> RunDirectory:
    """Return a copy of `hiring_run` without its report, which a test may change."""
    ignore = shutil.ignore_patterns("report.html")
    return RunDirectory(shutil.copytree(hiring_run.path, tmp_path / "run", ignore=ignore))


@pytest.fixture(scope="session")
def intersection_run(run_search, tmp_path_factory) -> RunDirectory:
    """Return a run whose constraint holds by sex and by race, and fails for two of their four intersections."""
    rng = np.random.default_rng(0)
    row_count = 4000
    sex = rng.choice(["F", "M"], row_count)
    race = rng.choice(["Black", "White"], row_count)
    skill = rng.normal(size=row_count) - 0.9 * ((sex == "F") == (race == "Black"))
    table = pd.DataFrame({"skill": skill.round(3), "noise": rng.normal(size=row_count).round(3)})
    table = table.assign(sex=sex, race=race)
    table["hired"] = np.where(skill + rng.normal(size=row_count) > 0, "yes", "no")
    path = tmp_path_factory.mktemp("crossed") / "table.csv"
    table.to_csv(path, index=False)
    options = "--positive yes --protected sex,race --objectives accuracy --min impact_ratio=0.75 --folds 2"
    grammar = "<model> ::= Ridge(alpha=1) >> Cutoff(rate=<real 0.3..0.6 step 0.05>)"
    return RunDirectory(run_search("--data", path, *options.split(), grammar=grammar))


@pytest.fixture(scope="session")
def edit_run():
    """Return a function that overwrites a run's front, or keys of its run.json, and returns the reopened run."""

    def write_changes(
        run: RunDirectory, front: ParetoFront | None = None, settings=None, data=None, **changes
    ) -> RunDirectory:
        if front:
            write_json(run.path / "front.json", encode_front(front))
        metadata = json.loads((run.path / "run.json").read_text()) | changes
        metadata["settings"] |= settings or {}
        metadata["data"] |= data or {}
        (run.path / "run.json").write_text(json.dumps(metadata))
        return RunDirectory(run.path)

    return write_changes


@pytest.fixture(scope="session")
def rename_learners(edit_run):
    """Return a function that keeps two models of a run, renames their learner, and returns the reopened run."""

    def write_learner_name(run: RunDirectory, learner: str) -> RunDirectory:
        models = tuple(replace(model, learner=learner) for model in run.front.models[:2])
        return edit_run(run, replace(run.front, models=models))

    return write_learner_name
