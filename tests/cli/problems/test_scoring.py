"""Selecting the score from a command's output or metric file."""

import json
import math
import shlex
import tracemalloc
from pathlib import Path

import pytest

from evohpo.cli.problems.command.early_stopping import SourceHints
from evohpo.cli.problems.command.metric_files import MetricFiles
from evohpo.cli.problems.command.metrics import Metric
from evohpo.cli.problems.command.scoring import AmbiguousScoreError
from evohpo.cli.problems.command.trial_output import MetricSettings, TrialOutput

CURVE = [0.6, 0.3, 0.42, 0.55]


def read_output(text, name="loss", reduction="auto", source="", chunk_size=10_000, files=None):
    """Return the steps and the score. `name` can also be a Metric."""
    metric = name if isinstance(name, Metric) else Metric.from_name(name)
    settings = MetricSettings([metric], [], reduction, SourceHints.from_texts([source]))
    output, data = TrialOutput(settings, files, None), text.encode()
    chunks = [data[start : start + chunk_size] for start in range(0, len(data), chunk_size)]
    steps = [step for chunk in chunks for step in output.feed(chunk)] + output.finish()
    (score,) = output.compute_scores([-1 if "acc" in metric.name.lower() else 1])
    return steps, score and score.value


def format_curve(line):
    return "".join(line.format(epoch=e, value=v) + "\n" for e, v in enumerate(CURVE, start=1))


@pytest.mark.parametrize("chunk_size", [1, 7, 10_000])
@pytest.mark.parametrize(
    ("text", "steps", "score"),
    [
        ("loss=3.1e-1\r\nloss: -2\nloss = .5", [0.31, -2, 0.5], 0.5),
        ('{"val_loss": 9, "loss": 1, "loss_2": 8}\n{\'loss\': tensor(2.)}\n', [1, 2], 2),
        ("val/loss=1 val-loss=1 val.loss=1 --loss=1 loss: info\n", [], None),
        ("\x1b[1mloss\x1b[0m: \x1b[32m4\x1b[0m\n", [4], 4),
        ("1/2 - loss: 9\b\b\b\r2/2 - loss: 8\b\b\r2/2 - loss: 7 - val_loss: 1\n", [7], 7),
        ("\r50%| [1it/s, loss=9]\r100%| [1it/s, loss=8]\n", [8], 8),
        ("\r50%| [1it/s, loss=9]saved\n\n\r [1it/s, loss=8]\x1b[A\n\r   \r", [], 8),
        ("loss=1\nloss=inf\n", [1, math.inf], math.inf),
        ("loss=2\nloss=1\npatience on loss: 10 epochs\n", [2, 1], 1),
    ],
)
def test_metric_is_parsed_from_each_output_format(text, steps, score, chunk_size):
    assert read_output(text, chunk_size=chunk_size) == (steps, score)


@pytest.mark.parametrize(
    ("text", "name", "score"),
    [
        ("step 100: train loss 1.9, val loss 2.0312", "val loss", 2.0312),
        ("step 100: train loss 1.9, val loss 2.0312", "loss", 2.0312),
        (" * Acc@1 76.130 Acc@5 92.862", "Acc@1", 76.13),
        (
            format_curve(
                "2027-01-08 10:0{epoch}:00,123 INFO [{epoch}/4] lr=1e-3 loss={value} (3s)"
            ),
            "loss",
            0.55,
        ),
        (format_curve("epoch {epoch} loss={value}") + "New best loss=0.3, saved\n", "loss", 0.55),
        (format_curve("epoch {epoch} loss={value}") + "Best loss: 0.3\n", "loss", 0.3),
        ("config: loss=None\n" + format_curve("epoch {epoch} loss={value}"), "loss", 0.55),
        (format_curve("[rank0] loss={value}\n[rank1] loss={value}"), "loss", 0.55),
        (
            format_curve('{{"phase": "val", "loss": {value}}}\n{{"loss": 9, "phase": "train"}}'),
            "loss",
            0.55,
        ),
        (
            "Epoch 5: 100%|##| 2/2 [00:00<00:00, 354.41it/s, val_loss=0.500]\n"
            "┃ Validate metric ┃ DataLoader 0 ┃\n│   val_loss   │   0.212   │\n",
            "val_loss",
            0.212,
        ),
    ],
    ids=range(10),
)
def test_unambiguous_output_is_scored_without_error(text, name, score):
    assert read_output(text, name)[1] == score


@pytest.mark.parametrize("text", ["None", "1,234.5", "0,31", "nan", "N/A"])
def test_unreadable_last_value_is_not_replaced_by_an_earlier_one(text):
    assert math.isnan(read_output(f"loss=0.5\nloss={text}\n")[1])


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        (
            format_curve("Epoch {epoch} train loss: 0.1 val loss: {value}") + "Test loss: 0.7",
            [0.55, 0.7],
        ),
        (
            format_curve("[rank0]: epoch {epoch} loss={value}\n[rank1]: epoch {epoch} loss=1"),
            [0.55, 1],
        ),
        (format_curve("fold 0 loss={value}") + format_curve("fold 1 loss={value}1"), [0.55, 0.551]),
        (format_curve("student loss {value} teacher loss 2"), [0.55, 2]),
        ("Test: [ 0/50] loss: 0.01 (0.01)\nTest: [49/50] loss: 0.05 (0.72)", [0.05, 0.72]),
    ],
    ids=["test line", "ranks", "folds", "labels", "meter"],
)
def test_ambiguous_score_error_lists_option_for_each_series(text, scores):
    with pytest.raises(AmbiguousScoreError) as raised:
        read_output(text)
    options = [
        shlex.split(line) for line in str(raised.value).splitlines() if line.startswith("    -")
    ]
    metrics = [
        Metric.from_name(v) if flag == "--metric" else Metric.from_pattern("loss", v)
        for flag, v in options
    ]
    assert [read_output(text, metric)[1] for metric in metrics] == scores


