"""Optuna's own suites for an importance evaluator."""

import pytest

from evosampler import SurrogateImportanceEvaluator

suites = pytest.importorskip("optuna.testing.pytest_importance")


class TestConformance(
    suites.BasicImportanceEvaluatorTestCase,
    suites.ConditionalImportanceEvaluatorTestCase,
    suites.MultiObjectiveImportanceEvaluatorTestCase,
):
    @pytest.fixture
    def evaluator(self):
        return SurrogateImportanceEvaluator
