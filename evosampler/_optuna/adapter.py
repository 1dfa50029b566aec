"""The Optuna sampler that all strategies share."""

import threading
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain, count, islice
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.duplicates import DuplicateStatus
from evosampler._core.genome import Genome, get_center, get_single_value, to_external, to_internal
from evosampler._core.strategy import Child, SamplingContext, Strategy
from evosampler._core.validation import validate_format_version, validate_minimum
from evosampler._format1 import migrate_state
from evosampler._optuna.constraints import ConstraintsFunc, require_constraints, store_constraints
from evosampler._optuna.curves import list_continued_numbers
from evosampler._optuna.history import History
from evosampler._optuna.lineage import (
    PROMOTION,
    Lineage,
    get_source_number,
    get_stored_proposal,
    store_record,
    trial_lineage,
)
from evosampler._optuna.private import is_enqueued
from evosampler._optuna.trials import get_fixed_params, get_used_params
from evosampler._strategies.generations import GenerationalStrategy

if TYPE_CHECKING:
    from evosampler._strategies.schedule import Promotion

PICKLE_FORMAT = 2
DERIVED_ATTRIBUTES = {
    "_arguments",
    "_seed",
    "_repair",
    "_constraints_func",
    "_paper_rules",
    "_strategy",
    "_history",
    "_lock",
}
UNIFORM_REDRAW_COUNT = 4000
MAX_SKIPPED_CHILDREN = 64
WARM_START = "warm start"
MIN_TRIALS_FOR_UNIQUENESS = 10

Repair = Callable[[dict[str, Any]], Mapping[str, Any]]
Proposal = tuple[Child, dict[str, float]]


