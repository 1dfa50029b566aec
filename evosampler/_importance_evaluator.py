"""The public importance evaluator. Its base class imports scikit-learn, so it loads on demand."""

from optuna.importance import BaseImportanceEvaluator
from optuna.study import Study

from evosampler._importance import Target, estimate_importances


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
        if target is None and len(study.directions) > 1:
            raise ValueError("With several objectives, give target, such as lambda t: t.values[0].")
        trials = study.get_trials(deepcopy=False)
        shares = estimate_importances(trials, target or (lambda trial: trial.values[0])).shares
        if unknown := set(params or ()) - shares.keys():
            raise ValueError(f"No complete trial has the parameter {min(unknown)!r}.")
        return {name: share for name, share in shares.items() if params is None or name in params}
