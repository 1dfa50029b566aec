"""The files that a command names, directly or through a shell script."""

import ast
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from evohpo.cli.problems.modules import find_module_file

SHELL_SUFFIXES, SHELL_HEADER = (
    (".sh", ".bash", ".zsh", ".sbatch", ".slurm"),
    re.compile(rb"#!.*sh\b"),
)
TOKEN = re.compile(r"""[^\s"'`=,;|&()<>{}$]+|>""")
# The path after one of these is an output, not an input.
OUTPUT_MARKER = re.compile(
    r">|tee|-o|-*(?:[\w.-]*[._-])?(?:out|output|save|log|result)s?(?:[_-]?(?:file|path|to|json|csv))?"
)
HYDRA_FLAGS = ("--config-path", "-cp", "--config-dir", "-cd")


@dataclass
class NamedFiles:
    # Those that are fingerprinted as code.
    scripts: list[Path] = field(default_factory=list)
    # Every other file, and Hydra's config directories.
    others: list[Path] = field(default_factory=list)
    shell_scripts: list[Path] = field(default_factory=list)

    @classmethod
    def find(cls, arguments: list[str], texts: list[str]) -> "NamedFiles":
        """`texts` can name files too, as a config template and the space's choices do."""
        files = cls()
        files._add_tokens([token for text in arguments for token in _tokenize(text)], [Path()])
        for text in texts:
            files._add_tokens(_tokenize(text), [Path()])
        return files

    def _add_tokens(self, tokens: list[str], directories: list[Path]) -> None:
        for previous, token in zip(["", *tokens], tokens, strict=False):
            if previous == "cd":
                directories = [*directories, *_find_paths(token, directories, os.path.isdir)]
            elif previous in HYDRA_FLAGS:
                bases = [*directories, *(script.parent for script in self.scripts)]
                self.others += _find_paths(token, bases, os.path.isdir)
            elif previous in ("-m", "--module") and (module := find_local_module(token)):
                self._add_file(module, directories)
            elif not OUTPUT_MARKER.fullmatch(previous) or token.endswith(".py"):
                for path in _find_paths(token, directories, os.path.isfile):
                    self._add_file(path, directories)

    def _add_file(self, path: Path, directories: list[Path]) -> None:
        program = shutil.which(path.name)
        is_installed = program and path.samefile(program) and not path.is_relative_to(Path.cwd())
        if path in self.scripts or path in self.others or not os.access(path, os.R_OK):
            return
        if path.suffix == ".py":
            self.scripts.append(path)
            self.others += _find_hydra_directories(path)
        elif _is_shell_script(path) and not is_installed:
            self.others.append(path)
            self.shell_scripts.append(path)
            text = re.sub(r"(?m)(^|\s)#.*", "", path.read_text(errors="replace"))
            self._add_tokens(_tokenize(text), [*directories, path.parent])
        elif not is_installed and not path.name.startswith("python"):
            self.others.append(path)


def find_local_module(name: str) -> Path | None:
    path = find_module_file(f"{name}.__main__") or find_module_file(name)
    return path if path and path.is_relative_to(Path.cwd()) else None


def _tokenize(text: str) -> list[str]:
    """A file name with spaces is a whole argument, a whole value, or in quotes."""
    spaced = [text.rpartition("=")[2], *re.findall(r"""["']([^"'\n]* [^"'\n]*)["']""", text)]
    return [*TOKEN.findall(text), *(name for name in spaced if " " in name)]


def _find_paths(token: str, directories: list[Path], exists: Callable[[Path], bool]) -> list[Path]:
    """$DIR/train.py and $(dirname "$0")/train.py leave a token whose start is unknown."""
    for name in dict.fromkeys([token, token.partition("/")[2]]):
        for directory in reversed(directories) if name else []:
            if exists(directory / name):
                return [(directory / name).resolve()]
    return []


def _is_shell_script(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix in SHELL_SUFFIXES or bool(SHELL_HEADER.match(file.read(100)))


def _find_hydra_directories(script: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):
        if b"hydra" not in (source := script.read_bytes()):
            return
        for call in ast.walk(ast.parse(source)):
            name = ast.unparse(call.func) if isinstance(call, ast.Call) else ""
            if isinstance(call, ast.Call) and name.endswith(("main", "initialize")):
                nodes = [
                    *call.args[:1],
                    *(k.value for k in call.keywords if k.arg == "config_path"),
                ]
                texts = [n.value for n in nodes if isinstance(n, ast.Constant)]
                for directory in (script.parent / t for t in texts if isinstance(t, str)):
                    # The script's own directory contains unrelated files, such as Hydra's outputs.
                    is_own = script.is_relative_to(directory.resolve())
                    paths = sorted(directory.glob("*.y*ml")) if is_own else [directory]
                    yield from (path.resolve() for path in paths if path.exists())
