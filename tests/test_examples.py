"""Each example ends by printing its result."""

import runpy
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED = {
    "conditional_pruning": (0.92, 1),
    "from_optunahub": (0, 0.01),
    "one_line_swap": (0, 0.1),
    "tune_keras": (0.1, 0.8),
    "tune_pytorch": (0, 0.05),
    "tune_scikit_learn": (0.95, 1),
    "two_objectives": (5.47, 8),
    "warm_start": (0, 0.1),
}


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_example(example, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example), run_name="__main__")
    printed = capsys.readouterr().out
    low, high = EXPECTED[example.stem]
    assert low <= float(printed.split()[-1]) <= high


@pytest.mark.slow
def test_notebook_outputs_predictions_and_figure_from_dataframe(tmp_path):
    notebook = nbformat.read(EXAMPLES / "table_study.ipynb", as_version=4)
    NotebookClient(notebook, timeout=300).execute(cwd=str(tmp_path))
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    streams = "".join(output.get("text", "") for output in outputs)
    displayed = [output["data"] for output in outputs if "data" in output]
    assert "\r" in streams  # The progress bar.
    assert any("Test accuracy" in data.get("text/plain", "") for data in displayed)
    assert any("p(diagnosis=malignant)" in data.get("text/html", "") for data in displayed)
    assert any("application/vnd.plotly.v1+json" in data for data in displayed)
    assert "Best value" in displayed[-1]["text/plain"]
