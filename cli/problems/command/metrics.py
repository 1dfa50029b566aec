"""Reading metrics from a stream of output, in bounded memory."""

import codecs
import math
import re
from collections.abc import Iterator, Sequence

from evohpo.objectives.errors import InputError

# An integer before a comma and a digit could be 0,31 or 1,234, so it is not read.
NUMBER = r"[-+]?(?>(?:\d+\.\d*|\.\d+|\d++(?!,\d))(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
# Python prints a framework's scalar as tensor(0.3) or np.float64(0.3).
WRAPPER = r"(?:(?:tensor|[aA]rray|np\.\w+|tf\.Tensor)\()?"
# A newline finishes a line. The others end a redraw: a carriage return, a backspace, a move of the
# cursor up, or other output directly after a tqdm bar.
TERMINATOR = re.compile(r"(\r*\n)|\r+(?=[^\r])|\x08+|\x1b\[\d*A")
BAR_END = re.compile(r"(?:\w/s|s/\w+)(?:, [^\]]*)?\](?= *\S)")
COLOR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
MAX_PENDING_LENGTH, OVERLAP_LENGTH = 2**16, 2**10


def compile_metric_name(name: str) -> re.Pattern[str]:
    # The literal comes first, so that the search can skip ahead to it.
    whole_name = rf"{re.escape(name)}(?<![\w./-].{{{len(name)}}})"
    return re.compile(rf"""{whole_name}["']?[ \t]*[:=][ \t]*["']?{WRAPPER}({NUMBER})""")


def compile_metric_pattern(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise InputError(f"--metric-pattern {pattern!r} is invalid: {error}.") from None
    if compiled.groups != 1:
        raise InputError(
            f"--metric-pattern {pattern!r} needs exactly one group, around the number. Write any "
            "other as (?:...)."
        )
    return compiled


class MetricReader:
    """Follows one metric. `best` is by `loss_sign`, and prefers finished lines to redraws."""

    def __init__(self, pattern: re.Pattern[str], loss_sign: int) -> None:
        self._pattern, self._loss_sign = pattern, loss_sign
        self.last: float | None = None
        self._line_value: float | None = None
        # By whether the line was finished.
        self._best_values: dict[bool, float] = {}

    @property
    def best(self) -> float | None:
        return self._best_values.get(True, self._best_values.get(False, self.last))

    def read_text(self, text: str) -> None:
        for number in self._pattern.findall(text):
            try:
                self.last = self._line_value = float(number)
            except ValueError:
                continue

    def end_line(self, is_finished: bool) -> float | None:
        """Return the line's value, if it is a pruning step."""
        value, self._line_value = self._line_value, None
        if value is not None and not math.isnan(value):
            best = self._best_values.get(is_finished, value)
            self._best_values[is_finished] = min(best, value, key=lambda v: self._loss_sign * v)
        return value if is_finished else None


class OutputParser:
    """Splits output into lines and redraws, and yields the first metric's steps."""

    def __init__(self, readers: Sequence[MetricReader]) -> None:
        self._readers = readers
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""

    def feed(self, chunk: bytes) -> Iterator[float]:
        text, position = self._pending + self._decoder.decode(chunk), 0
        for terminator in TERMINATOR.finditer(text):
            line = text[position : terminator.start()]
            position = terminator.end()
            if "]" in line and (bar := BAR_END.search(COLOR_CODE.sub("", line))):
                self._read_line(bar.string[: bar.end()], is_finished=False)
                line = bar.string[bar.end() :]
            if (value := self._read_line(line, is_finished=bool(terminator[1]))) is not None:
                yield value
        self._pending = text[position:]
        if len(self._pending) > MAX_PENDING_LENGTH:
            # The kept end is read again, so a number that this cuts gets its whole value then.
            self._read_text(self._pending)
            self._pending = re.sub(r"^[\w./-]+", "", self._pending[-OVERLAP_LENGTH:])

    def finish(self) -> Iterator[float]:
        return self.feed(b"\n")

    def _read_text(self, text: str) -> None:
        plain_text = COLOR_CODE.sub("", text) if "\x1b" in text else text
        for reader in self._readers:
            reader.read_text(plain_text)

    def _read_line(self, line: str, is_finished: bool) -> float | None:
        self._read_text(line)
        values = [reader.end_line(is_finished) for reader in self._readers]
        return values[0]
