"""One trial of a command: its files, its process, its pruning steps and its result."""

import glob
import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.directions import get_loss_sign
from evohpo.cli.common.process_tree import describe_exit_code, get_external_signal
from evohpo.cli.common.redaction import mask_arguments, redact_passwords
from evohpo.cli.problems.command.arguments import Template, fill_arguments, fill_text
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.metric_files import MetricFiles
from evohpo.cli.problems.command.scoring import AmbiguousScoreError, Score, format_line
from evohpo.cli.problems.command.script_process import ScriptProcess, read_log_tail
from evohpo.cli.problems.command.space import ConditionalSpace
from evohpo.cli.problems.command.trial_output import MetricSettings, TrialOutput, get_step_label
from evohpo.cli.problems.protocol import RESUMED_STEP_KEY
from evohpo.cli.problems.tracebacks import TrialError, UnscoredTrialError
from evosampler import get_resumed_trial
from evosampler.analysis import INDEX_KEY

CHECKPOINT_NAME, CONFIG_NAME = "checkpoint_directory", "config_path"
PROVIDED_NAMES = ("trial_number", "trial_directory", CHECKPOINT_NAME, INDEX_KEY)
LOG_FILE = "output.log"
# User attributes. A retry inherits them, and so finds the directory of its first attempt.
COMMAND_KEY, LOG_KEY, DIRECTORY_KEY = "command", "log", "trial_directory"
SCORE_LINE_KEY, STEP_LABEL_KEY = "score_line", "step_series"
# Set on a trial that is scored from the log of an earlier one.
RESCORED_KEY = "rescored"
# Beyond this step, each doubling of the steps stores half as large a fraction of them.
DENSE_STEP_COUNT = 1024


class Constraint(NamedTuple):
    name: str
    # 1 for an upper limit, and -1 for a lower one.
    sign: int
    limit: float


