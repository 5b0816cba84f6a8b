"""A seeded search gives the recorded front. Update the record only in a change that is meant to alter results."""

from pathlib import Path

import pandas as pd
import pytest

TABLE_PATH = Path(__file__).parents[1] / "storage/format4/people.csv"
GRAMMAR = """
<model> ::= <learner> >> <rule> | Tilt(strength=<real 0.5..2 step 0.5>) >> <learner> >> <rule>
<learner> ::= Ridge(alpha=<log 1..1000>) | DecisionTreeClassifier(max_depth=<int 2..5>, min_samples_leaf=20)
<rule> ::= Cutoff(rate=<real 0.1..0.9 step 0.02>, shift=<real 0..1.5 step 0.25>, average=2)
"""
OPTIONS = "--objectives accuracy,spd --population 6 --generations 3 --folds 3 --front-size 6 --seed 7"
EXPECTED_FRONT = pd.DataFrame(
    [
        ("Ridge", 0.821875, 0.163521, 0.440625, 0.85, 0.190476),
        ("Ridge", 0.8125, 0.064976, 0.41875, 0.8125, 0.060317),
        ("Ridge", 0.80625, 0.053774, 0.41875, 0.8125, 0.060317),
        ("Ridge", 0.8, 0.037509, 0.4, 0.8, 0.038095),
        ("DecisionTreeClassifier+Ridge", 0.79375, 0.027603, 0.4, 0.7875, 0.022222),
        ("Ridge+DecisionTreeClassifier", 0.675, 0.016903, 0.1, 0.7125, 0.092063),
    ],
    columns=["learner", "val_accuracy", "val_spd", "val_selection_rate", "test_accuracy", "test_spd"],
)
# Rounding on another processor may flip the decision for one row of the 320 validation or 80 test rows.
TOLERANCES = {"val": 0.008, "test": 0.03}


@pytest.mark.slow
@pytest.mark.usefixtures("use_worker_processes")
def test_seeded_search_gives_pinned_front(run_search):
    run_directory = run_search("--data", TABLE_PATH, *OPTIONS.split(), grammar=GRAMMAR)
    front = pd.read_csv(run_directory / "front.csv")
    assert front["learner"].tolist() == EXPECTED_FRONT["learner"].tolist()
    for name in EXPECTED_FRONT.columns[1:]:
        tolerance = TOLERANCES[name.partition("_")[0]]
        assert front[name].tolist() == pytest.approx(EXPECTED_FRONT[name].tolist(), abs=tolerance), name
