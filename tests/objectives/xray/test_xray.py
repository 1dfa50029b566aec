import math
from functools import partial

import numpy as np
import optuna
import pytest
import torch
from scoring import compute_metrics, expand_binary_probabilities
from torchvision.models import resnet18, vgg16

from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.class_metrics import compute_balanced_log_loss
from evohpo.objectives.xray import XrayObjective, increasing_channels, training
from evohpo.objectives.xray.devices import has_bfloat16, is_out_of_memory, select_device
from evohpo.objectives.xray.network import Architecture, build_network
from evohpo.objectives.xray.prediction import ImageModel
from evohpo.objectives.xray.saliency import compute_grad_cam
from evohpo.objectives.xray.saved_model import Ensemble, ModelContents

PAPER_BEST_PARAMS = {
    **{"channels_2": 81, "channels_3": 116, "channels_4": 160},
    **{f"kernel_{block}": 3 for block in (2, 3, 4)},
    **{f"activation_{layer}": "relu" for layer in range(1, 7)},
    **{"width_1": 256, "width_2": 128, "dropout_1": 0.1, "dropout_2": 0.3},
}
SMALL_PARAMS = {
    "channels_2": 32,
    "channels_3": 32,
    "channels_4": 32,
    "width_1": 64,
    "dropout_1": 0.1,
    "learning_rate": 0.003,
    "weight_decay": 0.05,
}


@pytest.fixture(scope="module")
def objective():
    return XrayObjective(data="phantom", epochs=10, image_size=48, device="cpu")


def run_trial(objective, params):
    study = optuna.create_study()
    study.enqueue_trial(params)
    study.optimize(objective, n_trials=1)
    return study.trials[0]


def test_paper_protocol_settings():
    paper = XrayObjective(data="phantom", protocol="paper")
    assert (paper.image_size, paper.epochs, paper.default_trials) == (256, 20, 1050)
    split_sizes = {name: len(indices) for name, indices in paper.split_indices.items()}
    assert split_sizes == {"train": 160, "validation": 40, "test": 0}
    assert len(paper.space) == 16
    optuna.create_trial(params=PAPER_BEST_PARAMS, distributions=paper.space, value=0.749)


def test_class_weights_match_equation_1():
    data = training.DeviceDataset(torch.empty(0), torch.tensor([1] * 300 + [0] * 187))
    assert data.compute_class_weights().tolist() == pytest.approx([487 / 374, 487 / 600])


@pytest.mark.parametrize("size", [16, 17, 31, 256])
def test_random_networks_build_at_any_size(objective, size):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(size))
    for _ in range(3):
        params = increasing_channels(study.ask(objective.allowed_space).params)
        assert params["channels_2"] <= params["channels_3"] <= params["channels_4"]
        for architecture in (objective.recipe.architecture, Architecture()):
            network = build_network(architecture, params, 3)
            assert network(torch.rand(2, 1, size, size)).shape == (2, 3)


def test_balanced_log_loss_penalises_majority_prediction():
    labels = np.array([1] * 90 + [0] * 10)
    majority = expand_binary_probabilities([0.9] * 100)
    uniform = expand_binary_probabilities([0.5] * 100)
    assert compute_balanced_log_loss(labels, majority) > math.log(2)
    assert compute_balanced_log_loss(labels, uniform) == pytest.approx(math.log(2))


@pytest.mark.slow
def test_saved_model_is_accurate_and_exports(objective, tmp_path):
    rng_state = torch.get_rng_state()
    assert run_trial(objective, SMALL_PARAMS).value < math.log(2)
    assert torch.equal(rng_state, torch.get_rng_state())
    path = objective.fit_final(SMALL_PARAMS, tmp_path)
    model = ModelContents.load(path)
    assert (model.classes, model.image_size) == (["clear", "hazy"], 48)
    result = objective.test(path)
    labels = objective.dataset.samples.labels[result.rows]
    assert compute_metrics(labels, result.model, threshold=result.threshold)["accuracy"] > 0.85
    assert all((tmp_path / image["file"]).exists() for image in result.details["saliency"])
    session = pytest.importorskip("onnxruntime").InferenceSession(ImageModel(path).export_onnx())
    images = (objective.dataset.pixels[result.rows, None] / 255).astype("float32")
    np.testing.assert_allclose(session.run(None, {"images": images})[0], result.model, atol=1e-4)


@pytest.mark.slow
def test_the_paper_model_reproduces_its_trial(tmp_path):
    paper = XrayObjective(data="phantom", protocol="paper", epochs=2, image_size=16)
    result = paper.test(paper.fit_final(PAPER_BEST_PARAMS, tmp_path))
    accuracy = compute_metrics(paper.dataset.samples.labels[result.rows], result.model)["accuracy"]
    assert accuracy == pytest.approx(run_trial(paper, PAPER_BEST_PARAMS).value, abs=0.03)
    assert result.threshold == 0.5


@pytest.mark.slow
def test_a_backbone_is_fine_tuned_and_its_model_needs_no_weights_file(tmp_path):
    weights = resnet18().state_dict()
    torch.save(weights, file := tmp_path / "resnet.pth")
    objective = XrayObjective(data="phantom", epochs=1, image_size=32, backbone=str(file))
    trial = run_trial(objective, {})
    path = objective.fit_final(trial.params, tmp_path)
    file.unlink()
    model = ModelContents.load(path)
    assert [bool(a.backbone) for a in model.architectures] == [True, True, False]
    member = model.network.members[0]
    assert torch.equal(member[1][4][0].conv1.weight, weights["layer1.0.conv1.weight"])
    assert not torch.equal(member[2][0].conv1.weight, weights["layer2.0.conv1.weight"])
    assert objective.test(path).model.sum(axis=1) == pytest.approx(np.ones(40))


