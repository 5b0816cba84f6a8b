"""Builds the parts of a search for a problem, a grammar and the run's options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from mogecash.evaluation.column_steps import ADD_FEATURE_STEP, KEEP_COLUMNS_STEP
from mogecash.evaluation.problem import Problem
from mogecash.evaluation.validation import ValidationSet
from mogecash.evolution.breeding import OffspringGenerator
from mogecash.evolution.sampler import NSGA2Sampler
from mogecash.evolution.surrogate_sampler import MIN_OBSERVATIONS, SurrogateSampler
from mogecash.grammar import Configuration, Grammar
from mogecash.learners.specs import get_spec
from mogecash.search import ensembles, stopping
from mogecash.search.archive import ParetoArchive
from mogecash.search.budget import CostBudget
from mogecash.search.clock import Clock
from mogecash.search.decoder import DecodedGenome, Decoder
from mogecash.search.executor import CachedExecutor
from mogecash.search.history import SearchHistory
from mogecash.search.loop import SearchLoop
from mogecash.search.samplers import warm_start
from mogecash.search.samplers.base import Sampler, SamplerChain
from mogecash.search.samplers.evolution import EvolutionSampler, RandomSampler
from mogecash.search.samplers.features import FeatureSampler
from mogecash.search.samplers.prior import ConfigurationPrior
from mogecash.search.samplers.scorecards import build_greedy_scorecards, find_binned_scorecard_genomes
from mogecash.search.samplers.subsets import SubsetSampler
from mogecash.search.scheduler import Lag, TrialScheduler, compute_lag
from mogecash.search.screening import Sample, ScreeningPolicy, is_screened_in_sample
from mogecash.search.trial import TrialFactory
from mogecash.search.user_input import parse_start_genomes
from mogecash.storage.journal import Journal


@dataclass(frozen=True)
class SearchInputs:
    """What a search of `grammar` for `problem` reads and writes. It compares models on `validation`."""

    problem: Problem
    validation: ValidationSet
    grammar: Grammar
    journal: Journal
    clock: Clock


class SearchBuilder:
    """Builds the search for `inputs`, which screens on `sample` and evaluates on `executor`.

    `decoder` decodes the genomes of all its parts.
    """

    def __init__(self, inputs: SearchInputs, sample: Sample | None, executor: CachedExecutor) -> None:
        self._inputs = inputs
        self._problem = inputs.problem
        self._config = inputs.problem.config
        self._executor = executor
        # Each part has a stream of its own, so that an option for one does not change the draws of another.
        rngs = np.random.default_rng(self._config.seed).spawn(4)
        self._evolution_rng, self._ensemble_rng, self._start_rng, self._column_rng = rngs
        self.decoder = Decoder(inputs.grammar, inputs.problem)
        self._survey = self.decoder.survey_grammar(self._start_rng)
        self._screening = ScreeningPolicy(inputs.problem, sample, self.decoder, self._survey)
        offspring_generator = OffspringGenerator(inputs.grammar, self._config.evolution, self._start_rng)
        self._factory = TrialFactory(self.decoder, offspring_generator)

    def build_loop(self) -> SearchLoop:
        """Return the search loop. A builder makes only one."""
        problem = self._problem
        inputs = self._inputs
        archive = ParetoArchive.from_config(problem.objectives, self._config)
        history = SearchHistory(
            inputs.journal, inputs.clock, self.decoder, self._executor, archive, problem.rate is not None
        )
        warm_start_sampler, has_full_warm_start = self._build_warm_start()
        # The warm start was chosen for two groups. With more, the first generations need their whole budget.
        is_near_optimum = has_full_warm_start and not warm_start.has_many_groups(problem)
        budget = self._screening.build_budget(has_probe=is_near_optimum)
        column_samplers = self._build_column_samplers(warm_start_sampler.queued_genomes)
        # Random genomes seldom add to a strong warm start, unless the surrogate needs their results in order to start.
        waits_for_results = (
            is_near_optimum and self._config.screening and len(warm_start_sampler) >= MIN_OBSERVATIONS
        )
        grammar_sampler = self._build_grammar_sampler(budget, waits_for_results)
        samplers = [warm_start_sampler, *column_samplers, grammar_sampler]
        scheduler = self._build_scheduler(has_probe=is_near_optimum)
        stopper = self._build_stopper(scheduler, len(warm_start_sampler), has_full_warm_start)
        return SearchLoop(
            SamplerChain(samplers, budget), scheduler, archive, self._build_ensembler(), history, stopper
        )

    @property
    def _has_only_scorecards(self) -> bool:
        """Whether the grammar's models are measured in less time than it takes to breed or to predict them."""
        return all(is_screened_in_sample(decoded.configuration) for decoded in self._survey)

    @property
    def _needs_fitted_models(self) -> bool:
        """Whether an objective, such as complexity, cannot be computed from scores alone."""
        return bool(self._problem.objectives.get_metrics_by_input("model"))

    def _build_warm_start(self) -> tuple[warm_start.WarmStartSampler, bool]:
        """Return the sampler of the first trials, and whether they hold many of the best known configurations."""
        config = self._config
        sampler = warm_start.WarmStartSampler(self._factory)
        sampler.enqueue_genomes(parse_start_genomes(self.decoder, config.start), warm_start.GIVEN)
        if not config.starting_genomes:
            return sampler, False
        known_genomes, is_full = warm_start.find_warm_start(self.decoder, self._problem, self._start_rng)
        gap_names: Sequence[str] = (
            [] if config.mode == "neutral" else self._problem.objectives.fairness_constraints
        )
        known_genomes += find_binned_scorecard_genomes(self.decoder, self._survey, gap_names, self._start_rng)
        scorecards = build_greedy_scorecards(
            self.decoder, self._survey, self._problem.cross_validator, gap_names
        )
        starting_genomes = [*known_genomes, *self.decoder.decode_distinct(scorecards)][: config.population]
        sampler.enqueue_genomes([decoded.genome for decoded in starting_genomes], warm_start.STARTING)
        first_tries = warm_start.select_first_tries(
            self._survey, starting_genomes, self._screening.estimate_cost
        )
        sampler.enqueue_genomes(first_tries, warm_start.FIRST_OF_LEARNER)
        return sampler, is_full or 2 * len(known_genomes) >= config.population

    def _build_column_samplers(self, initial_genomes: Sequence[DecodedGenome]) -> list[Sampler]:
        """Return the samplers that screen columns or added features with a quick model, if the grammar has those."""
        config = self._config
        if not config.screening:
            return []
        cross_validator = self._problem.cross_validator
        step_names = {step.name for decoded in self._survey for step in decoded.configuration}
        journal = self._inputs.journal

        clock = self._inputs.clock
        setup_seconds = clock.elapsed

        def should_stop() -> bool:
            # Under a short time limit, half of the time must remain for the first fits.
            is_delaying_first_fit = not self._executor.counts["fit"] and (
                clock.elapsed > (setup_seconds + clock.fit_deadline) / 2
            )
            return (self._executor.is_stopped or is_delaying_first_fit) and not journal.is_replaying

        samplers: list[Sampler] = []
        if KEEP_COLUMNS_STEP in step_names and config.mode == "neutral" and cross_validator.supports_binning:
            validation = self._inputs.validation
            samplers.append(
                SubsetSampler(
                    self._factory, cross_validator, validation, self._column_rng, should_stop, initial_genomes
                )
            )
        if ADD_FEATURE_STEP in step_names:
            evolves = config.method == "moge"
            samplers.append(
                FeatureSampler(self._factory, cross_validator, self._column_rng, evolves, should_stop)
            )
        return samplers

    def _build_grammar_sampler(self, budget: CostBudget | None, waits_for_results: bool) -> Sampler:
        config = self._config
        objectives = self._problem.objectives
        optimizer = self._build_optimizer()
        if config.method != "moge":
            return RandomSampler(optimizer, self._factory, budget)
        return EvolutionSampler(optimizer, self._factory, budget, objectives, waits_for_results)

    def _build_optimizer(self) -> NSGA2Sampler:
        config = self._config
        objectives = self._problem.objectives
        arguments = (self._inputs.grammar, self._evolution_rng, config.population)
        if config.method != "moge" or config.evolution.surrogate != "yes" or self._has_only_scorecards:
            return NSGA2Sampler(*arguments, config.evolution)
        prior = ConfigurationPrior(self.decoder, objectives)
        return SurrogateSampler(*arguments, objectives.reference_point, config.evolution, prior)

    def _build_scheduler(self, has_probe: bool) -> TrialScheduler:
        config = self._config
        overlaps_batches = config.screening and not self._has_only_scorecards
        return TrialScheduler(
            self._executor,
            self._screening.build_pruners(has_probe),
            self._screening.estimate_cost,
            partial(compute_lag, batch_size=config.population) if overlaps_batches else lambda _: Lag(),
            reuses_scores=not self._needs_fitted_models,
            is_timed=self._inputs.clock.limit is not None,
        )

    def _build_ensembler(self) -> ensembles.Ensembler:
        def can_be_ensembled(configuration: Configuration) -> bool:
            # A slow predictor would slow every prediction, for a gain within the noise.
            return get_spec(configuration.learner.name).can_be_ensembled and not self._screening.is_slow(
                configuration
            )

        round_size = 0 if self._needs_fitted_models else ensembles.ROUND_SIZES_BY_MODE[self._config.mode]
        noise = self._inputs.validation.estimate_primary_noise()
        return ensembles.Ensembler(self._executor, round_size, can_be_ensembled, self._ensemble_rng, noise)

    def _build_stopper(
        self, scheduler: TrialScheduler, warm_start_count: int, has_full_warm_start: bool
    ) -> stopping.Stopper:
        config = self._config
        journal = self._inputs.journal
        if config.generations or config.time:
            return stopping.Stopper(scheduler, self._executor, journal, config.generations, None)
        rule = stopping.ConvergenceRule.for_grammar(
            self._inputs.validation.estimate_primary_noise(),
            self._inputs.grammar,
            [decoded.genome for decoded in self._survey],
            has_full_warm_start,
        )
        warm_start_generations = math.ceil(warm_start_count / config.population)
        return stopping.Stopper(
            scheduler, self._executor, journal, stopping.MAX_GENERATIONS, rule, warm_start_generations
        )
