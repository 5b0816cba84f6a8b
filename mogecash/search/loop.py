"""The search loop: a sampler proposes trials, a scheduler evaluates them, and an archive keeps the best models."""

from dataclasses import dataclass

from mogecash.evaluation.records import collect_configurations
from mogecash.search.archive import ParetoArchive
from mogecash.search.ensembles import Ensembler
from mogecash.search.history import SearchHistory
from mogecash.search.samplers.base import Sampler
from mogecash.search.scheduler import TrialScheduler
from mogecash.search.stopping import Stopper
from mogecash.search.trial import Trial, collect_candidates


@dataclass(frozen=True)
class SearchLoop:
    """The parts of a search. `build_search_loop` makes them for a problem."""

    sampler: Sampler
    scheduler: TrialScheduler
    archive: ParetoArchive
    ensembler: Ensembler
    history: SearchHistory
    stopper: Stopper

    def run(self, batch_size: int) -> None:
        """Search in generations of up to `batch_size` trials, until the stopper ends the search."""
        while not self.stopper.should_stop(self.history.generations):
            self.scheduler.submit_trials(self.sampler.ask(batch_size))
            for trials in self.scheduler.collect_batches():
                self._complete_generation(trials)
        for trials in self.scheduler.collect_remaining_batches():
            self._complete_generation(trials)

    def _complete_generation(self, trials: list[Trial]) -> None:
        self.sampler.tell(trials)
        self.archive.add_candidates(collect_candidates(trials))
        self.ensembler.add_trials(trials)
        self.ensembler.extend_archive(self.archive)
        archived_fits = collect_configurations(self.archive.candidates)
        self.ensembler.evict_fits_except(archived_fits | self.sampler.list_parent_fits())
        self.history.append_generation(trials, self.sampler.population)
