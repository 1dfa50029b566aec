"""Running one study for each sampler and seed, and comparing them."""

from collections.abc import Iterable

import optuna

from evohpo.cli.api.planning import apply_sweep_metric, build_request, open_runner
from evohpo.cli.common.errors import convert_storage_errors, require_optuna_5
from evohpo.cli.common.events import Callback, combine_callbacks
from evohpo.cli.common.options import CompareOptions
from evohpo.cli.reporting.comparison import Comparison, compare_studies
from evohpo.cli.reporting.comparison_files import check_comparison_suffix, write_comparison
from evohpo.cli.reporting.dashboard import DashboardFigures
from evohpo.cli.studies.output_guard import check_output_path
from evohpo.cli.studies.search import parse_sampler_variants


@convert_storage_errors()
def compare_samplers(options: CompareOptions, callbacks: Iterable[Callback]) -> Comparison:
    require_optuna_5()
    options = apply_sweep_metric(options)
    variants = parse_sampler_variants(options.sampler_names, options.sampler_option or [])
    studies: dict[str, list[optuna.Study]] = {label: [] for label in variants}
    with open_runner(options, combine_callbacks([*callbacks, DashboardFigures()])) as runner:
        problem = runner.problem
        if options.output:
            check_output_path(options.output, runner.database, runner.storage, problem.input_paths)
            check_comparison_suffix(options.output)
        for seed in range(options.seed, options.seed + options.n_seeds):
            for label, variant in variants.items():
                request = build_request(options, variant, seed)
                studies[label].append(runner.run_study(request, is_timeout_total=True))
        comparison = compare_studies(
            studies, runner.budget.total, options.timeout, options.trainings
        )
    if options.output:
        write_comparison(comparison, problem.name, options.output)
    return comparison
