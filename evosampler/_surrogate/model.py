"""The surrogate of one output, conditioned on a study's trials."""

import numpy as np

from evosampler._core.genome import Genome
from evosampler._core.ranking import Floats
from evosampler._surrogate.features import Embedding, Features
from evosampler._surrogate.gp import Kernel, Posterior
from evosampler._surrogate.training_data import Output, TrainingData
from evosampler._surrogate.transfer import Transfer


class Model:
    def __init__(
        self,
        data: TrainingData,
        kernel: Kernel,
        genome: Genome,
        output: Output,
        unscored_genes: Floats,
    ) -> None:
        """`unscored_genes` are assumed to come out as predicted."""
        self.kernel, self._genome, self._warm_start = kernel, genome, data.warm_start
        self.observations = individuals, targets, variances, _ = data.get_observations(output)
        points = Embedding.for_genome(genome)(
            np.vstack([genome.get_genes(individuals), unscored_genes])
        )
        self._transfer = None
        prior_means: Floats | float = 0.0
        if (predictions := data.get_source_predictions(genome, output)) is not None:
            self._transfer = Transfer(predictions, targets)
            prior_means = self._transfer.get_prior_means(predictions)
            if len(unscored_genes):
                predictions = np.vstack([predictions, self._predict_sources(unscored_genes)])
            points = self._transfer.extend(points, predictions)
        self._posterior = Posterior(kernel, points, targets - prior_means, variances)

    def predict(self, genes: Floats, points: Features) -> tuple[Floats, Floats]:
        """The means and variances. `points` are the features of `genes`, which models share."""
        if self._transfer is None:
            return self._posterior.predict(points)
        predictions = self._predict_sources(genes)
        means, variances = self._posterior.predict(self._transfer.extend(points, predictions))
        return means + self._transfer.get_prior_means(predictions), variances

    def _predict_sources(self, genes: Floats) -> Floats:
        assert self._warm_start
        return self._warm_start.predict_genes(self._genome, genes)
