"""Ray Tune's searcher, called as Tune's controller calls it.

No Ray cluster is started: by default `ray.init` probes cloud metadata addresses, even with usage
statistics off.
"""

import pytest
from ray import tune
from ray.tune.search.optuna import OptunaSearch

from evosampler import EvoSampler, GASampler, LevelwiseGASampler, NPlusMSampler, OnePlusOneSampler


@pytest.mark.parametrize(
    "sampler", [EvoSampler, GASampler, LevelwiseGASampler, NPlusMSampler, OnePlusOneSampler]
)
def test_optuna_search_runs_and_restores_the_sampler(sampler, tmp_path):
    search, losses = OptunaSearch(sampler=sampler(seed=0)), []
    space = {"x": tune.uniform(-5, 5), "net": {"kind": tune.choice(["a", "b"])}}
    assert search.set_search_properties("loss", "min", space)
    for batch in range(20):
        configs = {f"{batch}-{n}": search.suggest(f"{batch}-{n}") for n in range(3)}
        for name, config in configs.items():
            losses.append((config["x"] - 2) ** 2 + (config["net"]["kind"] == "a"))
            search.on_trial_complete(name, {"loss": losses[-1]})
        search.save(tmp_path / "checkpoint")
        search = OptunaSearch()
        search.restore(tmp_path / "checkpoint")
    assert len(set(losses)) > 55
    assert min(losses) < 0.1
