import dataclasses

import pytest

import mogecash
from mogecash.config.builder import build_config
from mogecash.config.run_config import OPTIONS, RunConfig, parse_option
from mogecash.config.spelling import translate_option_names


def test_fair_search_has_parameter_for_every_option():
    given_to_fit = {"y", "sensitive_features"}
    not_in_config = {"grammar", "test_data", "out", "resume"}
    expected = {option.parameter for option in OPTIONS.values()} - given_to_fit | not_in_config
    assert mogecash.FairSearch().get_params().keys() == expected


def test_run_config_is_frozen():
    with pytest.raises(dataclasses.FrozenInstanceError):
        RunConfig().seed = 1


@pytest.mark.parametrize(
    ("name", "text", "python_value"),
    [
        ("cost", "fn=1, fp=5", {"fp": 5, "fn": 1.0}),
        ("monotone", "income=+,debt=-", {"income": 1, "debt": "-"}),
        ("missing", ["income=-999", "income=-1"], {"income": [-999, -1]}),
        ("reference", ["race=White, not Hispanic"], {"race": "White, not Hispanic"}),
        ("ge", "Mutation=0.2,initialization=PI_grow", {"mutation": 0.2, "initialisation": "pi-grow"}),
        ("upper_bounds", ["SPD=0.05"], {"spd": 0.05}),
        ("drop", "a, b", ["a", "b"]),
        ("audit", "none", []),
    ],
)
def test_build_config_reads_text_and_python_values_alike(name, text, python_value):
    config = build_config(**{name: text})
    assert config == build_config(**{name: python_value})
    assert parse_option(name, config.format_option(name)) == getattr(config, name)


def test_errors_spell_option_as_the_caller_does(invoke_cli, loan_csv, make_loan_data):
    assert (
        "--min-rows must be 1 or more, not 0"
        in invoke_cli("run", "--data", loan_csv, "--min-rows", 0, code=2).stderr
    )
    frame = make_loan_data(50)
    with pytest.raises(mogecash.InputError, match=r"^`min_rows` must be 1 or more, not 0"):
        mogecash.FairSearch(min_rows=0).fit(frame.drop(columns="loan"), frame["loan"])


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Add --positive 'yes' or --seed 3.", "Add positive='yes' or random_state=3."),
        ("The model's --jobs, or pass --allow-changes.", "The model's `n_jobs`, or pass allow_changes=True."),
        ("There is no column '--drop'.", "There is no column '--drop'."),
        ("Run: mogecash refit R --data FILE --plugin m:C", "Run: mogecash refit R --data FILE --plugin m:C"),
    ],
)
def test_translate_option_names_keeps_quoted_text_and_commands(message, expected):
    assert translate_option_names(message) == expected