class StrategySampler(BaseSampler):
    """Samples as a pure function of the constructor arguments, stored trials and trial number."""

    # What a program that runs the study can rely on. Optuna's samplers declare none of these.
    is_stateless: ClassVar[bool] = True
    supports_warm_start: ClassVar[bool] = False
    supports_cost_budget: ClassVar[bool] = False
    supports_promotion: ClassVar[bool] = False
    _starts_at_center: ClassVar[bool] = False

    def __init__(self, **arguments: Any) -> None:
        if arguments["seed"] is None:
            arguments["seed"] = int(np.random.default_rng().integers(2**63))
        validate_minimum(0, seed=arguments["seed"])
        self._arguments = dict(arguments)
        self._seed = int(arguments.pop("seed"))
        self._repair: Repair | None = arguments.pop("repair", None)
        self._constraints_func: ConstraintsFunc | None = arguments.pop("constraints_func", None)
        self._paper_rules: bool = arguments.pop("paper_rules", False)
        arguments.pop("cost_budget", None)  # The sampler passes it with each proposal.
        declared_space = dict(arguments.pop("search_space", None) or {})
        self._strategy = self._build_strategy(**arguments)
        self._history = History(self._strategy, declared_space, self._paper_rules)
        self._lock = threading.Lock()

    @property
    def survivor_count(self) -> int:
        """A trial is of use to the search if it ranks among this many. EvoPruner reads it."""
        return self._strategy.n_parents if isinstance(self._strategy, GenerationalStrategy) else 1

    @abstractmethod
    def _build_strategy(self, **settings: Any) -> Strategy[Any]: ...

    def __getstate__(self) -> dict[str, Any]:
        """The constructor arguments, and any attributes that a user's subclass has added."""
        attributes = {k: v for k, v in vars(self).items() if k not in DERIVED_ATTRIBUTES}
        return {"format": PICKLE_FORMAT, "arguments": self._arguments, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        validate_format_version(state.get("format", 1), PICKLE_FORMAT, "this sampler")
        if "format" not in state:
            state = migrate_state(state)
        StrategySampler.__init__(self, **state["arguments"])
        vars(self).update(state["attributes"])

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        # A fully enqueued trial reaches no other hook.
        if is_enqueued(trial):
            with self._lock:
                self._history.sync(study, trial.number)
                generation = self._history.state.generation
            store_record(study, trial, Lineage(generation, (), "enqueued", None), {})

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        if self._constraints_func and state in (TrialState.COMPLETE, TrialState.PRUNED):
            store_constraints(study, trial, self._constraints_func)
        elif state is TrialState.COMPLETE and self._history.has_constraints_func:
            require_constraints(study, trial)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        with self._lock:
            self._history.sync(study, trial.number)
            distributions = self._history.genome.distributions
            return {name: d for name, d in distributions.items() if _is_storage_round_trip_safe(d)}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        with self._lock:
            history = self._history
            if not history.is_synced(study, trial.number):
                history.sync(study, trial.number)
            if promoted_params := self._claim_promotion(study, trial, is_forced=False):
                return _select_params(promoted_params, history.genome, search_space)
            rng = np.random.default_rng([self._seed, trial.number])
            for collision_count in count():
                context = self._build_context(study, trial, search_space)
                (child, params), expected_status = self._propose(context, collision_count, rng)
                is_repeat = expected_status is DuplicateStatus.YES
                if is_repeat and (
                    promoted_params := self._claim_promotion(study, trial, is_forced=True)
                ):
                    return _select_params(promoted_params, history.genome, search_space)
                parents = tuple(dict.fromkeys(parent.number for parent in child.parents))
                generation = history.state.generation
                lineage_record = Lineage(generation, parents, child.operator, child.sigma)
                store_record(study, trial, lineage_record, _select_active_params(params, context))
                is_unique = self._repair is None and _is_unique(child, context)
                if is_unique or self._is_proposal_owner(study, trial, params, expected_status):
                    break
        return _select_params(params, context.genome, search_space)

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        """Sample a parameter that is new, or whose range no longer contains the proposed value."""
        genome = Genome({param_name: param_distribution}, self._paper_rules)
        rng = np.random.default_rng([self._seed, trial.number, zlib.crc32(param_name.encode())])
        proposal = get_stored_proposal(trial)
        if get_source_number(trial) is not None and param_name in proposal:
            return to_external(param_distribution, proposal[param_name])
        # The proposal's nearest allowed value comes first, if there is a proposal.
        proposed_values = genome.build_value_matrix([proposal] if param_name in proposal else [])
        nearest_genes = genome.encode(proposed_values)
        initial_params = self._get_initial_params(trial.number, genome)
        is_first_draw = not trial.number and param_name not in proposal
        if not initial_params and self._starts_at_center and is_first_draw:
            initial_params = {
                param_name: to_internal(param_distribution, get_center(param_distribution))
            }
        initial_genes = genome.encode(
            genome.build_value_matrix([initial_params] if initial_params else [])
        )
        other_params = proposal | get_used_params(trial)
        # Only a new, discrete parameter is added to the stored proposal: a proposed value is kept
        # to record what was rejected, and a continuous draw cannot collide.
        must_claim = param_name not in proposal and genome.is_discrete.any()
        lineage_record = trial_lineage(trial) if must_claim else None
        with self._lock:
            self._history.sync(study, trial.number)
            while True:
                initial = (Child(genes, exact_params=initial_params) for genes in initial_genes)
                draws = chain(
                    map(Child, nearest_genes), initial, _sample_uniform_children(genome, rng)
                )
                proposals = (
                    (
                        child,
                        other_params | genome.decode_params(child.genes) | dict(child.exact_params),
                    )
                    for child in draws
                )
                (_, params), expected_status = self._select_non_duplicate(proposals, trial.number)
                if lineage_record is None:
                    break
                extended_proposal = proposal | {param_name: params[param_name]}
                store_record(study, trial, lineage_record, extended_proposal)
                if self._is_proposal_owner(study, trial, params, expected_status):
                    break
        return to_external(param_distribution, params[param_name])

    def _describe_pruning(self, study: Study) -> dict[str, Any]:
        """The fields of SamplingContext that depend on the study's pruner."""
        return {}

    def _choose_promotion(self, study: Study, is_forced: bool) -> "Promotion | None":
        """`is_forced` says that the space has no new configuration left."""
        return None

    def _claim_promotion(
        self, study: Study, trial: FrozenTrial, is_forced: bool
    ) -> Mapping[str, float] | None:
        """Return the parameters of the pruned trial that `trial` is to continue, if any."""
        history = self._history
        is_free = not is_enqueued(trial) and not trial.params
        while is_free and (promotion := self._choose_promotion(study, is_forced)):
            source = promotion.source
            record = Lineage(history.state.generation, (source.number,), PROMOTION, None)
            store_record(study, trial, record, dict(source.params), promotion.is_exploratory)
            # Of two processes that chose the same trial, at least one sees the other.
            history.sync(study, trial.number)
            finished = {i.source.number for i in history.finished if i.source}
            if source.number not in finished | list_continued_numbers(history):
                return source.params
        return None

    def _get_initial_params(self, number: int, genome: Genome) -> dict[str, float]:
        """The values that a warm start gives trial `number`, for the parameters of `genome`."""
        return {}

    def _is_proposal_owner(
        self,
        study: Study,
        trial: FrozenTrial,
        params: dict[str, float],
        expected_status: DuplicateStatus,
    ) -> bool:
        """Sync again: of two processes that stored one proposal, at least one sees the other."""
        self._history.sync(study, trial.number)
        return self._history.get_duplicate_status(params, trial.number) <= expected_status

    def _build_context(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> SamplingContext:
        history = self._history
        genome = history.genome
        # PartialFixedSampler omits the parameters that it fixes from `search_space`.
        omitted_names = genome.distributions.keys() - search_space.keys()
        latest_params = history.finished[-1].params if history.finished else {}
        fixed_params = {
            name: latest_params[name]
            for name in omitted_names
            if name in latest_params and _is_storage_round_trip_safe(genome.distributions[name])
        }
        fixed_params |= get_fixed_params(trial, genome.distributions) | get_used_params(trial)
        running = [other.planned_params for other in history.unfinished if other.planned_params]
        return SamplingContext(
            self._seed,
            trial.number,
            genome,
            history.conditions,
            history.finished,
            running,
            fixed_params,
            history.spent_cost,
            **self._describe_pruning(study),
        )

    def _propose(
        self, context: SamplingContext, collision_count: int, rng: np.random.Generator
    ) -> tuple[Proposal, DuplicateStatus]:
        genome = context.genome
        if not len(genome):
            return (Child(np.empty(0)), {}), DuplicateStatus.YES
        if self._history.is_exhausted and not self._paper_rules:
            child = Child(genome.sample_uniform(rng, 1)[0])
            return (child, self._decode_and_repair(child, context)), DuplicateStatus.YES
        if self._history.is_flat and not self._paper_rules:
            offspring = _sample_quasi_random(context)
        else:
            offspring = self._strategy.ask(self._history.state, context, rng)
        if initial_params := self._get_initial_params(context.number, genome):
            genes = genome.encode(genome.build_value_matrix([initial_params]))[0]
            genes = np.where(np.isnan(genes), genome.sample_uniform(rng, 1)[0], genes)
            offspring = chain([Child(genes, WARM_START, exact_params=initial_params)], offspring)
        if collision_count:
            # Processes that rank children identically would otherwise collide on the next one too.
            skip_count = int(rng.integers(min(4**collision_count, MAX_SKIPPED_CHILDREN)))
            offspring = islice(offspring, skip_count, None)
        children = chain(offspring, _sample_uniform_children(genome, rng))
        proposals = ((child, self._decode_and_repair(child, context)) for child in children)
        return self._select_non_duplicate(proposals, context.number)

    def _decode_and_repair(self, child: Child, context: SamplingContext) -> dict[str, float]:
        params = context.genome.decode_params(child.genes, child.parents)
        params.update(child.exact_params)
        params.update(context.fixed_params)
        if self._repair is None:
            return params
        space = self._history.space
        external_params = {
            name: to_external(d, params[name]) if name in params else get_single_value(d)
            for name, d in space.items()
        }
        repaired = self._repair(external_params)
        for name in params.keys() & (repaired.keys() - context.fixed_params.keys()):
            params[name] = to_internal(space[name], repaired[name])
        return params

    def _select_non_duplicate(
        self, proposals: Iterable[Proposal], number: int
    ) -> tuple[Proposal, DuplicateStatus]:
        """Return the first proposal with the lowest DuplicateStatus, and that status."""
        first_by_status: dict[DuplicateStatus, Proposal] = {}
        for child, params in proposals:
            status = self._history.get_duplicate_status(params, number)
            first_by_status.setdefault(status, (child, params))
            if status is DuplicateStatus.NO:
                break
        lowest_status = min(first_by_status)
        return first_by_status[lowest_status], lowest_status


def _select_params(
    params: Mapping[str, float], genome: Genome, names: Iterable[str]
) -> dict[str, Any]:
    space = genome.distributions
    return {n: to_external(space[n], params[n]) for n in names if n in space and n in params}


def _is_storage_round_trip_safe(distribution: BaseDistribution) -> bool:
    """A storage returns tuple choices as lists, and Optuna then rejects a relative value.

    Such a parameter takes its proposed value through `sample_independent`.
    """
    if not isinstance(distribution, CategoricalDistribution):
        return True
    return not any(isinstance(choice, list | tuple | dict) for choice in distribution.choices)


def _sample_quasi_random(context: SamplingContext) -> Iterator[Child]:
    """While no trial is better than another, a Sobol sequence covers the space evenly."""
    from scipy.stats import qmc  # A slow import, which most studies never need.

    genome = context.genome
    if len(genome) <= qmc.Sobol.MAXDIM:
        sequence = qmc.Sobol(len(genome), seed=context.seed).fast_forward(context.number)
        yield Child(genome.from_uniform(sequence.random(1))[0])


def _sample_uniform_children(genome: Genome, rng: np.random.Generator) -> Iterator[Child]:
    yield Child(genome.sample_uniform(rng, 1)[0])
    draws = genome.sample_uniform(rng, UNIFORM_REDRAW_COUNT)
    _, unique_indices = np.unique(genome.decode(draws), axis=0, return_index=True)
    yield from map(Child, draws[np.sort(unique_indices)])


def _is_unique(child: Child, context: SamplingContext) -> bool:
    """Whether a continuous gene was newly drawn, so that no other process can have its value."""
    genome, genes = context.genome, child.genes
    # Early in a study, or in a conditional space, that gene may be unused.
    is_early = len(context.finished) < MIN_TRIALS_FOR_UNIQUENESS
    if is_early or context.conditions or context.fixed_params:
        return False
    is_newly_drawn = ~genome.is_discrete & (genes > 0) & (genes < 1) & (genes != 0.5)
    is_newly_drawn &= (genome.get_genes(child.parents) != genes).all(axis=0)
    return bool(is_newly_drawn.any())


def _select_active_params(params: dict[str, float], context: SamplingContext) -> dict[str, float]:
    if not context.conditions:
        return params
    genome = context.genome
    is_inactive = context.conditions.get_inactive_mask(genome.build_value_matrix([params]))[0]
    return {name: params[name] for gene, name in enumerate(genome.names) if not is_inactive[gene]}
