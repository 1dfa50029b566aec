"""A Keras network on a table."""

from evohpo.objectives.errors import require_extra

require_extra("heart", "tensorflow", "keras", "pandas", "sklearn")
