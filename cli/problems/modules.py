"""Finding a user's module, and its package, without running any of its code."""

import ast
from importlib.machinery import PathFinder
from importlib.util import find_spec
from itertools import takewhile
from pathlib import Path


def find_module_file(dotted_name: str) -> Path | None:
    """Search the working directory first, as `python -m` does."""
    first_name, *other_names = dotted_name.split(".")
    if not all(map(str.isidentifier, [first_name, *other_names])):
        return None
    spec = PathFinder.find_spec(first_name, [str(Path.cwd())])
    if not spec or not spec.origin:
        spec = find_spec(first_name) or spec
    locations = list(spec.submodule_search_locations or []) if spec else []
    origin = spec.origin if spec else None
    for name in other_names:
        paths = [Path(location, name) for location in locations]
        files = [file for path in paths for file in (path / "__init__.py", path.with_suffix(".py"))]
        origin = next((str(file) for file in files if file.is_file()), None)
        locations = list(map(str, paths))
    return Path(origin).resolve() if origin and origin.endswith(".py") else None


def locate_module(path: Path, dotted_name: str | None = None) -> tuple[Path, str]:
    """Return the directory from which `path` is imported, and its dotted name."""
    module_path = path.parent if path.name == "__init__.py" else path.with_suffix("")
    if dotted_name:
        return module_path.parents[dotted_name.count(".")], dotted_name
    packages = takewhile(lambda parent: (parent / "__init__.py").is_file(), module_path.parents)
    # A namespace package has no `__init__.py`, and only relative imports reveal it.
    depth = max(len(list(packages)), _get_relative_level(path) - (module_path == path.parent))
    root = module_path.parents[min(depth, len(module_path.parents) - 1)]
    return root, ".".join(module_path.relative_to(root).parts)


def _get_relative_level(path: Path) -> int:
    try:
        nodes = ast.walk(ast.parse(path.read_bytes()))
    except (SyntaxError, ValueError):
        return 0  # The worker reports it.
    return max((node.level for node in nodes if isinstance(node, ast.ImportFrom)), default=0)
