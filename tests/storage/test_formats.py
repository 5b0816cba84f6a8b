"""The runs in the directories format1 to format4 were written by the code of their day. Never regenerate them."""

import json
import shlex
import shutil
from pathlib import Path

import msgspec
import pandas as pd
import pytest

import mogecash
from mogecash.evaluation.records import decode_evaluation, encode_evaluation
from mogecash.report.history import build_run_command
from mogecash.storage.files import format_json
from mogecash.storage.front import encode_front
from mogecash.storage.index_schema import decode_index, encode_index
from mogecash.storage.journal_schema import EvaluationEvent, JournalEvent
from mogecash.storage.model_files import load_models, read_index, read_split
from mogecash.storage.run_directory import RunDirectory
from mogecash.storage.run_schema import encode_run
from mogecash.storage.split_schema import encode_split
from mogecash.utils.errors import InputError

FIXTURES = Path(__file__).parent
FORMATS = ["1", "2", "2-aware", "3", "4"]
CURRENT_RUN = FIXTURES / "format4/run"


def copy_fixture(format_name, tmp_path):
    return shutil.copytree(FIXTURES / f"format{format_name}", tmp_path / "stored")


def predict_models(source, rows, model_ids):
    predictor = mogecash.load(source)
    return {model_id: predictor.predict(rows, model=model_id).tolist() for model_id in model_ids}


