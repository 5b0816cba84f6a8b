"""Tests of what the end of a run prints."""

import re
import shlex
import shutil
from dataclasses import replace

import numpy as np
import pytest

from mogecash.report.terminal import show_front
from mogecash.storage.front import ParetoFront
from mogecash.storage.run_directory import RunDirectory

pytestmark = pytest.mark.slow


def get_stdout(run: RunDirectory, capsys):
    show_front(run, [])
    return capsys.readouterr().out


def replace_validation_values(front: ParetoFront, **values) -> ParetoFront:
    """Return `front` with these validation `values` for every model."""
    models = [
        replace(model, metric_values=model.metric_values | {"val": model.metric_values["val"] | values})
        for model in front.models
    ]
    return replace(front, models=tuple(models))


def test_show_front_names_the_columns_of_the_best_model(run: RunDirectory, edit_run, capsys):
    models = [replace(model, importance={"noise": 1.0}) for model in run.front.models]
    best_index = int(np.argmax(run.front.get_validation_values("accuracy")))
    best_model = replace(models.pop(best_index), importance={"end": 0.6, "start": 0.395, "noise": 0.005})
    output = get_stdout(edit_run(run, replace(run.front, models=(*models, best_model))), capsys)
    assert f"{best_model.id}, the most accurate model, depends most on end (60%) and start (40%)." in output
    assert "known before the decision" in output


@pytest.mark.parametrize(("gap", "has_limit"), [(0.06, True), (0.3, False)])
def test_show_front_advises_a_pick_that_succeeds(
    intersection_run: RunDirectory, edit_run, invoke_cli, capsys, tmp_path, gap, has_limit
):
    run = RunDirectory(shutil.copytree(intersection_run.path, tmp_path / "my run"))
    front = replace(replace_validation_values(run.front, spd=gap), objectives=("accuracy", "spd"))
    output = get_stdout(edit_run(run, front, settings={"limits": []}), capsys)
    arguments = shlex.split(re.search(r"^Next: mogecash (.*)", output, re.M)[1])
    assert ("--max" in arguments) == has_limit
    assert re.fullmatch(r"m\d+\n", invoke_cli(*arguments).stdout)


def test_show_front_advises_no_pick_if_no_model_meets_the_limits(run: RunDirectory, edit_run, capsys):
    output = get_stdout(edit_run(run, settings={"limits": [{"metric": "accuracy", "bound": 0.99}]}), capsys)
    assert "No model has accuracy >= 0.99" in output
    assert "Next:" not in output


def test_show_front_advises_no_pick_if_no_model_beats_a_constant(run: RunDirectory, edit_run, capsys):
    front = replace_validation_values(run.front, balanced_accuracy=0.5)
    front = replace(front, incumbent=None, baseline_values={"accuracy": 1.0})
    output = get_stdout(edit_run(run, front), capsys)
    assert "No model is better than a constant" in output
    assert "Next:" not in output


def test_show_front_names_an_intersection_that_breaks_the_limit(intersection_run, capsys):
    assert get_stdout(intersection_run, capsys).count("sex = F and race = Black clearly breaks") == 1
