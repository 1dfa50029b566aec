import json
from pathlib import Path

import pytest
from PIL import Image
from running import assert_same_scores, load_stored_study, run_cli

from evohpo.objectives.readers.image_sources import generate_phantom_images

pytestmark = pytest.mark.slow


def test_levelwise_study_runs_on_phantom_dataset():
    result = run_cli(
        "study xray --data phantom --sampler ga-levelwise "
        "--trials 14 --epochs 2 --image-size 16 --json"
    )
    summary = json.loads(result.out)
    assert "synthetic" in summary["data"]["source"]
    assert summary["trials"]["complete"] + summary["trials"]["pruned"] == 14
    assert {"balanced_accuracy", "auc", "majority_rate"} <= summary["test"].keys()
    assert load_stored_study().user_attrs["evohpo"]["scoring"]["image_size"] == 16
    for trial in load_stored_study().trials:
        assert (
            trial.params["channels_2"] <= trial.params["channels_3"] <= trial.params["channels_4"]
        )
    assert load_stored_study().trials[-1].user_attrs["parents"]


def test_paper_protocol_reports_absence_of_test_split():
    result = run_cli(
        "study xray --data phantom --protocol paper --trials 1 --epochs 1 --image-size 16"
    )
    assert "also chose the model" in result.out
    assert load_stored_study().direction.name == "MAXIMIZE"


def test_image_study_and_predict_end_to_end():
    for number, sample in enumerate(generate_phantom_images(60)):
        Path("images", sample.label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample.image).save(f"images/{sample.label}/{number}.png")
    summary = json.loads(run_cli("study xray --data images --trials 1 --epochs 2 --json").out)
    assert_same_scores(
        json.loads(run_cli("predict --data images --json").out)["scores"], summary["test"]
    )
    lines = run_cli("predict --data images/hazy").out.splitlines()
    assert (lines[0], len(lines)) == ("sample,label,predicted,p(clear),p(hazy)", 31)
