"""Determining which epoch's model a training run retains."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from evohpo.cli.problems.command.metrics import Series

# Messages that libraries print when training ends. Matching is fastest on literals.
REMARKS = re.compile(
    r"Restoring model weights from the end of the best epoch(?P<restored_epoch>(?:: \d+)?)"
    r"|(?P<reprinted>[Bb]est iteration is:)"
    r"|(?P<restored>Shrink model to first|Loading best model from|Stopping\. Best iteration)"
    r"|(?P<keras_stop>Epoch \d+: early stopping)"
    r"|(?P<checkpoint>, saving model to )"
    r"|(?P<stop>[Ee]arly[ _-]?[Ss]topp?(?:ing|ed)?"
    r"(?![\w=]|['\"]?: ?(?:\d|True|False)| ?(?:counter|patience))"
    r"|[Ss]topp(?:ing|ed) early|Signaling Trainer to stop)"
    r"|(?P<signal>(?:Received|Caught|[Gg]ot|received|caught) (?:signal:? )?(?:SIGTERM|15\b))"
)
BOOSTING_LINE, KERAS_LINE = re.compile(r"\[\d+\]\t"), re.compile(r"(?:/step|/epoch|\ds) - \w+: ")
# Nearly every early-stopping `patience` value is a multiple of this.
BOOSTING_PATIENCE_MULTIPLE = 5


@dataclass(frozen=True)
class SourceHints:
    """Hints from the command's source, since Keras and XGBoost restore a model without logging."""

    restores_best: bool = False
    has_callback: bool = False
    # None where the training code is not among the files.
    has_boosting_rounds: bool | None = None
    # The metric by which Keras picks the model to restore.
    monitor: str | None = None

    @classmethod
    def from_texts(cls, texts: Iterable[str]) -> "SourceHints":
        text = re.sub(r"(?m)#.*$", "", "\n".join(texts))
        is_keras = re.search(r"restore_best_weights\W+[Tt]rue", text)
        monitor = re.search(r"""EarlyStopping\([^)]*?monitor\s*=\s*["']([^"']+)""", text)
        has_rounds = re.search(r"(?i)early_?stopping(?:_rounds\W+(?!None|0)\w|\()", text)
        return cls(
            restores_best=bool(
                is_keras or re.search(r"load_best_model_at_end(?!\W+[Ff]alse)", text)
            ),
            has_callback=bool(re.search(r"EarlyStopping(?:Callback)?\(", text)),
            has_boosting_rounds=True
            if has_rounds
            else False
            if re.search("import.*xgb|xgboost import", text)
            else None,
            monitor=(monitor[1] if monitor else "val_loss") if is_keras else None,
        )


def find_best_index(values: Iterable[float], loss_sign: int) -> int:
    losses = [math.inf if math.isnan(value) else loss_sign * value for value in values]
    return losses.index(min(losses))


def find_kept_index(
    series: Series,
    loss_sign: int,
    remarks: Mapping[str, str],
    hints: SourceHints,
    monitored: Series | None,
) -> int | None:
    """Return the index of the kept model's value, or None if it is ambiguous."""
    last, best = len(series.values) - 1, find_best_index(series.values, loss_sign)
    if epoch_text := remarks.get("restored_epoch"):
        indices = [i for i, epoch in enumerate(series.epochs) if epoch == int(epoch_text[2:])]
        return indices[-1] if indices else min(int(epoch_text[2:]) - 1, last)
    if "reprinted" in remarks:
        return last
    if hints.restores_best or remarks.keys() & {"restored", "restored_epoch"}:
        if monitored and monitored is not series and len(monitored.values) == len(series.values):
            is_score = re.search(r"acc|auc|precision|recall|f1", hints.monitor or "")
            return find_best_index(monitored.values, -1 if is_score else 1)
        return best
    if BOOSTING_LINE.match(series.last.line):
        if hints.has_boosting_rounds is not None:
            return best if hints.has_boosting_rounds else last
        return None if (last - best) % BOOSTING_PATIENCE_MULTIPLE else best
    has_stopped = hints.has_callback or remarks.keys() & {"stop", "keras_stop"}
    # Keras keeps the last weights, unless it logs that it restores others.
    is_keras = "keras_stop" in remarks or KERAS_LINE.search(series.last.line)
    is_last_kept = not has_stopped or (is_keras and "checkpoint" not in remarks)
    return last if is_last_kept or series.values[last] == series.values[best] else None
