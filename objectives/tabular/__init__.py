"""A Keras network on a table. Only training and prediction import the framework."""

from evohpo.objectives.errors import require_extra

require_extra("tables", "pandas", "sklearn")
