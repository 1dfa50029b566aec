"""The trials are the state: resuming, copying and sharing a study."""

import multiprocessing
import pickle
import pickletools
import random
import time

import numpy as np
import optuna
import pytest
from optuna.storages.journal import JournalFileBackend
from problems import (
    count_unique_params,
    grid_objective,
    mixed_objective,
    resume_study,
    run_study,
    sphere_objective,
    tree_objective,
)

from evosampler import lineage

SPAWN = multiprocessing.get_context("spawn")


def get_history(study):
    return [trial.params for trial in study.trials], lineage(study)


def resume_in_processes(count, *arguments):
    processes = [SPAWN.Process(target=resume_study, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def open_journal(directory):
    return optuna.storages.JournalStorage(JournalFileBackend(str(directory / "journal")))


@pytest.mark.slow
def test_resuming_in_a_new_process_matches_an_uninterrupted_study(sampler, tmp_path):
    study = run_study(
        sampler(seed=3), mixed_objective, 25, storage=open_journal(tmp_path), study_name="shared"
    )
    resume_in_processes(1, sampler(seed=3), mixed_objective, 25, open_journal(tmp_path))
    assert get_history(study) == get_history(run_study(sampler(seed=3), mixed_objective, 50))


@pytest.mark.slow
def test_every_storage_gives_the_same_trials(sampler, storage):
    study = run_study(sampler(seed=1), mixed_objective, 12, storage=storage)
    study.sampler = sampler(seed=1)
    study.optimize(mixed_objective, n_trials=8)
    assert get_history(study) == get_history(run_study(sampler(seed=1), mixed_objective, 20))


def test_a_used_sampler_pickles_at_any_trial(sampler):
    uninterrupted = run_study(sampler(seed=2), mixed_objective, 140)
    study = optuna.create_study(sampler=sampler(seed=2))
    for _ in range(20):
        study.optimize(mixed_objective, n_trials=7)
        study.sampler = pickle.loads(pickle.dumps(study.sampler))
    assert get_history(study) == get_history(uninterrupted)


def test_pickle_references_only_public_class(sampler):
    strings = [argument for _, argument, _ in pickletools.genops(pickle.dumps(sampler()))]
    assert [text for text in strings if "evosampler" in str(text)] == ["evosampler"]


def test_a_copied_study_resumes_like_the_original(sampler, tmp_path):
    source, target = optuna.storages.InMemoryStorage(), open_journal(tmp_path)
    run_study(
        optuna.samplers.RandomSampler(), sphere_objective, 3, storage=target
    )  # Shifts the trial ids.
    original = run_study(sampler(seed=0), mixed_objective, 20, storage=source, study_name="s")
    optuna.copy_study(from_study_name="s", from_storage=source, to_storage=target)
    copy = optuna.load_study(study_name="s", storage=target, sampler=original.sampler)
    for study in (copy, original):
        study.optimize(mixed_objective, n_trials=10)
    assert get_history(copy) == get_history(original)


def test_a_sampler_is_reusable_across_studies(sampler):
    shared = sampler(seed=0)
    run_study(shared, sphere_objective, 15)
    assert get_history(run_study(shared, grid_objective, 20)) == get_history(
        run_study(sampler(seed=0), grid_objective, 20)
    )


def test_global_random_states_are_neither_read_nor_changed(sampler):
    histories = []
    for global_seed in (1, 2):
        random.seed(global_seed)
        np.random.seed(global_seed)
        before = pickle.dumps((random.getstate(), np.random.get_state()))
        histories.append(get_history(run_study(sampler(seed=0), mixed_objective, 70)))
        assert pickle.dumps((random.getstate(), np.random.get_state())) == before
    assert histories[0] == histories[1]


def test_unseeded_samplers_differ(sampler):
    assert get_history(run_study(sampler(), sphere_objective, 2)) != get_history(
        run_study(sampler(), sphere_objective, 2)
    )


def test_threads_sample_distinct_params(sampler):
    def slow_objective(trial):
        value = grid_objective(trial)
        time.sleep(0.005)
        return value

    study = run_study(sampler(seed=0), slow_objective, 1)
    study.optimize(slow_objective, n_trials=39, n_jobs=6)
    assert count_unique_params(study.trials) == 40


@pytest.mark.parametrize(("objective", "batch_size"), [(grid_objective, 12), (tree_objective, 4)])
@pytest.mark.parametrize("seed", range(3))
def test_batches_told_in_any_order_are_distinct(sampler, objective, batch_size, seed):
    study = optuna.create_study(sampler=sampler(seed=seed))
    for _ in range(4):
        trials = [study.ask() for _ in range(batch_size)]
        random.Random(seed).shuffle(trials)
        results = [(trial, objective(trial)) for trial in trials]
        for trial, value in reversed(results):
            study.tell(trial, value)
    assert count_unique_params(study.trials) == 4 * batch_size


def test_an_unfinished_trial_does_not_block_generations(sampler):
    study = run_study(sampler(seed=0), sphere_objective, 11)
    sphere_objective(study.ask())
    study.optimize(sphere_objective, n_trials=100)
    assert lineage(study)[111].generation > 4


@pytest.mark.slow
def test_processes_that_share_a_seed_get_distinct_trials(sampler, tmp_path):
    study = run_study(
        sampler(seed=0), grid_objective, 1, storage=open_journal(tmp_path), study_name="shared"
    )
    resume_in_processes(
        3, sampler(seed=0), grid_objective, 15, open_journal(tmp_path), SPAWN.Barrier(3)
    )
    assert count_unique_params(study.trials) == 46


class CollidingStorage(optuna.storages.InMemoryStorage):
    """Adds each proposal as a finished trial just before it is stored, like a faster process."""

    concurrent_study, collisions_left = None, 0

    def set_trial_system_attr(self, trial_id, key, value):
        if self.collisions_left:
            self.collisions_left -= 1
            space = self.concurrent_study.trials[0].distributions
            params = {n: space[n].to_external_repr(v) for n, v in value["proposal"].items()}
            result = grid_objective(optuna.trial.FixedTrial(params))
            self.concurrent_study.add_trial(
                optuna.trial.create_trial(params=params, distributions=space, value=result)
            )
        super().set_trial_system_attr(trial_id, key, value)


class InterleavingStorage(optuna.storages.InMemoryStorage):
    """Runs a concurrent trial between the sampling of a value and its write to storage."""

    concurrent_study = None

    def set_trial_param(self, *arguments):
        concurrent_study, self.concurrent_study = self.concurrent_study, None
        if concurrent_study:
            concurrent_study.optimize(binary_objective, n_trials=1)
        super().set_trial_param(*arguments)


def binary_objective(trial):
    return trial.suggest_int("side", 0, 1)


@pytest.mark.parametrize("seed", range(6))
def test_two_first_trials_of_an_empty_study_differ(sampler, seed):
    storage = InterleavingStorage()
    study = optuna.create_study(study_name="s", storage=storage, sampler=sampler(seed=seed))
    storage.concurrent_study = optuna.load_study(
        study_name="s", storage=storage, sampler=sampler(seed=seed)
    )
    study.optimize(binary_objective, n_trials=1)
    assert count_unique_params(study.trials) == 2


def test_repeated_collisions_still_give_a_unique_trial(sampler):
    storage = CollidingStorage()
    study = run_study(sampler(seed=0), grid_objective, 5, storage=storage)
    storage.concurrent_study, storage.collisions_left = study, 30
    study.optimize(grid_objective, n_trials=1)
    assert count_unique_params(study.trials) == len(study.trials) == 36
