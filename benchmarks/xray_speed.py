"""The X-ray objective's training against a plain ImageFolder and DataLoader loop.

On a GPU it first checks the result against the CPU's, and ends by projecting the time of the
paper's whole search.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import torch
from PIL import Image
from scipy.stats import gmean
from torch import nn
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms

from evohpo.objectives.readers import image_sources
from evohpo.objectives.xray import XrayObjective, increasing_channels, training
from evohpo.objectives.xray.augmentation import (
    MAX_GAMMA,
    MAX_RADIANS,
    MAX_SHIFT,
    MAX_ZOOM,
    MIN_ZOOM,
)
from evohpo.objectives.xray.devices import select_device
from evohpo.objectives.xray.network import build_network
from evohpo.objectives.xray.saved_model import ModelContents


def write_phantom_images(directory):
    for index, sample in enumerate(image_sources.generate_phantom_images(count=487, size=288)):
        (directory / sample.label).mkdir(exist_ok=True)
        Image.fromarray(sample.image).save(directory / sample.label / f"{index}.png")
    return directory


def adjust_gamma_randomly(image):
    return transforms.functional.adjust_gamma(image, MAX_GAMMA ** np.random.uniform(-1, 1))


def load_subset(objective, directory, rows, is_augmented):
    size = objective.image_size // objective.recipe.search_divisor
    affine = transforms.RandomAffine(
        np.degrees(MAX_RADIANS),
        [MAX_SHIFT] * 2,
        (1 / MAX_ZOOM, 1 / MIN_ZOOM),
        interpolation=Image.BILINEAR,
    )
    steps = [transforms.Grayscale(), transforms.Resize([size] * 2)]
    steps += [affine, adjust_gamma_randomly] if is_augmented else []
    images = datasets.ImageFolder(directory, transforms.Compose([*steps, transforms.ToTensor()]))
    names = [Path(path).relative_to(directory).as_posix() for path, _ in images.samples]
    return Subset(images, [names.index(objective.dataset.samples.names[row]) for row in rows])


def train_with_data_loader(objective, directory, params, device):
    is_paper, epochs = objective.paper, objective.epochs
    batch_size = training.PAPER_BATCH_SIZE if is_paper else training.BATCH_SIZE
    training_loader, validation_loader = (
        DataLoader(load_subset(objective, directory, rows, not is_paper), batch_size, shuffle=True)
        for rows in (objective.training_indices, objective.validation_indices)
    )
    network = build_network(
        objective.recipe.architecture,
        {**objective.recipe.fixed_params, **params},
        len(objective.dataset.summary.classes),
    ).to(device)
    rate = params.get("learning_rate", training.PAPER_LEARNING_RATE)
    optimizer = torch.optim.AdamW(
        network.parameters(), rate, weight_decay=params.get("weight_decay", 0)
    )
    schedule = (
        None
        if is_paper
        else torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, epochs * len(training_loader))
    )
    for epoch in range(1, epochs + 1):
        network.train()
        for inputs, labels in training_loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(inputs.to(device)), labels.to(device)).backward()
            optimizer.step()
            if schedule:
                schedule.step()
        if epoch == epochs or not is_paper:
            network.eval()
            with torch.no_grad():
                for inputs, _ in validation_loader:
                    network(inputs.to(device)).cpu()


def sample_configurations(objective, count):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    return [increasing_channels(study.ask(objective.space).params) for _ in range(count)]


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def run_trial(objective, params):
    study = optuna.create_study(pruner=optuna.pruners.NopPruner())
    study.enqueue_trial(params)
    objective(study.ask())


def check_against_cpu(directory):
    """Exit unless a GPU-trained network is accurate and predicts the same on the CPU."""
    objective = XrayObjective(data="phantom", device="cuda")
    path = objective.fit_final(sample_configurations(objective, 1)[0], directory)
    result = objective.test(path)
    images = torch.from_numpy(objective.dataset.pixels[objective.test_indices])
    cpu_probabilities = training.predict_probabilities(ModelContents.load(path).network, images)
    max_difference = np.abs(cpu_probabilities - result.model).max()
    accuracy = (result.model.argmax(axis=1) == objective.dataset.samples.labels[result.rows]).mean()
    print(f"GPU against CPU: largest difference {max_difference:.1e}; accuracy {accuracy:.2f}")
    if max_difference > 0.02 or accuracy < 0.85:
        raise SystemExit("The GPU's predictions are inaccurate or differ from the CPU's.")


def measure_speedup(directory, device, count, **settings):
    objective = XrayObjective(data=directory, device=device.type, **settings)
    configurations = sample_configurations(objective, count)
    run_trial(objective, configurations[0])  # Warms up the runtime for both loops.
    speedups = [
        measure_seconds(train_with_data_loader, objective, directory, params, device)
        / measure_seconds(run_trial, objective, params)
        for params in configurations
    ]
    print(objective.device, settings, f"mean {gmean(speedups):.1f}x, lowest {min(speedups):.1f}x")


def estimate_paper_search_time(directory):
    objective = XrayObjective(data=directory, protocol="paper")
    seconds, deadline = [], time.monotonic() + 240
    for params in sample_configurations(objective, 20):
        seconds.append(measure_seconds(run_trial, objective, params))
        if time.monotonic() > deadline:
            break
    minutes = np.mean(seconds) * objective.default_trials / 60
    print(f"The paper's search would take {minutes:.0f} minutes, from {len(seconds)} trials.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--data", type=Path, help="Class directories. Default: 487 phantom PNG files."
    )
    data = parser.parse_args().data
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    device = select_device("auto")
    with tempfile.TemporaryDirectory() as temporary_directory:
        data = data or write_phantom_images(Path(temporary_directory))
        if device.type == "cuda":
            check_against_cpu(Path(temporary_directory))
            measure_speedup(data, device, 5, protocol="paper", epochs=4)
            estimate_paper_search_time(data)
        else:
            measure_speedup(data, device, 5, epochs=3)
            measure_speedup(data, device, 3, protocol="paper", image_size=64, epochs=1)
