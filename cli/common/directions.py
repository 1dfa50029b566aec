"""The names and the directions of a study's objectives."""

from optuna.study import Study, StudyDirection


def get_loss_sign(direction: StudyDirection) -> int:
    return -1 if direction is StudyDirection.MAXIMIZE else 1


def get_metric_names(study: Study) -> list[str]:
    count = len(study.directions)
    return study.metric_names or (["value"] if count == 1 else [f"value {n}" for n in range(count)])
