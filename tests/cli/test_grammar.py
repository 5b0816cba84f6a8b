import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from mogecash.cli.grammar import grammar
from mogecash.grammar import parse_phenotype
from mogecash.utils.errors import InputError

PAPER = Path(__file__).parents[2] / "grammars/paper.bnf"


def invoke_grammar_command(*arguments):
    return CliRunner().invoke(grammar, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture
def write_grammar(tmp_path):
    def write_text(text):
        (tmp_path / "my.bnf").write_text(text, encoding="utf-8")
        return tmp_path / "my.bnf"

    return write_text


def test_sample_prints_one_phenotype_per_line():
    output = invoke_grammar_command("sample", PAPER, "--count", 40, "--seed", 3)
    assert len(output.splitlines()) == 40
    assert len({parse_phenotype(line)[0].name for line in output.splitlines()}) == 5
    assert (
        output
        == invoke_grammar_command("sample", PAPER, "--count", 40, "--seed", 3)
        != invoke_grammar_command("sample", PAPER, "--count", 40)
    )


@pytest.mark.slow
def test_sample_does_not_import_scikit_learn():
    script = (
        "import sys; from mogecash.cli.grammar import grammar;"
        "grammar(['sample', sys.argv[1]], standalone_mode=False);"
        "print(sorted({'sklearn', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, PAPER], text=True).endswith("[]\n")


def test_sample_escapes_terminal_control_characters(write_grammar):
    assert invoke_grammar_command("sample", write_grammar(r"<s> ::= \x1b[2J"), "--count", 1) == "\\x1b[2J\n"


@pytest.mark.parametrize("codons", [[4, 0, 7, 1], ["4,0,7,1"], ["[4,", "0,", "7,", "1]"]])
def test_map_prints_phenotype(codons):
    assert (
        invoke_grammar_command("map", PAPER, *codons)
        == "KNeighborsClassifier(n_neighbors=10, weights=distance)\n"
    )


def test_map_wraps_on_request_and_rejects_invalid_genome():
    assert (
        invoke_grammar_command("map", PAPER, 4, "--wraps", 3)
        == "KNeighborsClassifier(n_neighbors=7, weights=uniform)\n"
    )
    with pytest.raises(InputError, match="raise --wraps"):
        invoke_grammar_command("map", PAPER, 4)
    with pytest.raises(InputError, match="'x' is not a codon"):
        invoke_grammar_command("map", PAPER, 4, "x")


def test_check_reports_size_of_valid_grammar(write_grammar):
    output = invoke_grammar_command(
        "check",
        write_grammar("<s> ::= GaussianNB() | DecisionTreeClassifier(max_depth=<int 1..9>)\n<old> ::= x"),
    )
    assert output.splitlines()[:3] == [
        "Configurations: 10",
        "Steps: DecisionTreeClassifier, GaussianNB",
        "Never reached from <s>: <old>",
    ]
    assert "No faults in 3 trial fits" in output


@pytest.mark.slow
def test_check_accepts_paper_grammar():
    assert "No faults" in invoke_grammar_command("check", PAPER)


def test_check_locates_each_fault_once(write_grammar):
    path = write_grammar("""<s> ::= StandardScaler() >> <learner>
<learner> ::= KNeighborsClassifier(n_neighbours=<int 1..5>)
  | DecisionTreeClasifier(max_depth=<int 1..5>)
  | DecisionTreeClassifier(criterion=<criterion>)
  | ExtraTreeClassifier(max_depth=<int 0..5>)
  | GaussianNB(
<criterion> ::= gini | entropie
""")
    with pytest.raises(InputError, match="5 faults") as caught:
        invoke_grammar_command("check", path)
    expected = [
        (2, 15, "n_neighbours"),
        (3, 5, "Clasifier"),
        (5, 35, "max_depth"),
        (6, 5, "the end"),
        (7, 24, "entropie"),
    ]
    for fault, (line, column, word) in zip(str(caught.value).splitlines()[1:], expected, strict=True):
        assert fault.startswith(f"{path}, line {line}, column {column}: ")
        assert word in fault


def test_check_finds_faults_hidden_by_another(write_grammar):
    path = write_grammar("""<s> ::= <scaler> >> <learner>
<scaler> ::= StandardScalar() | MinMaxScalar() | RobustScaler()
<learner> ::= GaussianNB(prior=None) | BernoulliNB(alpha=-1) | GaussianNB()
  | AdaBoostClassifier(estimator=DecisionTreeClassifier(max_dept=2))
""")
    with pytest.raises(InputError, match=r"(?s)5 faults.*line 4, column 5: .*max_dept"):
        invoke_grammar_command("check", path)