@pytest.mark.parametrize(
    "text",
    [
        format_curve("[rank0] loss={value}\n[rank1] loss=1.45"),
        format_curve("epoch {epoch} loss={value}\nepoch {epoch} loss=1.45"),
        "Fold 1\nloss=2\nloss=0.55\nFold 2\nloss=2\nloss=1.45\n",
        format_curve("Epoch {epoch}/4\nloss={value}") + format_curve("Epoch {epoch}/4\nloss=1.45"),
    ],
    ids=["ranks", "unlabelled ranks", "fold headings", "restarted epochs"],
)
def test_mean_reduction_averages_equivalent_series(text):
    with pytest.raises(AmbiguousScoreError, match="--metric-reduction mean"):
        read_output(text)
    assert read_output(text, reduction="mean")[1] == pytest.approx(1)
    assert read_output(text, reduction="last")[1] == 1.45


KERAS = format_curve(
    "Epoch {epoch}/9\n4/4 - 0s - loss: 0.1 - val_accuracy: 0.{epoch} - val_loss: {value}"
)
BOOSTING = format_curve("[{epoch}]\tvalidation_0-logloss:{value}")


@pytest.mark.parametrize(
    ("text", "name", "source", "score"),
    [
        (f"{KERAS}Restoring model weights from the end of the best epoch: 2.", "val_loss", "", 0.3),
        (
            f"{KERAS}Restoring model weights from the end of the best epoch: 2.",
            "val_accuracy",
            "",
            0.2,
        ),
        (KERAS, "val_accuracy", "EarlyStopping(restore_best_weights=True)", 0.2),
        (f"{KERAS}Epoch 4: early stopping", "val_loss", "EarlyStopping()", 0.55),
        (BOOSTING, "validation_0-logloss", "XGBClassifier(early_stopping_rounds=2)", 0.3),
        (BOOSTING, "validation_0-logloss", "import xgboost", 0.55),
        ("Namespace(early_stopping=False)\n" + format_curve("loss={value}"), "loss", "", 0.55),
    ],
    ids=range(7),
)
def test_score_matches_retained_model(text, name, source, score):
    assert read_output(text, name, source=source)[1] == score


def test_early_stop_with_unknown_retained_model_is_ambiguous():
    text = format_curve("loss={value}") + "Early stopping at epoch 4\n"
    with pytest.raises(AmbiguousScoreError, match="--metric-reduction best"):
        read_output(text)
    assert read_output(text, reduction="best")[1] == 0.3


def test_best_reduction_uses_only_complete_lines():
    text = "\rloss=0.1\rloss=0.5\nloss=0.3\nloss=nan\nloss=0.4\n"
    assert read_output(text, reduction="best", chunk_size=5)[1] == 0.3


def test_unterminated_line_uses_bounded_memory():
    output = TrialOutput(
        MetricSettings([Metric.from_name("loss")], [], "auto", SourceHints()), None, None
    )
    tracemalloc.start()
    steps = [
        step for chunk in [b"loss=1.25 ", *[b"x" * 60_000] * 100] for step in output.feed(chunk)
    ]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ([*steps, *output.finish()], peak < 1e6) == ([1.25], True)


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        (
            "metrics.csv",
            "epoch,train_loss,val_loss\n" + format_curve("{epoch},9,\n{epoch},,{value}"),
            "val_loss",
        ),
        (
            "results.csv",
            "  epoch,  metrics/mAP50(B)\n" + format_curve("  {epoch},  {value}"),
            "metrics/mAP50(B)",
        ),
        (
            "log.jsonl",
            format_curve('{{"train": {{"loss": 9}}, "val": {{"loss": {value}}}}}'),
            "val.loss",
        ),
        ("history.json", json.dumps({"loss": [9] * 4, "val_loss": CURVE}), "val_loss"),
        (
            "checkpoint-40/trainer_state.json",
            json.dumps(
                {"log_history": [{"step": n, "eval_loss": v} for n, v in enumerate(CURVE)]},
                indent=2,
            ),
            "eval_loss",
        ),
    ],
    ids=["Lightning", "Ultralytics", "JSON lines", "Keras", "Hugging Face"],
)
def test_metric_file_provides_steps_and_score(file, text, name):
    files = MetricFiles("run", [name])
    Path("run", file).parent.mkdir(parents=True)
    Path("run", file).write_text(text)
    assert read_output("", name, files=files) == (CURVE, 0.55)


def test_metric_file_values_from_earlier_trial_are_ignored():
    path = Path("metrics.csv")
    path.write_text("loss\n0.1\n")
    files = MetricFiles("*.csv", ["loss"])
    assert read_output("", files=files) == ([], None)
    path.write_text("loss\n0.1\n0.9\n0.8\n")
    assert read_output("", files=files) == ([0.9, 0.8], 0.8)


def test_mean_reduction_includes_folds_with_equal_values():
    text = "".join(f"fold {fold} loss={value}\n" for fold, value in enumerate([0.5, 0.5, 0.2]))
    assert read_output(text, reduction="mean")[1] == pytest.approx(0.4)
