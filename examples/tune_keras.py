"""KerasTuner with EvoTuner in place of RandomSearch. Needs the heart and keras-tuner extras."""

from evohpo.objectives.heart.hypermodel import HeartHyperModel
from evosampler.keras_tuner import EvoTuner

tuner = EvoTuner(
    HeartHyperModel(),
    objective="val_loss",
    max_trials=3,
    seed=0,
    project_name="heart_tuning",
    storage="sqlite:///evohpo.db",  # For `evohpo dashboard`.
)
tuner.search(epochs=5, verbose=0)
print(tuner.get_best_models()[0].count_params(), "weights:", tuner.oracle.study.best_value)
