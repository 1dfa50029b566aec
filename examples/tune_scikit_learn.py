"""OptunaSearchCV with an evolutionary sampler. Needs optuna-integration."""

import optuna
from optuna.distributions import FloatDistribution
from optuna_integration import OptunaSearchCV
from sklearn.datasets import load_iris
from sklearn.svm import SVC

from evosampler import EvoSampler

space = {name: FloatDistribution(1e-4, 1e3, log=True) for name in ("C", "gamma")}
study = optuna.create_study(direction="maximize", sampler=EvoSampler(seed=0))
search = OptunaSearchCV(SVC(), space, study=study, n_trials=15).fit(*load_iris(return_X_y=True))
print(search.best_params_, search.best_score_)
