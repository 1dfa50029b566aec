"""The commands. Each imports its work only when it runs, so that --help is quick."""

import os
from collections.abc import Callable

from evohpo.cli.commands.binding import JsonFlag
from evohpo.cli.common.options import (
    CompareOptions,
    DashboardOptions,
    ExportOptions,
    InspectOptions,
    PredictOptions,
    RecommendOptions,
    ReportOptions,
    StorageOptions,
    StoredStudyOptions,
    StudyOptions,
)
from evohpo.objectives.families import FAMILIES


def handle_study(options: StudyOptions, as_json: JsonFlag = False) -> None:
    """Run a study, or resume it."""
    from evohpo.cli.api.study import StudyFailedError, run_study
    from evohpo.cli.studies.database import silence_optuna
    from evohpo.cli.terminal.progress import ProgressDisplay
    from evohpo.cli.terminal.results import print_next_commands, print_study_result

    silence_optuna()
    try:
        result = run_study(options, [ProgressDisplay()])
    except StudyFailedError as error:
        print_study_result(error.result, as_json)
        raise
    print_study_result(result, as_json)
    print_next_commands(result)


def handle_inspect(options: InspectOptions, as_json: JsonFlag = False) -> None:
    """Show how a study would read a table or a set of images."""
    _configure_environment()
    from evohpo.cli.api.inspection import inspect_data
    from evohpo.cli.terminal.answers import print_reading

    print_reading(inspect_data(options), as_json)


def handle_compare(options: CompareOptions, as_json: JsonFlag = False) -> None:
    """Compare samplers on equal budgets and the same splits."""
    from evohpo.cli.api.compare import compare_samplers
    from evohpo.cli.studies.database import silence_optuna
    from evohpo.cli.terminal.progress import ProgressDisplay
    from evohpo.cli.terminal.results import print_comparison

    silence_optuna()
    print_comparison(compare_samplers(options, [ProgressDisplay()]), options.output, as_json)


def handle_studies(options: StorageOptions, as_json: JsonFlag = False) -> None:
    """List the studies in a storage."""
    from evohpo.cli.api.listing import list_studies
    from evohpo.cli.terminal.answers import print_studies

    print_studies(list_studies(options), as_json)


def handle_trials(options: StoredStudyOptions, as_json: JsonFlag = False) -> None:
    """List a study's trials, also while it runs."""
    from evohpo.cli.api.listing import list_trials
    from evohpo.cli.terminal.answers import print_trials

    print_trials(list_trials(options), as_json)


def handle_recommend(options: RecommendOptions, as_json: JsonFlag = False) -> None:
    """Print a study's recommended parameters, or write them to a file."""
    from evohpo.cli.api.recommend import recommend
    from evohpo.cli.terminal.answers import print_recommendations

    print_recommendations(recommend(options), as_json)


def handle_report(options: ReportOptions) -> None:
    """Write a study's report as one HTML file."""
    from evohpo.cli.api.result import write_report
    from evohpo.cli.studies.database import silence_optuna
    from evohpo.cli.terminal.output import print_result

    silence_optuna()
    print_result(str(write_report(options)))


def handle_predict(options: PredictOptions, as_json: JsonFlag = False) -> None:
    """Apply a study's model to new data, and score it where there are labels."""
    from evohpo.cli.api.predict import predict
    from evohpo.cli.terminal.results import print_prediction

    _configure_environment()
    print_prediction(predict(options), options.output is None, as_json)


def handle_export(options: ExportOptions) -> None:
    """Write a study's model for others, as ONNX or in its own format, with no sample's hash."""
    from evohpo.cli.api.models import export_model
    from evohpo.cli.terminal.output import print_result

    _configure_environment()
    print_result(str(export_model(options)))


def handle_dashboard(options: DashboardOptions) -> None:
    """Serve the studies in optuna-dashboard, to this machine only."""
    from evohpo.cli.api.dashboard import HOST, create_dashboard_server
    from evohpo.cli.studies.database import silence_optuna
    from evohpo.cli.terminal.output import print_message

    silence_optuna()
    with create_dashboard_server(options) as server:
        print_message(f"The dashboard is at http://{HOST}:{options.port}/ (Ctrl-C stops it).")
        server.serve_forever()


def _configure_environment() -> None:
    """The model's family is not known before its file is read."""
    for family in FAMILIES:
        os.environ.update(family.build_environment())


COMMANDS: dict[str, Callable[..., None]] = {
    "study": handle_study,
    "inspect": handle_inspect,
    "studies": handle_studies,
    "trials": handle_trials,
    "recommend": handle_recommend,
    "compare": handle_compare,
    "report": handle_report,
    "predict": handle_predict,
    "export": handle_export,
    "dashboard": handle_dashboard,
}
