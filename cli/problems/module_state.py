"""Sending a callable's workers what its caller has set on the user's other modules.

A worker imports those modules anew, and would otherwise lose `config.SCALE = 100`.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from evohpo.cli.problems.code_fingerprint import OWN_PACKAGES, is_installed_file
from evohpo.cli.problems.value_fingerprint import compute_value_fingerprint
from evohpo.objectives.errors import InputError

DYNAMIC_ACCESS_NAMES = {"getattr", "vars", "globals", "__dict__"}
ARGUMENT_NAMES = {"argv", "parse_args", "parse_known_args"}
MAX_VISITED_ITEMS = 1000


@dataclass
class ModuleState:
    # By "module:" or "module:Class", the attributes to set.
    values: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Likewise, the type of each value that cannot be pickled.
    unsent_types: dict[str, dict[str, str]] = field(default_factory=dict)

    def restore(self) -> None:
        for path, values in self.values.items():
            module_name, _, class_name = path.partition(":")
            owner = resolve_name(path) if class_name else import_module(module_name)
            for name, type_name in self.unsent_types[path].items():
                # A lock or a client that the import creates is equivalent to the caller's.
                if type(getattr(owner, name, None)).__name__ != type_name:
                    raise InputError(
                        f"Cannot send {module_name}.{name}, a {type_name}, to a worker process. "
                        "Create it inside the objective, or when its module is imported."
                    )
            for name, value in values.items():
                setattr(owner, name, value)


def find_user_file(module_name: str) -> Path | None:
    file_name = getattr(sys.modules.get(module_name), "__file__", None)
    is_own = module_name.partition(".")[0] in OWN_PACKAGES
    return _resolve_user_file(file_name) if isinstance(file_name, str) and not is_own else None


@lru_cache(4096)
def _resolve_user_file(file_name: str) -> Path | None:
    path = Path(file_name).resolve()
    return path if path.suffix == ".py" and path.is_file() and not is_installed_file(path) else None


def capture_module_state(function: Any, own_module: str) -> tuple[ModuleState, dict[str, str]]:
    """Return the state, and a hash of each part of it that `function` can read."""
    usage, state, digests = _Usage(own_module), ModuleState(), {}
    usage.add_callable(function)
    reads_everything = bool(usage.names & DYNAMIC_ACCESS_NAMES)
    for path, owner in _list_owners(usage.modules - {own_module, "__main__"}):
        values = state.values.setdefault(path, {})
        unsent_types = state.unsent_types.setdefault(path, {})
        for name, value in _list_data_attributes(owner):
            is_read = reads_everything or name in usage.names
            try:
                cloudpickle.dump(value, SimpleNamespace(write=lambda chunk: None))
            # A value's own __reduce__ can raise anything.
            except Exception:
                unsent_types |= {name: type(value).__name__} if is_read else {}
                continue
            values[name] = value
            if is_read:
                key = f"{path.replace(':', '.').rstrip('.')}.{name}"
                digests[key] = compute_value_fingerprint(value, own_module)
    if usage.names & ARGUMENT_NAMES:
        digests["sys.argv"] = compute_value_fingerprint(sys.argv[1:], own_module)
    return state, digests


def _list_owners(module_names: set[str]) -> Iterator[tuple[str, Any]]:
    for module_name in sorted(module_names):
        yield f"{module_name}:", sys.modules[module_name]
        for name, value in vars(sys.modules[module_name]).items():
            # An enumeration's members cannot be set again.
            if type(value) is type and (value.__module__, value.__qualname__) == (
                module_name,
                name,
            ):
                yield f"{module_name}:{name}", value


def _list_data_attributes(owner: Any) -> Iterator[tuple[str, Any]]:
    """Everything but modules, descriptors, and definitions bound to their own names."""
    for name, value in list(vars(owner).items()):
        is_definition = isinstance(value, ModuleType) or (
            (callable(value) or hasattr(type(value), "__get__"))
            and getattr(value, "__name__", name) == name
            and (hasattr(value, "__name__") or hasattr(type(value), "__get__"))
            and getattr(value, "__module__", None) != "__main__"
        )
        if not is_definition and not name.startswith(("__", "_abc")):
            yield name, value


class _Usage:
    """The user's modules that a callable can reach, and every name that their code mentions."""

    def __init__(self, own_module: str) -> None:
        self._own_module = own_module
        self.names: set[str] = set()
        self.modules: set[str] = set()
        self._visited: dict[int, object] = {}

    def add_callable(self, function: object) -> None:
        self._visit(function)
        previous_count = 0
        while previous_count < len(self._visited):
            previous_count = len(self._visited)
            for name in list(self.names):
                self._visit(sys.modules.get(name))  # An import inside a function.
                for module_name in list(self.modules):
                    self._visit(vars(sys.modules[module_name]).get(name))

    def _visit(self, value: Any) -> None:
        if id(value) in self._visited:
            return
        self._visited[id(value)] = value
        children: list[Any] = []
        if isinstance(value, ModuleType):
            self.modules |= {value.__name__} if find_user_file(value.__name__) else set()
        elif isinstance(value, CodeType):
            self.names.update(value.co_names)
            children = [constant for constant in value.co_consts if isinstance(constant, CodeType)]
        elif isinstance(value, partial):
            children = [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, MethodType):
            children = [value.__func__, value.__self__]
        elif isinstance(value, dict | list | tuple):
            children = list(value.values() if isinstance(value, dict) else value)[
                :MAX_VISITED_ITEMS
            ]
        elif isinstance(value, property | classmethod | staticmethod):
            children = [value.fget if isinstance(value, property) else value.__func__]
        else:
            children = self._list_members(value)
        for child in children:
            self._visit(child)

    def _list_members(self, value: Any) -> list[Any]:
        definition = value if isinstance(value, FunctionType | type) else type(value)
        module_name = definition.__module__ or ""
        members = [getattr(value, "__dict__", {}).get("__wrapped__")]
        if module_name not in (self._own_module, "__main__") and not find_user_file(module_name):
            return members
        self.modules |= {module_name} & sys.modules.keys()
        if not isinstance(value, FunctionType):
            bases = value.__bases__ if isinstance(value, type) else [definition]
            return [*members, *bases, *getattr(value, "__dict__", {}).values()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # The variable has no value yet.
                members.append(cell.cell_contents)
        self._visit(value.__code__)
        global_values = [value.__globals__[n] for n in self.names & value.__globals__.keys()]
        return [*members, *global_values, value.__defaults__, value.__kwdefaults__]
