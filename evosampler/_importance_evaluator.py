"""The public importance evaluator. Its base class imports scikit-learn, so it loads on demand."""

from statistics import fmean

from optuna.importance import BaseImportanceEvaluator
from optuna.study import Study

from evosampler._importance import Target, build_target, estimate_importances
from evosampler._optuna.curves import predict_pruned_trials


class SurrogateImportanceEvaluator(BaseImportanceEvaluator):
    """Each parameter's share of the objective's variation over the whole search space.

    Optuna's default looks at where the best trials lie. After an evolutionary search nearly all
    trials agree on the parameter that matters most, so it ranks that one low.

    Example:
        >>> import optuna
        >>> from evosampler import EvoSampler, SurrogateImportanceEvaluator
        >>> def objective(trial):
        ...     return 100 * trial.suggest_float("a", -1, 1) ** 2 + trial.suggest_float("b", -1, 1)
        >>> study = optuna.create_study(sampler=EvoSampler(seed=0))
        >>> study.optimize(objective, n_trials=30)
        >>> evaluator = SurrogateImportanceEvaluator()
        >>> list(optuna.importance.get_param_importances(study, evaluator=evaluator))
        ['a', 'b']
    """

    __module__ = "evosampler"

    def evaluate(
        self, study: Study, params: list[str] | None = None, *, target: Target | None = None
    ) -> dict[str, float]:
        trials = study.get_trials(deepcopy=False)
        trials = trials if target else [*trials, *predict_pruned_trials(trials, study.directions)]
        # As in Optuna's evaluators, several objectives without a `target` count equally.
        targets = [target] if target else [build_target(n) for n in range(len(study.directions))]
        estimates = [estimate_importances(trials, each).shares for each in targets]
        means = {name: fmean(e.get(name, 0) for e in estimates) for name in estimates[0]}
        shares = dict(sorted(means.items(), key=lambda item: -item[1]))
        if unknown := set(params or ()) - shares.keys():
            raise ValueError(f"No complete trial has the parameter {min(unknown)!r}.")
        return {name: share for name, share in shares.items() if params is None or name in params}
