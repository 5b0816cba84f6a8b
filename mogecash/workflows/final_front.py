"""From a finished search to the models that are saved: each one refitted on all non-test rows."""

from collections.abc import Mapping, Sequence

from mogecash.models.fit import FoldEnsemble
from mogecash.search.runner import SearchResult
from mogecash.utils.errors import NoModelError
from mogecash.workflows.front_finalizer import FinalFront, FrontFinalizer


def finalize_front(
    search: SearchResult, membership_fold_fits: Sequence[Mapping[str, FoldEnsemble]]
) -> FinalFront | None:
    """Return the front of `search` as it is saved, or None if it has none. Its workers must still be running."""
    if not search.archive:
        return None

    def is_out_of_time() -> bool:
        return bool(search.clock.limit) and search.clock.should_stop_sweeps()

    finalizer = FrontFinalizer(
        search.problem, search.validation, membership_fold_fits, search.executor.fit_final_models
    )
    candidates = list(dict.fromkeys([*search.archive.candidates, *search.reserve_candidates]))
    final_front = finalizer.finalize_front(candidates, is_out_of_time)
    if final_front is None:
        raise NoModelError(_explain_empty_front(search))
    return final_front


def _explain_empty_front(search: SearchResult) -> str:
    if failure := search.executor.final_failure:
        return f"{failure.name} could not be fitted on all rows: {failure.message}"
    rate = search.problem.rate
    requirement = "some rows but not all" if rate is None else f"{rate:.1%} of the rows"
    return (
        f"No model can select {requirement} once it is fitted on all rows, since too many rows share a score. "
        "Add learners with finer scores to the grammar, such as deeper trees or LogisticRegression."
    )
