"""A hash of an objective's code, which ignores comments, docstrings and formatting."""

import ast
import hashlib
import json
import site
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from evohpo.cli.problems.modules import locate_module
from evohpo.objectives.errors import InputError

FINGERPRINT_VERSION = 1
# A study must resume after an upgrade, even where evohpo is installed from a checkout.
OWN_PACKAGES = {"evohpo", "evosampler"}
# These fields do not affect behavior.
IGNORED_FIELDS = {"ctx", "kind", "type_comment", "type_ignores"}
IMPORT_FUNCTIONS = {"import_module", "__import__"}
# Their keywords are a study's options, so a script can raise `n_trials` and still resume.
API_FUNCTIONS = {"run_study", "compare_samplers"}


@dataclass(frozen=True)
class CodeFingerprint:
    digest: str
    # The modification time of each file that the digest covers.
    modification_times: dict[Path, int]

    def has_modified_files(self) -> bool:
        times = self.modification_times
        return any(not p.exists() or p.stat().st_mtime_ns != time for p, time in times.items())


class SourceFiles:
    """Entry files, and the modules that they import, which must not change while a study runs."""

    def __init__(self, entry_files: list[Path]) -> None:
        self._fingerprints = {path: compute_code_fingerprint(path) for path in entry_files}
        self.digests = [code.digest for code in self._fingerprints.values()]
        self.paths = [p for code in self._fingerprints.values() for p in code.modification_times]

    def check_unchanged(self) -> None:
        """A later import, or a replaced worker, would mix the new code's trials with the old."""
        for path, original in self._fingerprints.items():
            if not original.has_modified_files():
                continue
            code = compute_code_fingerprint(path) if path.is_file() else None
            if code is None or code.digest != original.digest:
                raise InputError(
                    f"{path.name}, or a module that it imports, was edited while the study ran. "
                    "Undo the edit to resume, or give --allow-code-change."
                )
            self._fingerprints[path] = code


def compute_code_fingerprint(entry_file: Path, is_version2: bool = False) -> CodeFingerprint:
    """Cover `entry_file` and the modules that it imports from outside the installed packages.

    Imports are resolved statically, so that none of the user's code runs. Format 2 ignored the
    keywords of any call with the name of one of our functions.
    """
    trees: dict[str, Any] = {}
    modification_times = {}
    import_root, module_name = locate_module(entry_file)
    packages = [
        import_root.joinpath(*module_name.split(".")[:n])
        for n in range(1, module_name.count(".") + 1)
    ]
    initializers = [(package.name, package / "__init__.py") for package in packages]
    pending = [("", entry_file), *(item for item in initializers if item[1].is_file())]
    while pending:
        name, path = pending.pop(0)
        if path in modification_times:
            continue
        modification_times[path] = path.stat().st_mtime_ns
        source = path.read_bytes()
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):
            trees[name] = source.hex()  # The worker reports the error, if it imports the file.
            continue
        api_names = _list_api_names(tree)
        for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
            is_named_alike = is_version2 and _get_function_name(call) in API_FUNCTIONS
            if is_named_alike or (
                not is_version2 and api_names and ast.unparse(call.func) in api_names
            ):
                call.keywords = []
        trees[name] = _serialize_node(tree)
        pending += _find_imported_files(tree, path, name, [import_root, entry_file.parent])
    text = json.dumps({"version": FINGERPRINT_VERSION, "modules": trees}, sort_keys=True)
    return CodeFingerprint(hashlib.sha256(text.encode()).hexdigest()[:16], modification_times)


def is_installed_file(path: Path) -> bool:
    directories = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
    is_in_site = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    # On Windows, the site directories include the environment's root.
    return is_in_site or any(path.is_relative_to(d) for d in directories if d != sys.prefix)


def _list_api_names(tree: ast.AST) -> set[str]:
    """The names by which a module can call API_FUNCTIONS."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            packages = [
                alias.asname or alias.name for alias in node.names if alias.name == "evohpo"
            ]
            names |= {f"{package}.{name}" for package in packages for name in API_FUNCTIONS}
        elif isinstance(node, ast.ImportFrom) and node.module == "evohpo":
            names |= {a.asname or a.name for a in node.names if a.name in API_FUNCTIONS}
            names |= API_FUNCTIONS if node.names[0].name == "*" else set()
    return names


def _serialize_node(node: Any) -> Any:
    """Empty fields are omitted, since Python versions differ in which of them exist."""
    if isinstance(node, list):
        return [_serialize_node(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ["Constant", ascii(node.value)]
    if not isinstance(node, ast.AST):
        return node
    fields = {n: _serialize_node(v) for n, v in ast.iter_fields(node) if n not in IGNORED_FIELDS}
    return [type(node).__name__, {n: v for n, v in fields.items() if v not in (None, [])}]


def _is_docstring(node: Any) -> bool:
    is_constant = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_constant and isinstance(node.value.value, str)


def _find_imported_files(
    tree: ast.AST, path: Path, importer: str, roots: list[Path]
) -> Iterator[tuple[str, Path]]:
    for level, dotted_name in _list_imports(tree):
        parts = list(filter(None, dotted_name.split(".")))
        if not parts or level >= len(path.parents) or (not level and parts[0] in OWN_PACKAGES):
            continue
        if level:
            spec = PathFinder.find_spec(parts[0], [str(path.parents[level - 1])])
        else:
            spec = _find_top_level_spec(parts[0], roots)
        prefix = importer + "." * level if level else ""
        for depth in range(1, len(parts) + 1):
            if spec is None or (spec.origin and is_installed_file(Path(spec.origin))):
                break
            if spec.origin and spec.origin.endswith(".py"):
                yield prefix + ".".join(parts[:depth]), Path(spec.origin).resolve()
            locations = list(spec.submodule_search_locations or [])
            spec = PathFinder.find_spec(parts[depth], locations) if depth < len(parts) else None


def _list_imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Yield each import's relative level and dotted name, inside functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}") for alias in node.names)
        elif isinstance(node, ast.Call) and _get_function_name(node) in IMPORT_FUNCTIONS:
            yield from ((0, str(a.value)) for a in node.args[:1] if isinstance(a, ast.Constant))


def _get_function_name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", getattr(call.func, "id", "")))


def _find_top_level_spec(name: str, roots: list[Path]) -> ModuleSpec | None:
    local_spec = PathFinder.find_spec(name, list(map(str, roots)))
    if local_spec and local_spec.origin:
        return local_spec
    if name in sys.stdlib_module_names or name == "__main__":
        return None
    if spec := find_spec(name) or local_spec:
        return spec
    # Scripts often add a nearby directory to `sys.path` before they import from it.
    root = roots[-1]
    nearby = [*root.parents[:2], *_list_subdirectories(root), *_list_subdirectories(root.parent)]
    nearby.append(Path.cwd())
    return PathFinder.find_spec(name, list(map(str, nearby)))


def _list_subdirectories(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("[!.]*/") if path.is_dir())
