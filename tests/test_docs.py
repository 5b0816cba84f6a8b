import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mogecash.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), ROOT / "scripts/README.md", *(ROOT / "docs").glob("*.md")]
QUICK_GRAMMAR = """
<model> ::= Ridge() >> <rule> | Tilt(toward=spd, strength=<real 0.5..1.5 step 0.5>) >> Ridge() >> <rule>
<rule> ::= Cutoff(rate=<real 0.01..0.99 step 0.01>)
"""
# A guide's own options come later on the line, so they override these.
SMALL_RUN = {
    "mogecash run ": (
        "mogecash run --grammar quick.bnf --jobs 1 --generations 1 --population 4 --folds 2 --front-size 10 "
        "--no-starting-genomes "
    ),
    "mogecash init\n": "mogecash init\nsed -i '4002,$d' adult.csv\n",
    "mogecash init --applicants\n": "mogecash init --applicants\nsed -i '4002,$d' synthetic/*.csv\n",
}
SHORT_EXPERIMENT = {
    "mogecash run ": "mogecash run --jobs 1 --folds 2 --front-size 4 ",
    "1 2 3 4 5 6": "1 2",
    "--population 12 --generations 6": "--population 4 --generations 2",
}
# Formulas are left out, since compiling their kernels would cost more than the rest of the guide.
SMALL_RUN_WITHOUT_FORMULAS = SMALL_RUN | {"grammars/interpretable.bnf": "quick.bnf"}
REPLACEMENTS_BY_GUIDE = {"experiments": SHORT_EXPERIMENT, "predicting": SMALL_RUN_WITHOUT_FORMULAS}
CONTINUATIONS_BY_GUIDE = {"predicting": ["exporting"]}

SHELL_FUNCTION = """
mogecash() {
    printf '%s\\0' "$@" > "$EXCHANGE/request"
    read -r exit_code < "$EXCHANGE/response"
    cat "$EXCHANGE/stdout"
    cat "$EXCHANGE/stderr" >&2
    return "$exit_code"
}
"""


@pytest.fixture
def run_shell_script(tmp_path_factory, monkeypatch):
    """Return a function that runs a bash script, and serves its `mogecash` commands in this process."""
    exchange = tmp_path_factory.mktemp("exchange")
    for name in "request", "response":
        os.mkfifo(exchange / name)

    def run_script(script, working_directory):
        monkeypatch.chdir(working_directory)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        # The empty request at the end tells the loop below to stop.
        prologue = f"trap ': > $EXCHANGE/request' EXIT{SHELL_FUNCTION}"
        with (exchange / "output").open("w+") as stdout, (exchange / "errors").open("w+") as stderr:
            environment = os.environ | {"PATH": path, "EXCHANGE": str(exchange)}
            with subprocess.Popen(
                ["bash", "-ec", prologue + script], env=environment, stdout=stdout, stderr=stderr
            ) as shell:
                while request := (exchange / "request").read_text():
                    result = CliRunner().invoke(main, request.split("\0")[:-1])
                    (exchange / "stdout").write_text(result.stdout)
                    (exchange / "stderr").write_text(f"{result.stderr}{result.exception or ''}")
                    (exchange / "response").write_text(f"{result.exit_code}\n")
        outputs = [(exchange / name).read_text() for name in ("output", "errors")]
        return subprocess.CompletedProcess(script, shell.returncode, *outputs)

    return run_script


@pytest.mark.slow
@pytest.mark.parametrize(
    ("guide", "expected_output", "expected_file"),
    [
        ("first-run", "always <=50K", "decisions.csv"),
        (
            "alternatives",
            "Less discriminatory alternatives at the incumbent's selection rate of 65.",
            "decisions.csv",
        ),
        ("predicting", "It matched the model", "model.onnx"),
        ("scorecards", "if the points add up to at least", "card.csv"),
        ("experiments", "ge=mutation=0.3", "evolution.png"),
    ],
)
def test_guide_commands_succeed(run_shell_script, tmp_path, guide, expected_output, expected_file):
    page_names = [guide, *CONTINUATIONS_BY_GUIDE.get(guide, [])]
    text = "".join((ROOT / "docs" / f"{name}.md").read_text() for name in page_names)
    script = "\n".join(re.findall(r"```sh\n(.*?)```", text, re.S))
    (tmp_path / "quick.bnf").write_text(QUICK_GRAMMAR)
    for original, replacement in REPLACEMENTS_BY_GUIDE.get(guide, SMALL_RUN).items():
        script = script.replace(original, replacement)
    # The shell function hands each command to this process, which has already imported the libraries.
    completed = run_shell_script(script, tmp_path)
    assert completed.returncode == 0, completed.stderr
    assert expected_output in completed.stdout
    assert (tmp_path / expected_file).stat().st_size


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_documentation_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [
            re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
        ]
