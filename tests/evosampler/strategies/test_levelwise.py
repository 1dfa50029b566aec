"""Hand-computed cases for the X-ray paper's GA."""

import optuna
import pytest
from optuna.distributions import IntDistribution
from problems import count_unique_params, run_study

from evosampler import LevelwiseGASampler, lineage

FAMILIES = ["channels", "kernel", "width", "dropout"]


def network_objective(trial):
    return sum(trial.suggest_float(f"{name}_{n}", 0, 1) for name in FAMILIES for n in (1, 2))


def iter_children_with_parents(study):
    trials = study.trials
    for number, record in lineage(study).items():
        if record.parents:
            yield (
                trials[number].params,
                [trials[parent].params for parent in record.parents],
            )


def count_inherited_families(child, parent):
    return sum(
        all(child[f"{family}_{n}"] == parent[f"{family}_{n}"] for n in (1, 2))
        for family in FAMILIES
    )


def test_one_group_is_mutated_and_two_whole_groups_are_swapped():
    sampler = LevelwiseGASampler(population_size=200, n_children=199, seed=0)
    study = run_study(sampler, network_objective, 399)
    children = list(iter_children_with_parents(study))
    for child, parents in children:
        mutated_families = {
            n.split("_")[0] for n in child if all(child[n] != p[n] for p in parents)
        }
        assert len(mutated_families) == 1
        if len(parents) == 2:
            assert sorted(count_inherited_families(child, parent) for parent in parents) == [1, 2]
    assert sum(len(parents) == 2 for _, parents in children) / 199 == pytest.approx(0.6, abs=0.1)


def test_explicit_groups_override_name_families():
    groups = [[f"{name}_{n}" for name in FAMILIES] for n in (1, 2)]
    study = run_study(
        LevelwiseGASampler(groups=groups, crossover_rate=0, seed=0), network_objective, 50
    )
    changes = [
        [n for n in child if child[n] != parent[n]]
        for child, (parent,) in iter_children_with_parents(study)
    ]
    assert {len({name[-1] for name in names}) for names in changes} == {1}
    assert max(map(len, changes)) == 4


def test_ten_distinct_parents_are_selected_and_offspring_replace_the_worst():
    # Each trial is worse than the last, and a tournament of 500 selects the best remaining one.
    sampler = LevelwiseGASampler(population_size=12, tournament_size=500, seed=0)
    lineages = lineage(
        run_study(sampler, lambda trial: 0 * network_objective(trial) + trial.number, 32)
    )
    assert {p for n in range(12, 22) for p in lineages[n].parents} <= set(range(10))
    second_generation_parents = {p for n in range(22, 32) for p in lineages[n].parents}
    assert second_generation_parents <= {0, 1, *range(12, 20)}
    assert len(second_generation_parents) > 5


def test_repaired_parameters_are_stored_and_never_repeat():
    space = {
        "low": IntDistribution(1, 5),
        "high": IntDistribution(1, 5),
        "one": IntDistribution(1, 1),
    }

    def sort_bounds(params):
        low, high = sorted([params["low"], params["high"] * params["one"]])
        return {"low": low, "high": high}

    study = optuna.create_study(
        sampler=LevelwiseGASampler(repair=sort_bounds, search_space=space, seed=0)
    )
    for _ in range(15):
        study.tell(study.ask(space), 0)
    assert all(trial.params["low"] <= trial.params["high"] for trial in study.trials)
    assert count_unique_params(study.trials) == 15


@pytest.mark.parametrize(
    "setting", [{"groups": ["ab"]}, {"groups": [["a"], ["a"]]}, {"population_size": 10}]
)
def test_an_invalid_argument_is_named_in_the_error(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        LevelwiseGASampler(**setting)
