from dataclasses import replace

import numpy as np
import pytest

from mogecash.metrics.constraints import MetricConstraint
from mogecash.metrics.contingency import ContingencyTable, SensitiveFeature
from mogecash.selection.model_selection import pick
from mogecash.storage.front import ModelResult, ParetoFront, PerverseEffect

EFFECTS = (PerverseEffect("commute", "unsupported", 5.0, 30.0, 0.08, 0.48),)
MAX_SPD = [MetricConstraint("spd", 0.15)]
CELL_SIZE = 1000  # The standard error of an accuracy of 75% is then 0.0068.


def make_model(model_id, accuracy, gap, effects):
    rates = np.array([[1 - accuracy], [accuracy]]) + np.array([-gap, gap]) / 2
    values = {"accuracy": accuracy, "spd": gap, "selection_rate": 0.5}
    counts = np.rint(rates * CELL_SIZE).tolist()
    return ModelResult(model_id, "", "", {"val": values}, {"val": counts}, perverse_effects=effects)


def make_front(*models, objectives=("accuracy", "spd")):
    cells = ContingencyTable(
        (SensitiveFeature("g", ("a", "b")),), np.arange(2)[:, None], np.full((2, 2), CELL_SIZE)
    )
    return ParetoFront(
        objectives=objectives,
        metrics=(),
        evaluation_count=1,
        contingency_tables={"val": cells},
        eligible_groups=cells.find_eligible_groups(30),
        models=models,
        reference=make_model("reference", 0.5, 0, None),
        incumbent=None,
        baseline_values={"accuracy": 0.5},
    )


@pytest.mark.parametrize(
    ("accuracy", "gap", "effects", "expected_id"),
    [
        (0.745, 0.02, (), "m2"),
        (0.74, 0.02, (), "m1"),
        (0.745, 0.2, (), "m1"),
        (0.745, 0.02, EFFECTS, "m1"),
        (0.745, 0.02, None, "m1"),
    ],
)
def test_pick_prefers_a_feasible_model_without_effects_within_noise(accuracy, gap, effects, expected_id):
    front = make_front(make_model("m1", 0.75, 0.04, EFFECTS), make_model("m2", accuracy, gap, effects))
    choice = pick(front, MAX_SPD)
    assert choice.model.id == expected_id
    assert ("sets aside m1" in choice.reason) == (expected_id == "m2")


@pytest.mark.parametrize(("gap", "expected_id"), [(0.05, "m3"), (0.1, "m2")])
def test_knee_substitute_must_be_within_noise_in_every_objective(gap, expected_id):
    front = make_front(
        make_model("m1", 0.76, 0.3, ()),
        make_model("m2", 0.75, 0.04, EFFECTS),
        make_model("m3", 0.75, gap, ()),
        make_model("m4", 0.6, 0.0, ()),
    )
    assert pick(front).model.id == expected_id


def test_constrained_substitute_must_have_a_similar_selection_rate():
    other_model = make_model("m2", 0.75, 0.02, ())
    other_model.metric_values["val"]["selection_rate"] = 0.4
    assert pick(make_front(make_model("m1", 0.75, 0.04, EFFECTS), other_model), MAX_SPD).model.id == "m1"


def test_best_alternative_yields_to_an_alternative_without_effects():
    front = make_front(make_model("m1", 0.75, 0.04, EFFECTS), make_model("m2", 0.75, 0.05, ()))
    front = replace(front, incumbent=make_model("incumbent", 0.7, 0.3, None))
    assert pick(front).model.id == "m2"
