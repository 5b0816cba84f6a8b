"""The examples that ship with the package: the Adult table, synthetic applicants and the grammars."""

from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent

ADULT_PATH = _PACKAGE_DIRECTORY / "adult.csv.gz"
ADULT_CREDIT = "Adult: Barry Becker and Ronny Kohavi (1996), UCI Machine Learning Repository, CC BY 4.0."

# A wheel carries the grammars in this package; a checkout keeps them at its top level.
GRAMMAR_DIRECTORY = _PACKAGE_DIRECTORY / "grammars"
if not GRAMMAR_DIRECTORY.is_dir():
    GRAMMAR_DIRECTORY = _PACKAGE_DIRECTORY.parents[1] / "grammars"