def test_grad_cam_highlights_region_used_by_network():
    head = torch.nn.Linear(4, 2, bias=False)
    head.weight.data = torch.tensor([[0.0, 0, 0, 0], [0, 1, 0, 0]])
    network = torch.nn.Sequential(
        torch.nn.Identity(), torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), head
    )
    heat = compute_grad_cam(
        Ensemble([network], 2), torch.full((1, 8, 8), 200, dtype=torch.uint8), 1
    )
    assert heat[[40, 40, 150, 150], [40, 150, 40, 150]].tolist() == pytest.approx([0, 1, 0, 0])


def test_gpu_errors_and_capabilities_are_those_of_the_device(monkeypatch):
    for text in ("CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED"):
        assert is_out_of_memory(torch.AcceleratorError(text))
    assert not is_out_of_memory(RuntimeError("CUDA error: device-side assert triggered"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda d: [(9, 0), (7, 5)][d.index])
    assert [has_bfloat16(torch.device("cuda", index)) for index in (0, 1)] == [True, False]


def test_auto_device_skips_a_gpu_without_kernels(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_90"])
    for capabilities, expected in [
        ([(6, 1), (8, 6)], "cuda:1"),
        ([(6, 1), (7, 0)], "cpu"),
        ([(12, 0)] * 2, "cuda:0"),
    ]:
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        assert str(select_device("auto")) == expected


def test_prediction_works_under_a_callers_fp32_precision(request):
    settings = torch.backends.cudnn.conv
    request.addfinalizer(partial(setattr, settings, "fp32_precision", settings.fp32_precision))
    settings.fp32_precision = "ieee"
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    probabilities = training.predict_probabilities(network, torch.zeros(3, 2, 2, dtype=torch.uint8))
    assert probabilities.sum(axis=1) == pytest.approx(np.ones(3))


@pytest.mark.slow
def test_test_split_affects_neither_score_nor_final_model_nor_calibration(tmp_path):
    settings = {"data": "phantom", "epochs": 1, "image_size": 32, "device": "cpu"}
    original, corrupted = (XrayObjective(**settings) for _ in range(2))
    corrupted.dataset.pixels[corrupted.test_indices] = 0
    labels = corrupted.dataset.samples.labels.copy()
    labels[corrupted.test_indices] ^= 1
    object.__setattr__(corrupted.dataset.samples, "labels", labels)
    score = run_trial(original, SMALL_PARAMS).value
    assert score == run_trial(corrupted, SMALL_PARAMS).value
    assert score != run_trial(XrayObjective(**settings, augment=False), SMALL_PARAMS).value
    # The file has the weights, the calibration and the threshold.
    contents = [o.fit_final(SMALL_PARAMS, tmp_path).read_bytes() for o in (original, corrupted)]
    assert contents[0] == contents[1]


@pytest.mark.slow
def test_border_label_leakage_is_detected(tmp_path):
    objective = XrayObjective(data="phantom", epochs=1, image_size=16)
    model = objective.fit_final(SMALL_PARAMS, tmp_path)
    assert not objective.test(model).details["border"]["reveals_class"]
    objective.dataset.pixels[objective.dataset.samples.labels == 1, 0] = 255
    assert objective.test(model).details["border"]["reveals_class"]


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_out_of_memory_fails_that_trial_only():
    objective = XrayObjective(data="phantom", epochs=1)
    trial = run_trial(objective, SMALL_PARAMS | {"width_1": 10**12})
    assert trial.state.name == "FAIL"
    assert "Out of memory" in trial.user_attrs["error"]
    assert run_trial(objective, SMALL_PARAMS).state.name == "COMPLETE"


@pytest.mark.slow
def test_vgg16_loads_from_local_file(tmp_path):
    with torch.device("meta"):
        shapes = vgg16().state_dict()
    # Expanded tensors keep the file small.
    weights = {name: (torch.randn(t.shape[-1:]) / 99).expand(t.shape) for name, t in shapes.items()}
    torch.save(weights, tmp_path / "vgg.pth")
    objective = XrayObjective(data="phantom", epochs=1, vgg16=str(tmp_path / "vgg.pth"))
    probabilities = (
        objective.test(objective.fit_final(SMALL_PARAMS, tmp_path)).other_baselines["VGG16"].outputs
    )
    assert probabilities.sum(axis=1) == pytest.approx(np.ones(40))


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"image_size": 8}, "16 to"),
        ({"device": "cuda:99"}, "no GPU"),
        ({"vgg16": "no.pth"}, "«vgg16»"),
    ],
)
def test_invalid_option_raises_input_error(options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        XrayObjective(data="phantom", **options)


def test_no_trial_is_pruned_in_the_first_third_of_its_epochs(objective):
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=-1))
    study.enqueue_trial(SMALL_PARAMS)
    study.optimize(objective, n_trials=1)
    assert (study.trials[0].state.name, study.trials[0].user_attrs["epochs"]) == ("PRUNED", 4)
