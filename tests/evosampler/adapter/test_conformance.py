import pytest

suites = pytest.importorskip("optuna.testing.pytest_samplers")


class TestConformance(
    suites.BasicSamplerTestCase,
    suites.RelativeSamplerTestCase,
    suites.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, sampler):
        return sampler
