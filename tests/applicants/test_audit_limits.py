import pytest

AUDIT = "--target status --protected race --predictions approved"


@pytest.mark.parametrize(
    ("margin", "status", "code"), [(-0.01, "met", 0), (0.01, "unclear", 0), (0.2, "broken", 3)]
)
def test_audit_fails_only_if_limit_is_clearly_broken(applicants, audit_frame, margin, status, code):
    rates = applicants.groupby("race")["approved"].mean()
    bound = rates.min() / rates.max() + margin
    result = audit_frame(applicants, f"{AUDIT} --min impact_ratio={bound} --max spd=0.9", code)
    assert {limit["metric"]: limit["status"] for limit in result["limits"]} == {
        "spd": "met",
        "impact_ratio": status,
    }


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("--max aod=0.1", "aod is undefined"),
        ("--max psi=0.1", "Give --model"),
        ("--min psi=0.1", "limit it with --max"),
        ("--min auc=0.7", "needs scores"),
        ("--max complexity=5", "does not depend on the audited rows"),
    ],
)
def test_audit_rejects_limit_that_it_cannot_check(applicants, audit_frame, limit, message):
    assert message in audit_frame(applicants[:300], f"{AUDIT} {limit}", code=2)


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "shift", "code"), [(40, 0, 0), (600, 0, 0), (600, 8000, 3)])
def test_psi_limit_detects_drift_and_ignores_noise(
    make_loan_data, ridge_run, audit_frame, row_count, shift, code
):
    frame = make_loan_data(row_count, seed=5)
    frame["income"] += shift
    result = audit_frame(frame, f"--protected sex --model {ridge_run} --max psi=0.1", code)
    assert (result["limits"][0]["status"] == "broken") == bool(shift)