@dataclass(frozen=True)
class Command:
    templates: list[Template]
    config: ConfigTemplate | None
    space: ConditionalSpace
    settings: MetricSettings
    metric_file: Template | None
    constraints: list[Constraint]
    grace_seconds: float
    uses_checkpoints: bool
    secrets: list[str] = field(repr=False)

    def evaluate(self, trial: optuna.Trial, directory: Path) -> list[float]:
        inherited = trial.user_attrs
        is_rescored = bool(inherited.get(RESCORED_KEY))
        source = get_resumed_trial(trial) if self.uses_checkpoints else None
        if source and DIRECTORY_KEY in source.user_attrs and DIRECTORY_KEY not in inherited:
            trial.set_user_attr(DIRECTORY_KEY, source.user_attrs[DIRECTORY_KEY])
        own_directory = Path(trial.user_attrs.get(DIRECTORY_KEY, directory))
        values = self._list_values(trial, own_directory)
        complete = trial.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        step_label = complete[-1].user_attrs.get(STEP_LABEL_KEY) if complete else None
        output = TrialOutput(self.settings, self._open_files(values, is_rescored), step_label)
        reporter = _StepReporter(trial, is_promotion=bool(source))
        log_path = Path(inherited[LOG_KEY]) if is_rescored else directory / LOG_FILE
        earlier_logs = _list_earlier_logs(trial) if _has_saved_state(own_directory) else []
        if is_rescored:
            reporter.report_steps(output.read_log(log_path))
        else:
            reporter.earlier_values = _read_earlier_steps(trial) if earlier_logs else []
            self._run_script(trial, values, log_path, output, reporter)
        reporter.report_steps(output.finish())
        # A script that resumed has printed only the rest of its training, or nothing.
        if earlier_logs and (reporter.is_continued or not reporter.step) and not self.metric_file:
            output = TrialOutput(self.settings, None, step_label)
            for path in dict.fromkeys([*earlier_logs, log_path]):
                output.read_log(path)
                output.finish()
        return self._score_trial(trial, output, log_path, has_success=bool(complete))

    def _list_values(self, trial: optuna.Trial, directory: Path) -> dict[str, Any]:
        index = trial.user_attrs.get(INDEX_KEY, 0)
        provided = [trial.number, str(directory), str(directory / "checkpoints"), index]
        return self.space.suggest_params(trial) | dict(zip(PROVIDED_NAMES, provided, strict=True))

    def _open_files(self, values: dict[str, Any], has_run: bool) -> MetricFiles | None:
        if not self.metric_file:
            return None
        if has_run:  # The files are those of the trial that ran.
            values = values | {
                "trial_number": Path(values["trial_directory"]).name.partition("-")[2]
            }
        escaped = {name: glob.escape(v) if isinstance(v, str) else v for name, v in values.items()}
        names = [metric.name for metric in self.settings.metrics]
        return MetricFiles(fill_text(self.metric_file, escaped), names, has_run)

    def _run_script(
        self,
        trial: optuna.Trial,
        values: dict[str, Any],
        log_path: Path,
        output: TrialOutput,
        reporter: "_StepReporter",
    ) -> None:
        arguments = self._prepare_files(trial, values, log_path)
        with ScriptProcess(arguments, log_path, self.grace_seconds, self.secrets) as process:
            is_pruned = False
            for chunk in process.read_chunks():
                has_new_step = reporter.report_steps(output.feed(chunk))
                if (
                    has_new_step
                    and not is_pruned
                    and process.is_running
                    and reporter.should_prune()
                ):
                    # Its further steps still count: they are paid for, and in its checkpoint.
                    is_pruned = True
                    process.stop()
            exit_code = process.wait()
        if is_pruned:
            raise optuna.TrialPruned
        reason = f"The command {describe_exit_code(exit_code)}"
        if process.is_signalled or (output.is_signalled and not exit_code):
            raise TrialError(f"{reason}, after a SIGTERM.", external_signal="SIGTERM")
        if signal_name := get_external_signal(exit_code):
            raise TrialError(f"{reason}.", external_signal=signal_name)
        if exit_code:
            raise TrialError(_append_log_tail(reason, log_path))

    def _prepare_files(
        self, trial: optuna.Trial, values: dict[str, Any], log_path: Path
    ) -> list[str]:
        log_path.parent.mkdir(parents=True, exist_ok=True)
        attributes = {LOG_KEY: str(log_path), DIRECTORY_KEY: values["trial_directory"]}
        if self.uses_checkpoints:
            Path(values[CHECKPOINT_NAME]).mkdir(parents=True, exist_ok=True)
            attributes[CHECKPOINT_NAME] = values[CHECKPOINT_NAME]
        if self.config:
            config_path = log_path.with_name(f"config{self.config.path.suffix}")
            values = values | {CONFIG_NAME: str(config_path)}
            config_path.write_text(self.config.fill(values), encoding="utf-8")
        arguments = fill_arguments(self.templates, values)
        for key, value in {COMMAND_KEY: mask_arguments(arguments), **attributes}.items():
            trial.set_user_attr(key, value)
        return arguments

    def _score_trial(
        self, trial: optuna.Trial, output: TrialOutput, log_path: Path, has_success: bool
    ) -> list[float]:
        signs = [*map(get_loss_sign, trial.study.directions), *(c.sign for c in self.constraints)]
        try:
            found = output.compute_scores(signs)
        except AmbiguousScoreError as error:
            raise UnscoredTrialError(str(error)) from None
        scores: list[Score] = []
        for metric, score in zip(self.settings.metrics, found, strict=True):
            if score is None and not has_success:
                raise UnscoredTrialError(self._describe_absence(metric.name, output, log_path))
            if score is None or math.isnan(score.value):
                text = "no value" if score is None else repr(score.reading.text)
                raise TrialError(
                    _append_log_tail(f"The command printed {text} for {metric.name}", log_path)
                )
            scores.append(score)
        first, objective_count = scores[0], len(self.settings.objectives)
        source = f"{first.explanation or 'from the line'}: {format_line(first.reading)}"
        trial.set_user_attr(SCORE_LINE_KEY, redact_passwords(source, self.secrets))
        trial.set_user_attr(STEP_LABEL_KEY, get_step_label(first.series))
        for constraint, score in zip(self.constraints, scores[objective_count:], strict=True):
            key = f"{constraint.name}{'<=' if constraint.sign > 0 else '>='}{constraint.limit:g}"
            trial.set_constraint(key, constraint.sign * (score.value - constraint.limit))
            trial.set_user_attr(constraint.name, score.value)
        return [score.value for score in scores[:objective_count]]

    def _describe_absence(self, name: str, output: TrialOutput, log_path: Path) -> str:
        tail = read_log_tail(log_path)
        names = ", ".join(output.list_other_names(tail))
        hint = f" These names have values: {names}." if names else ""
        if self.metric_file:
            return f"The command wrote no value for {name} to a file of --metric-file.{hint}"
        return "\n  ".join(
            [
                f"The command printed no value for {name}.{hint} Correct --metric, or give "
                "--metric-pattern, or --metric-file for a JSON, CSV or TensorBoard file that the "
                "script writes. Its output ends:",
                *tail[-5:],
            ]
        )


