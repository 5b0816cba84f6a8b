import pytest

from mogecash.data.risk import find_adverse_label_index, find_risk_label_index
from mogecash.data.target import Target


@pytest.mark.parametrize(
    ("target", "expected_adverse_index", "expected_risk_index"),
    [
        (Target("readmitted", "yes", "no"), 1, 1),
        (Target("readmitted", "no", "yes"), 0, 0),
        (Target("readmitted", "<30", ">30,NO", ("<30",), (">30", "NO")), 1, 1),
        (Target("IsFraud", "1", "0"), 1, 1),
        (Target("no_show", "True", "False"), 1, 1),
        (Target("status", "churned", "not churned"), 1, 1),
        (Target("days_overdue", ">=30", "<30", is_comparison=True), 1, 1),
        (Target("credit", "bad", "good"), 1, None),
        (Target("credit", "good", "bad"), 0, None),
        (Target("hired", "yes", "no"), 0, None),
        (Target("no_default", "yes", "no"), 0, None),
        (Target("survived_cancer", "1", "0"), 0, None),
        (Target("months_to_default", ">=30", "<30", is_comparison=True), 0, None),
        (Target("credit_risk", "1", "0"), 0, None),
        (Target("default", "1", "2"), 0, None),
    ],
)
def test_label_indices_follow_words_of_target(target, expected_adverse_index, expected_risk_index):
    assert find_adverse_label_index(target) == expected_adverse_index
    assert find_risk_label_index(target) == expected_risk_index
