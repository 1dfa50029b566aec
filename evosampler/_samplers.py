"""The public samplers: each passes one strategy to the adapter."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.distributions import BaseDistribution
from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.genome import Genome
from evosampler._core.sources import translate_params
from evosampler._core.strategy import Strategy
from evosampler._optuna.adapter import Repair, StrategySampler
from evosampler._optuna.constraints import ConstraintsFunc
from evosampler._optuna.curves import (
    build_curve_model,
    build_plan,
    is_budget_spent,
    list_continued_numbers,
)
from evosampler._optuna.trials import build_individual
from evosampler._optuna.warm_start import WarmStartArgument, read_sources
from evosampler._pruner import EvoPruner
from evosampler._strategies.es import EvolutionStrategy
from evosampler._strategies.ga import GeneticAlgorithm
from evosampler._strategies.levelwise import LevelwiseAlgorithm

if TYPE_CHECKING:
    from evosampler._strategies.schedule import Promotion

# A pickle names a class by its module, and only this one is stable across releases.
PUBLIC_MODULE = "evosampler"


class EvoSampler(StrategySampler):
    """Evolution that generates hundreds of children for each trial, and evaluates the best one.

    A Gaussian process fitted to the finished trials does the preselection. It also models
    constraints, failures and multiple objectives, and keeps concurrent trials apart.

    Args:
        n_startup_trials: The number of space-filling trials before evolution starts; three
            times as many if the space is conditional.
        n_parents: The number of best trials that are used as parents.
        n_children: The number of children in each preselection round of one trial.
        sigma: The initial step size, as a fraction of each parameter's range.
        patience: Restart after this many trials without an improvement; None never restarts.
        warm_start: Old studies, and dictionaries of parameters to try first. Their scales,
            directions and spaces may differ from this study's. They never count as results.
        cost_budget: The limit on the sum of the trials' costs. A trial's cost is its user attribute
            `cost`, or else its duration in seconds. `optimize` ends when no trial fits any more.
        constraints_func: Returns a finished trial's constraint values; feasible is at most 0.
        seed: Makes a sequential study reproducible.

    Example:
        >>> import optuna
        >>> from evosampler import EvoSampler
        >>> study = optuna.create_study(sampler=EvoSampler(seed=0))
        >>> study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 2) ** 2, n_trials=20)
        >>> study.best_value < 0.01
        True
    """

    __module__ = PUBLIC_MODULE
    supports_warm_start = supports_cost_budget = supports_promotion = _starts_at_center = True

    def __init__(
        self,
        *,
        n_startup_trials: int = 3,
        n_parents: int = 5,
        n_children: int = 128,
        sigma: float = 0.2,
        patience: int | None = 150,
        warm_start: WarmStartArgument | None = None,
        cost_budget: float | None = None,
        constraints_func: ConstraintsFunc | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_startup_trials=n_startup_trials,
            n_parents=n_parents,
            n_children=n_children,
            sigma=sigma,
            patience=patience,
            sources=read_sources(warm_start),
            cost_budget=cost_budget,
            seed=seed,
            constraints_func=constraints_func,
        )
        self.cost_budget = cost_budget

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        super().after_trial(study, trial, state, values)
        if self.cost_budget:
            ending = copy.copy(trial)
            ending.state, ending.values = state, values
            with suppress(RuntimeError):  # With `ask` and `tell`, there is no loop to stop.
                if self.is_budget_spent(study, study.pruner, ending):
                    study.stop()

    @property
    def cost_budget(self) -> float | None:
        """It can be set while a study runs, as when the time that is left is estimated anew."""
        budget: float | None = self._arguments.get("cost_budget")
        return budget

    @cost_budget.setter
    def cost_budget(self, budget: float | None) -> None:
        if budget is not None and not 0 < budget < np.inf:
            raise ValueError(f"cost_budget must be above 0 and finite, not {budget!r}.")
        self._arguments["cost_budget"] = budget

    def is_budget_spent(
        self, study: Study, pruner: BasePruner, ending: FrozenTrial | None = None
    ) -> bool:
        """Whether no trial could still finish. `ending` is one whose result is not stored yet."""
        with self._lock:
            history = self._history
            history.sync(study, ending.number if ending else -1)
            unstored = (
                [build_individual(ending, study.directions, history.find_source(ending))]
                if ending
                else []
            )
            max_resource = pruner.max_resource if isinstance(pruner, EvoPruner) else None
            can_promote = isinstance(pruner, EvoPruner)
            return bool(self.cost_budget) and is_budget_spent(
                history, self.cost_budget or 0, unstored, can_promote, max_resource
            )

    def _describe_pruning(self, study: Study) -> dict[str, Any]:
        if not isinstance(study.pruner, EvoPruner) or not any(
            i.curve for i in self._history.finished[-100:]
        ):
            return {"cost_budget": self.cost_budget}
        return {"can_promote": True, "max_resource": study.pruner.max_resource}

    def _choose_promotion(self, study: Study, is_forced: bool) -> "Promotion | None":
        history, pruner = self._history, study.pruner
        if not isinstance(pruner, EvoPruner) or not history.has_pruned_trials:
            return None
        from evosampler._strategies.schedule import choose_promotion
        from evosampler._surrogate.gp import configure_numerics

        with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
            if not (model := build_curve_model(history, pruner.max_resource)):
                return None
            if self.cost_budget:
                return build_plan(history, model, self.cost_budget).choose_promotion(is_forced)
            return choose_promotion(
                model, list_continued_numbers(history), bool(pruner.max_resource)
            )
        return None

    def _build_strategy(self, **settings: Any) -> Strategy[Any]:
        from evosampler._strategies.evo import PreselectionStrategy  # Only it needs SciPy.

        return PreselectionStrategy(**settings)

    def _get_initial_params(self, number: int, genome: Genome) -> dict[str, float]:
        initial_params = self._strategy.initial_params  # type: ignore[attr-defined]
        if number >= len(initial_params):
            return {}
        return translate_params(genome, initial_params[number])


class NPlusMSampler(StrategySampler):
    """The (N+M) evolution strategy with the 1/5 success rule.

    Args:
        n_parents: N, the survivors of each generation. The first N trials are random.
        n_children: M, the trials in each generation.
        sigma: The initial step size, as a fraction of each parameter's range.
        alpha: Multiplies sigma after a period in which over 1/5 of the generations improved.
        beta: Multiplies sigma after any other period.
        period: Generations between changes of sigma.
        patience: Restart after this many children without an improvement; None never restarts.
        constraints_func: Returns a finished trial's constraint values; feasible is at most 0.
        paper_rules: Clip to bounds, leave numeric choices unordered, and evolve on a plateau.
        seed: Makes a sequential study reproducible.

    Example:
        >>> import optuna
        >>> from evosampler import NPlusMSampler
        >>> study = optuna.create_study(sampler=NPlusMSampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=50)
        >>> study.best_value < 0.1
        True
    """

    __module__ = PUBLIC_MODULE

    def __init__(
        self,
        *,
        n_parents: int = 4,
        n_children: int = 4,
        sigma: float = 0.2,
        alpha: float = 1.2,
        beta: float = 0.75,
        period: int = 1,
        patience: int | None = 60,
        constraints_func: ConstraintsFunc | None = None,
        paper_rules: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_parents=n_parents,
            n_children=n_children,
            sigma=sigma,
            alpha=alpha,
            beta=beta,
            period=period,
            patience=patience,
            seed=seed,
            constraints_func=constraints_func,
            paper_rules=paper_rules,
        )

    def _build_strategy(self, **settings: Any) -> Strategy[Any]:
        return EvolutionStrategy(**settings)


class OnePlusOneSampler(NPlusMSampler):
    """The (1+1) evolution strategy with the 1/5 success rule: one parent, one child.

    Args:
        sigma: The initial step size, as a fraction of each parameter's range.
        alpha: Multiplies sigma after a period in which over 1/5 of the children improved.
        beta: Multiplies sigma after any other period.
        period: Trials between changes of sigma.
        patience: Restart after this many children without an improvement; None never restarts.
        constraints_func: Returns a finished trial's constraint values; feasible is at most 0.
        paper_rules: Clip to bounds, leave numeric choices unordered, and evolve on a plateau.
        seed: Makes a sequential study reproducible.

    Example:
        >>> import optuna
        >>> from evosampler import OnePlusOneSampler
        >>> study = optuna.create_study(sampler=OnePlusOneSampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=50)
        >>> study.best_value < 0.1
        True
    """

    __module__ = PUBLIC_MODULE

    def __init__(
        self,
        *,
        sigma: float = 0.2,
        alpha: float = 1.3,
        beta: float = 0.7,
        period: int = 5,
        patience: int | None = 50,
        constraints_func: ConstraintsFunc | None = None,
        paper_rules: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            n_parents=1,
            n_children=1,
            sigma=sigma,
            alpha=alpha,
            beta=beta,
            period=period,
            patience=patience,
            constraints_func=constraints_func,
            paper_rules=paper_rules,
            seed=seed,
        )


class GASampler(StrategySampler):
    """A genetic algorithm on DEAP's tournament selection, blend crossover and Gaussian mutation.

    Args:
        population_size: The survivors of each generation. That many first trials are random.
        n_children: The trials in each generation.
        tournament_size: The individuals that compete to be each parent.
        crossover_rate: The probability that a child has two parents.
        blend: How far beyond its parents a blended gene may lie, as a fraction of their distance.
        mutation_rate: The probability that a child is mutated.
        gene_mutation_rate: The probability per gene of a mutated child; None is 1 / parameters.
        sigma: The fixed size of a mutation, as a fraction of each parameter's range.
        patience: Restart after this many children without an improvement; None never restarts.
        constraints_func: Returns a finished trial's constraint values; feasible is at most 0.
        paper_rules: Clip to bounds, leave numeric choices unordered, and evolve on a plateau.
        seed: Makes a sequential study reproducible.

    Example:
        >>> import optuna
        >>> from evosampler import GASampler
        >>> study = optuna.create_study(sampler=GASampler(seed=0))
        >>> study.optimize(lambda trial: trial.suggest_float("x", -5, 5) ** 2, n_trials=50)
        >>> study.best_value < 0.1
        True
    """

    __module__ = PUBLIC_MODULE

    def __init__(
        self,
        *,
        population_size: int = 8,
        n_children: int = 4,
        tournament_size: int = 3,
        crossover_rate: float = 0.7,
        blend: float = 0.5,
        mutation_rate: float = 0.8,
        gene_mutation_rate: float | None = None,
        sigma: float = 0.2,
        patience: int | None = 60,
        constraints_func: ConstraintsFunc | None = None,
        paper_rules: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            population_size=population_size,
            n_children=n_children,
            tournament_size=tournament_size,
            crossover_rate=crossover_rate,
            blend=blend,
            mutation_rate=mutation_rate,
            gene_mutation_rate=gene_mutation_rate,
            sigma=sigma,
            patience=patience,
            seed=seed,
            constraints_func=constraints_func,
            paper_rules=paper_rules,
        )

    def _build_strategy(self, **settings: Any) -> Strategy[Any]:
        return GeneticAlgorithm(n_parents=settings.pop("population_size"), **settings)


class LevelwiseGASampler(StrategySampler):
    """A genetic algorithm that crosses and mutates whole groups of related parameters.

    Args:
        population_size: The individuals that are kept. That many first trials are random.
        n_children: The parents that tournaments choose in each generation, and the children
            that then replace the worst.
        tournament_size: The individuals that compete in each tournament.
        crossover_rate: The probability that a child takes two groups from a second parent.
        sigma: The size of a mutation, as a fraction of each parameter's range.
        groups: Lists of parameter names. By default, names that differ only in their digits
            (`kernel_2`, `kernel_3`) form a group.
        repair: Maps proposed parameters to those to evaluate. It must keep them in range.
        search_space: The distributions, so that `repair` also applies to the first trial, before
            the sampler has seen any parameter.
        patience: Restart after this many children without an improvement; None never restarts.
        constraints_func: Returns a finished trial's constraint values; feasible is at most 0.
        paper_rules: Clip to bounds, leave numeric choices unordered, and evolve on a plateau.
        seed: Makes a sequential study reproducible.

    Example:
        >>> import optuna
        >>> from evosampler import LevelwiseGASampler
        >>> def sort_units(params):
        ...     small, large = sorted([params["units_1"], params["units_2"]])
        ...     return {**params, "units_1": large, "units_2": small}
        >>> def objective(trial):
        ...     return trial.suggest_int("units_1", 1, 99) - trial.suggest_int("units_2", 1, 99)
        >>> study = optuna.create_study(sampler=LevelwiseGASampler(repair=sort_units, seed=0))
        >>> study.optimize(objective, n_trials=30)
        >>> min(trial.value for trial in study.trials[1:]) >= 0
        True
    """

    __module__ = PUBLIC_MODULE

    def __init__(
        self,
        *,
        population_size: int = 20,
        n_children: int = 10,
        tournament_size: int = 5,
        crossover_rate: float = 0.6,
        sigma: float = 0.15,
        groups: Sequence[Sequence[str]] | None = None,
        repair: Repair | None = None,
        search_space: Mapping[str, BaseDistribution] | None = None,
        patience: int | None = 100,
        constraints_func: ConstraintsFunc | None = None,
        paper_rules: bool = False,
        seed: int | None = None,
    ) -> None:
        super().__init__(
            population_size=population_size,
            n_children=n_children,
            tournament_size=tournament_size,
            crossover_rate=crossover_rate,
            sigma=sigma,
            groups=groups,
            patience=patience,
            seed=seed,
            constraints_func=constraints_func,
            paper_rules=paper_rules,
            repair=repair,
            search_space=search_space,
        )

    def _build_strategy(self, **settings: Any) -> Strategy[Any]:
        return LevelwiseAlgorithm(n_parents=settings.pop("population_size"), **settings)