@dataclass
class _StepReporter:
    trial: optuna.Trial
    step: int = 0
    # The steps of a retry's earlier attempts, if they left a checkpoint.
    earlier_values: Sequence[float] = ()
    is_continued: bool = False
    is_promotion: bool = False

    def report_steps(self, values: Sequence[float]) -> bool:
        """Return whether any was reported. Optuna has no steps for several objectives."""
        if values and self.earlier_values:
            earlier, self.earlier_values = list(self.earlier_values), ()
            # A metric file may be written anew, with the whole history.
            is_rewritten = len(earlier) > 1 and list(values[: len(earlier)]) == earlier
            count = _count_inherited_steps(earlier, values[0], self.is_promotion)
            values, self.is_continued = [*earlier[:count], *values], bool(count)
            self.trial.set_user_attr(RESUMED_STEP_KEY, len(earlier) if is_rewritten else count)
        has_reported = False
        for value in values:
            self.step += 1
            stride = 2 ** (self.step // DENSE_STEP_COUNT).bit_length()
            if self.step % stride == 0 and len(self.trial.study.directions) == 1:
                self.trial.report(value, self.step)
                has_reported = True
        return has_reported

    def should_prune(self) -> bool:
        """At the last step that any run has reached, pruning would only discard the result."""
        if not self.trial.should_prune():
            return False
        complete = self.trial.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        return self.step < max((t.last_step or 0 for t in complete), default=math.inf)


def _count_inherited_steps(earlier: Sequence[float], first_value: float, is_promotion: bool) -> int:
    """A script does not say where it resumes, but its first value is near that step's."""
    nearest = min(range(len(earlier)), key=lambda index: abs(earlier[index] - first_value))
    if earlier[nearest] == first_value:
        return nearest
    # A pruned script had time to save its last step.
    return len(earlier) if is_promotion or nearest == len(earlier) - 1 else nearest


def _list_earlier_attempts(trial: optuna.Trial) -> list[FrozenTrial]:
    directory = trial.user_attrs.get(DIRECTORY_KEY)
    stopped = (
        trial.study.get_trials(deepcopy=False, states=[TrialState.FAIL, TrialState.PRUNED])
        if directory
        else []
    )
    return [attempt for attempt in stopped if attempt.user_attrs.get(DIRECTORY_KEY) == directory]


def _read_earlier_steps(trial: optuna.Trial) -> list[float]:
    attempts = _list_earlier_attempts(trial)
    steps = {step: value for t in attempts for step, value in t.intermediate_values.items()}
    return [steps[step] for step in sorted(steps)]


def _list_earlier_logs(trial: optuna.Trial) -> list[Path]:
    paths = dict.fromkeys(Path(t.user_attrs[LOG_KEY]) for t in _list_earlier_attempts(trial))
    return [path for path in paths if path.is_file()]


def _has_saved_state(directory: Path) -> bool:
    names = (name for _, _, names in os.walk(directory) for name in names)
    return any(name != LOG_FILE and not name.startswith("config.") for name in names)


def _append_log_tail(reason: str, log_path: Path) -> str:
    """With the last exception in the log, since launchers and progress bars print after it."""
    tail = read_log_tail(log_path)
    errors = [line for line in tail if re.search(r"\w(Error|Exception)\b|error:", line)]
    return "\n".join([f"{reason}: {(errors or tail or ['(no output)'])[-1].strip()}", *tail])