def assert_same_json(stored, text):
    """Compare as text with sorted keys, which also tells 1 from 1.0."""
    assert json.dumps(json.loads(format_json(stored)), sort_keys=True) == json.dumps(
        json.loads(text), sort_keys=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
def test_stored_run_gives_its_stored_predictions(invoke_cli, tmp_path, format_name):
    directory = copy_fixture(format_name, tmp_path)
    rows = pd.read_csv(directory / "people.csv", sep=None, engine="python", dtype=str)
    expected = pd.read_csv(directory / "predictions.csv")
    for source, model_ids in (directory / "run", list(expected)), (directory / "m01.skops", ["m01"]):
        try:
            predictions = predict_models(source, rows, model_ids)
        except InputError as error:
            # scikit-learn 1.10 cannot read the trees of 1.9. No other error is acceptable.
            if "scikit-learn was 1.9.1 and is now" not in str(error):
                raise
            invoke_cli("refit", source, "--data", directory / "people.csv")
            predictions = predict_models(source, rows, model_ids)
        assert predictions == expected[model_ids].to_dict("list")
    assert list(mogecash.load(directory / "run").front_.index) == list(expected)
    assert invoke_cli("pick", directory / "run").stdout.strip() in expected
    invoke_cli("report", directory / "run")
    assert (directory / "run/report.html").exists()


@pytest.mark.slow
@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.usefixtures("skip_report")
def test_stored_run_keeps_its_predictions_after_refit_and_export(invoke_cli, tmp_path, format_name):
    directory = copy_fixture(format_name, tmp_path)
    run_directory = directory / "run"
    data_option = ("--data", directory / "people.csv")
    output_path = tmp_path / "out.csv"
    stored_probe_scores = read_index(run_directory).probe_scores
    invoke_cli("refit", run_directory, *data_option)
    for name, scores in read_index(run_directory).probe_scores.items():
        assert scores == pytest.approx(stored_probe_scores[name], rel=1e-3, abs=1e-3)
    invoke_cli("predict", run_directory, *data_option, "--model", "all", "--out", output_path)
    assert output_path.read_text() == (directory / "predictions.csv").read_text()
    invoke_cli("export", run_directory, "--model", "m02", "--out", tmp_path / "m02.skops")
    expected = pd.read_csv(directory / "predictions.csv")
    for source, model_id in (directory / "m01.skops", "m01"), (tmp_path / "m02.skops", "m02"):
        invoke_cli("refit", source, *data_option)
        invoke_cli("predict", source, *data_option, "--out", output_path)
        assert pd.read_csv(output_path)["prediction"].equals(expected[model_id])
    # The printed command must be accepted. A small budget is enough to show that.
    arguments = shlex.split(build_run_command(RunDirectory(run_directory)))[1:]
    invoke_cli(*arguments, *data_option, "--population", 2, "--front-size", 2, "--out", tmp_path / "again")


@pytest.mark.slow
def test_resume_shows_old_run_but_does_not_extend_it(invoke_cli, tmp_path):
    directory = copy_fixture("1", tmp_path)
    arguments = ("run", "--data", directory / "people.csv", "--out", directory / "run", "--resume")
    assert "m01" in invoke_cli(*arguments).stdout
    assert "earlier release" in invoke_cli(*arguments, "--generations", 2, code=2).stderr


def test_schemas_reproduce_json_files_of_current_format():
    run = RunDirectory(CURRENT_RUN)
    stored_index = read_index(CURRENT_RUN)
    encoded_files = {
        "run.json": encode_run(run.metadata),
        "front.json": encode_front(run.front),
        "split.json": encode_split(read_split(CURRENT_RUN)),
        "models/index.json": encode_index(
            decode_index(stored_index), stored_index.library_versions, stored_index.probe_scores
        ),
    }
    for name, stored in encoded_files.items():
        assert_same_json(stored, (CURRENT_RUN / name).read_text())


def test_schemas_reproduce_journal_of_current_format():
    event_types = {
        event_type.__struct_config__.tag: event_type for event_type in JournalEvent.__subclasses__()
    }
    seen_tags = set()
    for line in (CURRENT_RUN / "journal.jsonl").read_text().splitlines(keepends=True):
        content = json.loads(line)
        seen_tags.add(content["event"])
        event = msgspec.convert(content, event_types[content["event"]])
        if isinstance(event, EvaluationEvent):
            event = encode_evaluation(decode_evaluation(event))
        assert format_json(event) == line
    assert seen_tags == event_types.keys()


@pytest.mark.parametrize(
    ("file_name", "key", "read_file"),
    [
        ("run.json", "folds", lambda path: RunDirectory(path).metadata),
        ("front.json", "models", lambda path: RunDirectory(path).front),
        ("terminals.json", "columns", lambda path: RunDirectory(path).grammar),
        ("split.json", "search", read_split),
        ("models/index.json", "groups", load_models),
    ],
)
@pytest.mark.parametrize("damage", ["missing key", "wrong type", "truncated"])
def test_reader_names_damaged_file(tmp_path, file_name, key, read_file, damage):
    run_directory = shutil.copytree(CURRENT_RUN, tmp_path / "run")
    content = json.loads((run_directory / file_name).read_text())
    damaged_texts = {
        "missing key": json.dumps({name: value for name, value in content.items() if name != key}),
        "wrong type": json.dumps(content | {key: "text"}),
        "truncated": json.dumps(content)[:-9],
    }
    (run_directory / file_name).write_text(damaged_texts[damage])
    with pytest.raises(InputError, match=f"{file_name} is damaged"):
        read_file(run_directory)


@pytest.mark.parametrize(
    "line", ["text", '{"event": "progress", "gener', '{"event": "progress", "generation": "a"}']
)
def test_read_progress_names_damaged_line(tmp_path, line):
    (tmp_path / "journal.jsonl").write_text('{"event": "start", "seconds": 1}\n' + line + "\n")
    with pytest.raises(InputError, match=r"Line 2 of .* is damaged"):
        RunDirectory(tmp_path).read_progress()


def test_metadata_keeps_file_name_that_is_not_unicode(tmp_path):
    content = json.loads((CURRENT_RUN / "run.json").read_text())
    content["data"]["name"] = "caf\udce9.csv"
    (tmp_path / "run.json").write_text(json.dumps(content))
    assert_same_json(encode_run(RunDirectory(tmp_path).metadata), json.dumps(content))
