"""Reading a table or a set of images as a study would, without training on it."""

from pkgutil import resolve_name

from evohpo.cli.common import registry
from evohpo.cli.common.options import InspectOptions
from evohpo.cli.problems.built_in import call_with_options, translate_notes
from evohpo.objectives.base import DataSummary
from evohpo.objectives.errors import require_extra
from evohpo.objectives.families import get_family


def inspect_data(options: InspectOptions) -> DataSummary:
    family = get_family(options.objective)
    registry.check_name("objective to inspect", options.objective, family.inspectors)
    require_extra(*family.reader_extra)
    arguments = options.objective_arguments
    arguments.pop("decision_threshold", None)  # It changes nothing about the reading.
    inspector = resolve_name(family.inspectors[options.objective])
    return translate_notes(call_with_options(inspector, arguments, options.objective))
