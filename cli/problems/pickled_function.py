"""A callable from the caller's process: a function, a closure, a lambda or an object."""

import hashlib
import inspect
import pickle
import sys
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle

from evohpo.cli.problems.file_function import FileFunctionProblem
from evohpo.cli.problems.module_state import ModuleState, capture_module_state, find_user_file
from evohpo.cli.problems.objective_options import (
    bind_objective_options,
    get_option_settings,
    record_option_inputs,
)
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem
from evohpo.cli.problems.value_fingerprint import compute_value_fingerprint
from evohpo.objectives.errors import InputError

# cloudpickle's registry of modules to pickle by value is global.
_registry_lock = threading.Lock()


@dataclass(frozen=True)
class PickledFunction:
    name: str
    contents: bytes
    # A hash of the values that the callable has captured.
    fingerprint: str
    # The user's file that defines it, if there is one.
    path: Path | None
    module_search_path: list[str]
    arguments: list[str]
    # The hashes of what it reads of the user's other modules.
    input_digests: dict[str, str]

    def load_problem(self, options: dict[str, str]) -> Problem:
        return (SourceFunctionProblem if self.path else InMemoryProblem)(self, options)

    def unpickle(self) -> ObjectiveFunction:
        sys.path[:0] = self.module_search_path
        sys.argv = self.arguments
        contents: tuple[ObjectiveFunction, ModuleState] = pickle.loads(self.contents)
        function, state = contents
        state.restore()
        return function


def pickle_function(function: ObjectiveFunction) -> PickledFunction:
    """The function's own module goes by value, so that workers see its globals as they are now."""
    definition = _get_definition(function)
    module = sys.modules.get(definition.__module__)
    path = find_user_file(definition.__module__ or "")
    with _registry_lock:
        is_registered = definition.__module__ in cloudpickle.list_registry_pickle_by_value()
        needs_registration = module is not None and path is not None and not is_registered
        if needs_registration:
            cloudpickle.register_pickle_by_value(module)
        try:
            state, input_digests = capture_module_state(function, definition.__module__)
            contents = cloudpickle.dumps((function, state))
            fingerprint = compute_value_fingerprint(function, definition.__module__)
        except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
            raise InputError(
                f"Cannot send the objective to a worker process: {error}. Create that value inside "
                'the function, or give the objective as "FILE.py:FUNCTION".'
            ) from None
        finally:
            if needs_registration:
                cloudpickle.unregister_pickle_by_value(module)
    name = definition.__name__.strip("<>")
    return PickledFunction(
        name, contents, fingerprint, path, list(map(str, sys.path)), sys.argv, input_digests
    )


class SourceFunctionProblem(FileFunctionProblem):
    """Its identity is its file's code, and the values that it has captured."""

    def __init__(self, function: PickledFunction, options: dict[str, str]) -> None:
        self._function = function
        super().__init__(str(function.path), function.name, options)
        self.input_digests = function.input_digests

    def _build_fingerprint(self, code_digest: str) -> str:
        return hashlib.sha256(f"{code_digest} {self._function.fingerprint}".encode()).hexdigest()[
            :16
        ]

    def _load_function(self) -> ObjectiveFunction:
        return self._function.unpickle()


class InMemoryProblem(Problem):
    """A callable with no file, as in a notebook. It resumes only under an explicit study name."""

    is_resumable_without_name = False

    def __init__(self, function: PickledFunction, options: dict[str, str]) -> None:
        super().__init__()
        self._function, self._options = function, options
        self.name = function.name
        self.fingerprint = function.fingerprint
        self.input_digests = function.input_digests
        record_option_inputs(self, options)
        self.input_paths = list(self.named_inputs)

    @property
    def code_fingerprint(self) -> str:
        return self.fingerprint

    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        return {"objective": f":{self.name}", **get_option_settings(self._options)}

    def prepare_worker(self) -> tuple[ObjectiveFunction, str]:
        return bind_objective_options(self._function.unpickle(), self._options), ""


def _get_definition(function: Any) -> Any:
    """The function, or the class of the callable object, under any partials and decorators."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return _get_definition(function.func)
    return function if inspect.isroutine(function) else type(function)
