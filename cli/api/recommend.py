"""A study's recommended trials, and the file that hands them to the next step."""

from dataclasses import dataclass
from typing import Any

from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.files import format_document, write_atomic
from evohpo.cli.common.options import RecommendOptions
from evohpo.cli.reporting.summary import format_gain
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.diagnostics import count_tied_trials
from evohpo.cli.studies.output_guard import check_output_path
from evohpo.cli.studies.selection import RecommendedTrial, get_best_trials, get_recommendations
from evohpo.cli.studies.summary import build_summary
from evohpo.objectives.errors import InputError
from evohpo.objectives.settings_file import check_suffix


@dataclass(frozen=True)
class StudyRecommendations:
    study_name: str
    metric: str
    is_front: bool
    # Best first.
    trials: list[RecommendedTrial]
    is_list: bool
    best_score_trial: int
    # The number of complete trials, if they all have one score.
    tied_count: int
    # What the first of them has gained over the baseline, if there is one.
    gain_sentences: list[str]

    @property
    def document(self) -> Any:
        entries = [trial.to_json() for trial in self.trials]
        return entries if self.is_list else entries[0]


@convert_storage_errors()
def recommend(options: RecommendOptions) -> StudyRecommendations:
    database = Database(options.storage)
    with database.open_for_reading() as storage:
        if options.output:
            check_output_path(options.output, database, storage)
            check_suffix(options.output)
        study = database.load_study(storage, options.study_name)
        cache_trials(study)
        if not (trials := get_recommendations(study, options.top_k)):
            raise InputError(
                f"The study {study.study_name!r} has no trial to recommend: none is complete, "
                "finite, feasible and inside the current space."
            )
        is_front = len(study.directions) > 1
        best_score_trial = get_best_trials(study)[0].number
        tied_count = count_tied_trials(study.get_trials(deepcopy=False))
        gain_sentences = format_gain(build_summary(study, database))
        metric = ", ".join(study.metric_names or ["value"])
    is_list = is_front or bool(options.top_k)
    result = StudyRecommendations(
        study.study_name,
        metric,
        is_front,
        trials,
        is_list,
        best_score_trial,
        tied_count,
        gain_sentences,
    )
    if options.output:
        write_atomic(options.output, format_document(options.output, result.document))
    return result
