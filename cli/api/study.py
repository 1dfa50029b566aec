"""Running one study."""

import time
from collections.abc import Iterable
from dataclasses import replace

from evohpo.cli.api.planning import apply_sweep_metric, build_request, hash_inputs, open_runner
from evohpo.cli.api.result import StudyResult
from evohpo.cli.common.errors import convert_storage_errors, require_optuna_5
from evohpo.cli.common.events import Callback, Message, combine_callbacks
from evohpo.cli.common.options import StudyOptions
from evohpo.cli.execution.runner import StudyRenamedError, build_finished_message
from evohpo.cli.reporting.dashboard import DashboardFigures, build_dashboard_attributes
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.finished_run import find_finished_run, record_finished_run
from evohpo.cli.studies.progress import TrialCounts
from evohpo.cli.studies.search import parse_sampler_variants
from evohpo.objectives.errors import InputError


class StudyFailedError(InputError):
    """No trial gave a finite value. `result` has the study."""

    def __init__(self, message: str, result: StudyResult) -> None:
        super().__init__(message)
        self.result = result


@convert_storage_errors()
def run_study(options: StudyOptions, callbacks: Iterable[Callback]) -> StudyResult:
    """A study that is renamed while it runs goes on under its new name."""
    require_optuna_5()
    options, callbacks = apply_sweep_metric(options), list(callbacks)
    while True:
        start = time.monotonic()
        try:
            return _run_study(options, callbacks)
        except StudyRenamedError as error:
            combine_callbacks(callbacks)(Message(str(error)))
            timeout = options.timeout and max(options.timeout + start - time.monotonic(), 0)
            options = replace(options, study_name=error.new_name, timeout=timeout)


def _run_study(options: StudyOptions, callbacks: list[Callback]) -> StudyResult:
    variant = parse_sampler_variants([options.sampler], options.sampler_option or [])[
        options.sampler
    ]
    if options.warm_start and not variant.supports("warm_start"):
        raise InputError("--warm-start needs --sampler evo. With another, give --enqueue.")
    emit, database = combine_callbacks([*callbacks, DashboardFigures()]), Database(options.storage)
    # Before the data is read, so that an edit during the run is noticed by the next.
    inputs_hash = hash_inputs(options)
    if inputs_hash and (finished_study := find_finished_run(database, inputs_hash)):
        emit(build_finished_message(TrialCounts(finished_study)))
        return StudyResult.from_study(finished_study, database)
    with open_runner(options, emit) as runner:
        study = runner.run_study(build_request(options, variant, options.seed, options.study_name))
        result = StudyResult.from_study(study, runner.database)
        for key, text in build_dashboard_attributes(result.findings).items():
            study.set_user_attr(key, text)
        counts = result.findings.trial_counts
        if counts["failed"] and not counts["complete"]:
            last_failure = max(result.findings.failures, key=lambda group: group.trials[-1])
            last_error = last_failure.reason
            raise StudyFailedError(f"No trial has completed. The last error: {last_error}", result)
        if inputs_hash and result.model_path and runner.budget.is_spent(TrialCounts(study)):
            record_finished_run(study, inputs_hash)
    if counts["complete"] and not result.findings.has_finite_value:
        raise StudyFailedError("No trial has a finite value.", result)
    return result
