"""--keep-checkpoints."""

import shutil
from pathlib import Path

import optuna

from evohpo.cli.problems.command.evaluation import CHECKPOINT_NAME
from evohpo.cli.studies.selection import get_best_trials, rank_trials
from evosampler import is_interrupted


def remove_checkpoints(study: optuna.Study, kept_count: int, study_directory: Path) -> None:
    """Keep those of the best trials, of the Pareto front, and of the trials still to finish."""
    trials = study.get_trials(deepcopy=False)
    kept = [*rank_trials(study)[:kept_count], *(get_best_trials(study) if kept_count else [])]
    kept += [trial for trial in trials if not trial.state.is_finished()]
    ended = [trial for trial in trials if trial.state.is_finished() and not is_interrupted(trial)]
    kept_names, ended_names = (
        {t.user_attrs.get(CHECKPOINT_NAME) for t in ts} for ts in (kept, ended)
    )
    for name in filter(None, ended_names - kept_names):
        # A stored path is no licence to remove anything else.
        path = Path(name).resolve()
        if path.name == "checkpoints" and path.is_relative_to(study_directory.resolve()):
            shutil.rmtree(path, ignore_errors=True)
