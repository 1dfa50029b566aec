"""The examples in the docstrings and in the manual run as they are written."""

import doctest
import importlib
import inspect
import pkgutil
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PUBLIC_MODULES = [
    "evosampler",
    "evosampler.keras_tuner",
    "evosampler.plots",
    "evohpo.objectives.heart",
    "evohpo.objectives.heart.hypermodel",
    "evohpo.objectives.xray",
]
PUBLIC = [
    f"{module}:{name}"
    for module in PUBLIC_MODULES
    for name in importlib.import_module(module).__all__
    if inspect.isclass(getattr(importlib.import_module(module), name))
]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*PUBLIC, "evohpo:run_study", "evosampler:lineage", "evosampler.plots"]
)
def test_a_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    documented = pkgutil.resolve_name(name)
    names = dict(vars(inspect.getmodule(documented)))
    example = doctest.DocTestParser().get_doctest(documented.__doc__, names, name, None, None)
    result = doctest.DocTestRunner().run(example)
    assert result.attempted
    assert not result.failed


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_names_every_argument(name):
    documented = pkgutil.resolve_name(name)
    arguments = inspect.signature(documented).parameters
    assert [argument for argument in arguments if f"{argument}:" not in documented.__doc__] == []


@pytest.mark.parametrize("page", ["README.md", "docs/api.md", "docs/python.md"])
def test_a_pages_first_snippet_finds_the_optimum(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[1], names)
    assert names["study"].best_params["x"] == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_a_pages_links_resolve(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    for file, anchor in re.findall(r"\]\(([\w./]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"(?m)^#+ (.+)", (page.parent / (file or page.name)).read_text())
        assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
