import pytest

from mogecash.config.builder import build_config
from mogecash.data.table import Table
from mogecash.workflows.problem_setup import prepare_problem


@pytest.fixture(scope="session")
def make_problem(make_loan_data):
    """Return a function that builds the Problem of `frame`, by default 2,000 loans, with these `options`."""

    def build_loan_problem(frame=None, test_frame=None, **options):
        table = Table.from_frame(make_loan_data(2000) if frame is None else frame)
        test_table = None if test_frame is None else Table.from_frame(test_frame)
        return prepare_problem(table, build_config(**options), test_table)

    return build_loan_problem
