"""Reading a table or a set of images as a study would, without training on it."""

from pkgutil import resolve_name

from evohpo.cli.common import registry
from evohpo.cli.common.options import InspectOptions
from evohpo.cli.problems.built_in import call_with_options
from evohpo.objectives.base import DataSummary
from evohpo.objectives.errors import require_extra


def inspect_data(options: InspectOptions) -> DataSummary:
    registry.check_name("objective", options.objective, registry.INSPECTORS)
    if options.objective == "xray":
        require_extra("xray", "pandas", "sklearn", "pydicom", "pooch")
    arguments = options.objective_arguments
    arguments.pop("decision_threshold", None)  # It changes nothing about the reading.
    inspector = resolve_name(registry.INSPECTORS[options.objective])
    summary: DataSummary = call_with_options(inspector, arguments, options.objective)
    return summary
