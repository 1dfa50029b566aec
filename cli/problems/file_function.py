"""A user's function, named as FILE.py:FUNCTION or MODULE:FUNCTION."""

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from evohpo.cli.common.files import hash_file
from evohpo.cli.problems.code_fingerprint import SourceFiles, compute_code_fingerprint
from evohpo.cli.problems.modules import find_module_file, locate_module
from evohpo.cli.problems.objective_options import (
    bind_objective_options,
    get_option_settings,
    mask_options,
    record_option_inputs,
)
from evohpo.cli.problems.protocol import ObjectiveFunction, Problem, StoredIdentity
from evohpo.cli.problems.tracebacks import describe_exception
from evohpo.objectives.errors import InputError


class FileFunctionProblem(Problem):
    """Only workers import the file, so the main process runs none of the user's code."""

    def __init__(self, location: str, function_name: str, options: dict[str, str]) -> None:
        super().__init__()
        self._module_name = None if location.endswith(".py") else location
        path = find_module_file(location) if self._module_name else Path(location)
        if path is None:
            raise InputError(f"There is no module {location!r}, here or among those installed.")
        if not path.is_file():
            raise InputError(f"There is no file at {path}.")
        self._path, self._function_name, self._options = path.resolve(), function_name, options
        self._sources = SourceFiles([self._path])
        self.name = self._path.stem
        self.fingerprint = self._build_fingerprint(self._sources.digests[0])
        record_option_inputs(self, options)
        self.input_paths = [*self._sources.paths, *self.named_inputs]

    @property
    def code_fingerprint(self) -> str:
        return self.fingerprint

    def get_scoring_settings(self, database_directory: Path) -> dict[str, Any]:
        path = str(self._path)
        with suppress(ValueError):  # On Windows, no relative path leads to another drive.
            path = os.path.relpath(path, database_directory)
        return {"objective": f"{path}:{self._function_name}", **get_option_settings(self._options)}

    def is_same_objective(self, stored: StoredIdentity, database_directory: Path) -> bool:
        """The database or the whole project may have moved."""
        relative_path, _, function_name = stored.scoring["objective"].rpartition(":")
        if (Path(relative_path).name, function_name) != (self._path.name, self._function_name):
            return False
        if mask_options(stored.scoring.get("objective_options", {})) != mask_options(self._options):
            return False
        absolute_paths = map(Path, stored.input_paths[:1])
        existing = [p for p in [database_directory / relative_path, *absolute_paths] if p.exists()]
        # Two copies of one script may read different data, so they are different objectives.
        return not existing or any(map(self._path.samefile, existing))

    def has_same_code(self, stored: StoredIdentity) -> bool:
        if stored.fingerprint_version == 1:
            return stored.fingerprint == hash_file(self._path)[:16]
        if stored.fingerprint_version == 2:
            digest = compute_code_fingerprint(self._path, is_version2=True).digest
            return stored.fingerprint == self._build_fingerprint(digest)
        return super().has_same_code(stored)

    def _build_fingerprint(self, code_digest: str) -> str:
        return code_digest

    def check_unchanged(self) -> None:
        self._sources.check_unchanged()

    def prepare_worker(self) -> tuple[ObjectiveFunction, str]:
        self.check_unchanged()
        return bind_objective_options(self._load_function(), self._options), ""

    def _load_function(self) -> ObjectiveFunction:
        try:
            module = self._import_module()
        except (Exception, SystemExit) as error:
            raise InputError(f"Cannot import {self._path}: {describe_exception(error)}") from None
        with suppress(AttributeError):
            if callable(function := attrgetter(self._function_name)(module)):
                return function  # type: ignore[no-any-return]
        members = vars(module).items()
        defined = [n for n, v in members if getattr(v, "__module__", None) == module.__name__]
        raise InputError(
            f"{self._path} has no function {self._function_name!r}. It has: {', '.join(defined)}."
        )

    def _import_module(self) -> ModuleType:
        """The search path and arguments are those of `python FILE.py`, or of `python -m MODULE`."""
        root, name = locate_module(self._path, self._module_name)
        sys.path[:0] = [str(root), str(Path.cwd() if self._module_name else self._path.parent)]
        sys.argv = [str(self._path)]
        is_in_package = root != self._path.parent and "." not in self._path.stem
        if is_in_package and (self._module_name or name.partition(".")[0] not in sys.modules):
            return import_module(name)
        name = f"{self.name}_objective" if self.name in sys.modules else self.name
        spec = spec_from_file_location(name, self._path)
        assert spec and spec.loader
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module
