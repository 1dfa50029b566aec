"""One trial of a command: its files, its process, its pruning steps and its result."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import optuna
from optuna.trial import TrialState

from evohpo.cli.common.directions import get_loss_sign
from evohpo.cli.common.process_tree import describe_exit_code, is_killed_externally
from evohpo.cli.problems.command.arguments import fill_arguments
from evohpo.cli.problems.command.config_template import ConfigTemplate
from evohpo.cli.problems.command.metrics import MetricReader, OutputParser
from evohpo.cli.problems.command.placeholders import Template
from evohpo.cli.problems.command.script_process import ScriptProcess
from evohpo.cli.problems.command.space import ConditionalSpace
from evohpo.cli.problems.tracebacks import TrialError
from evosampler._optuna.reevaluations import INDEX_KEY

PROVIDED_NAMES = ("trial_number", "trial_directory", INDEX_KEY)
CONFIG_NAME = "config_path"
LOG_FILE = "output.log"
COMMAND_KEY, LOG_KEY = "command", "log"
# Beyond this step, each doubling of the steps stores half as large a fraction of them.
DENSE_STEP_COUNT = 1024


@dataclass(frozen=True)
class Command:
    templates: list[Template]
    config: ConfigTemplate | None
    space: ConditionalSpace
    patterns: dict[str, re.Pattern[str]]
    reduction: str

    def evaluate(self, trial: optuna.Trial, directory: Path) -> list[float]:
        arguments = self._prepare_trial(trial, directory)
        signs = map(get_loss_sign, trial.study.directions)
        readers = list(map(MetricReader, self.patterns.values(), signs))
        parser, reporter = OutputParser(readers), _StepReporter(trial)
        with ScriptProcess(arguments, directory / LOG_FILE) as process:
            for chunk in process.read_chunks():
                has_new_step = reporter.report_steps(parser.feed(chunk))
                if has_new_step and reporter.should_prune() and process.is_running:
                    raise optuna.TrialPruned
            exit_code = process.wait()
        reporter.report_steps(parser.finish())
        values = [getattr(reader, self.reduction) for reader in readers]
        if reason := self._describe_failure(exit_code, values):
            tail = process.read_log_tail()
            raise TrialError("\n".join([f"{reason}: {_find_error_line(tail)}", *tail]))
        return values

    def _prepare_trial(self, trial: optuna.Trial, directory: Path) -> list[str]:
        directory.mkdir(parents=True, exist_ok=True)
        values = self.space.suggest_params(trial)
        provided = [trial.number, str(directory), trial.user_attrs.get(INDEX_KEY, 0)]
        values |= dict(zip(PROVIDED_NAMES, provided, strict=True))
        if self.config:
            config_path = directory / f"config{self.config.path.suffix}"
            values[CONFIG_NAME] = str(config_path)
            config_path.write_text(self.config.fill(values), encoding="utf-8")
        arguments = fill_arguments(self.templates, values)
        trial.set_user_attr(COMMAND_KEY, arguments)
        trial.set_user_attr(LOG_KEY, str(directory / LOG_FILE))
        return arguments

    def _describe_failure(self, exit_code: int, values: list[float | None]) -> str | None:
        reason = f"The command {describe_exit_code(exit_code)}"
        # On Windows, the code of a killed process is also that of an ordinary error.
        if exit_code < 0 and is_killed_externally(exit_code):
            raise TrialError(f"{reason}.", is_external=True)
        if exit_code:
            return reason
        for name, value in zip(self.patterns, values, strict=True):
            if value is None or math.isnan(value):
                return f"The command printed {'no value' if value is None else 'NaN'} for {name}"
        return None


@dataclass
class _StepReporter:
    trial: optuna.Trial
    step: int = 0

    def report_steps(self, values: Iterable[float]) -> bool:
        """Return whether any was reported. Optuna has no steps for several objectives."""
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


def _find_error_line(tail: list[str]) -> str:
    """The last exception in the log, since launchers and progress bars print after it."""
    errors = [line for line in tail if re.search(r"\w(Error|Exception)\b|error:", line)]
    return (errors or tail or ["(no output)"])[-1].strip()
