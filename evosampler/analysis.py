"""Reading a study's trials as the samplers do, for programs that run or present a study.

Example:
    >>> import optuna
    >>> from evosampler import analysis
    >>> study = optuna.create_study()
    >>> study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=3)
    >>> analysis.rank_eligible_trials(study.trials, study.directions)[0] == study.best_trial
    True
"""

from evosampler._core.genome import get_center
from evosampler._gain import Gain, estimate_gain
from evosampler._importance import estimate_importances
from evosampler._optuna.curves import predict_pruned_trials
from evosampler._optuna.lineage import get_source_number
from evosampler._optuna.private import contains, get_enqueued_params
from evosampler._optuna.trials import (
    BASELINE_KEY,
    CONFIRMATION_KEY,
    COST_KEY,
    INDEX_KEY,
    ORIGINAL_KEY,
    get_cost,
    get_final_reevaluations,
    get_losses,
    get_search_space,
    is_reevaluation,
)
from evosampler._optuna.warm_start import SourceList, read_sources
from evosampler._recommendation import (
    is_luck_unconfirmed,
    rank_eligible_trials,
    rank_recommendations,
    select_best_trials,
)

__all__ = [
    "BASELINE_KEY",
    "CONFIRMATION_KEY",
    "COST_KEY",
    "INDEX_KEY",
    "ORIGINAL_KEY",
    "Gain",
    "SourceList",
    "contains",
    "estimate_gain",
    "estimate_importances",
    "get_center",
    "get_cost",
    "get_enqueued_params",
    "get_final_reevaluations",
    "get_losses",
    "get_search_space",
    "get_source_number",
    "is_luck_unconfirmed",
    "is_reevaluation",
    "predict_pruned_trials",
    "rank_eligible_trials",
    "rank_recommendations",
    "read_sources",
    "select_best_trials",
]
