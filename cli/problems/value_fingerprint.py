"""A hash of a callable and the values that it captures, equal in every process.

A pickle's own bytes also hold line numbers, class ids and the arbitrary order of sets.
"""

import dis
import hashlib
import pickle
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle


def compute_value_fingerprint(value: object, module_name: str) -> str:
    """Functions and classes of `module_name` count by their code, and others by their name."""
    return _hash_value(value, module_name, set())[:16]


def _hash_value(value: object, module_name: str, visited: set[int]) -> str:
    digest = hashlib.sha256()
    _FingerprintPickler(SimpleNamespace(write=digest.update), module_name, visited).dump(value)
    return digest.hexdigest()


class _FingerprintPickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, module_name: str, visited: set[int]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._module_name, self._visited = module_name, visited

    def persistent_id(self, value: Any) -> str | None:
        """Replace each value whose pickle would differ between processes."""
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, set | frozenset):
            return " ".join(sorted(map(self._hash, value)))
        if isinstance(value, CodeType):
            return self._hash([value.co_code, value.co_names, value.co_consts])
        if isinstance(value, FunctionType | type):
            return self._hash_definition(value)
        if type(value).__module__ == "torch" and hasattr(value, "numpy"):
            # A tensor's pickle names its memory address.
            return self._hash(value.detach().cpu().double().numpy())
        return None

    def _hash(self, value: object) -> str:
        return _hash_value(value, self._module_name, self._visited)

    def _hash_definition(self, definition: FunctionType | type) -> str:
        name = f"{definition.__module__}.{definition.__qualname__}"
        is_local = "<" in definition.__qualname__ or getattr(definition, "__closure__", None)
        is_imported = definition.__module__ not in (self._module_name, "__main__") and not is_local
        if is_imported or id(definition) in self._visited:
            return name
        self._visited.add(id(definition))
        if isinstance(definition, type):
            members = {k: v for k, v in vars(definition).items() if _is_user_member(k, v)}
            return self._hash([definition.__bases__, members])
        code = definition.__code__
        constants = [c for c in code.co_consts if c is not None and c is not definition.__doc__]
        global_names = sorted(set(_list_names(code)) & definition.__globals__.keys())
        return self._hash(
            [
                [code.co_code, code.co_names, constants],
                [definition.__defaults__, definition.__kwdefaults__],
                list(_read_closure(definition)),
                {name: definition.__globals__[name] for name in global_names},
            ]
        )


def _is_user_member(name: str, value: object) -> bool:
    return isinstance(value, FunctionType) or not name.startswith(("__", "_abc"))


def _list_names(code: CodeType) -> Iterator[str]:
    """The globals that `code` and its nested functions read."""
    instructions = dis.get_instructions(code)
    yield from (i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_names(constant)


def _read_closure(function: FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
