"""Finding a metric's values in a stream of output, and separating their series by context."""

import codecs
import re
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from evohpo.objectives.errors import InputError

# A number before a comma and a digit could be 0,31 or 1,234.5, so it is not read.
NUMBER = r"[-+]?(?>(?:\d+\.\d*|\.\d+|\d++(?!,\d))(?:[eE][-+]?\d+)?|(?i:nan|inf(?:inity)?)\b)"
UNREADABLE = (
    r"[-+]?\d[\d,.]*|(?i:none|null|nil|n/?a|undefined|failed|error)\b|-+(?!\S)|\?|\[ ?-?\d\S*"
)
# Python prints a framework's scalar as tensor(0.3) or np.float64(0.3).
WRAPPER = r"(?:(?:tensor|[aA]rray|np\.\w+|tf\.Tensor)\()?"
SEPARATOR = r"""["']?[ \t]*[:=│|][ \t]*["']?"""
# As in "patience on loss: 10 epochs", and a progress bar's "loss 40%|".
NON_METRIC_SUFFIX = re.compile(r"(?i) ?(?:epochs?|steps?|rounds?|iterations?)\b(?![:=]| ?\d)|%\|")
# A meter prints its last batch, and then its average in parentheses.
METER_AVERAGE = re.compile(rf" \( *({NUMBER})\)")

# A newline finishes a line. The others end a redraw: a carriage return, a backspace, a move of the
# cursor up, or other output directly after a tqdm bar.
TERMINATOR = re.compile(r"(\r*\n)|\r+(?=[^\r])|\x08+|\x1b\[\d*A")
BAR_END = re.compile(r"(?:\w/s|s/\w+)(?:, [^\]]*)?\](?= *\S)")
COLOR_CODE = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
MAX_PENDING_LENGTH, OVERLAP_LENGTH, MAX_CONTEXT_LENGTH = 2**16, 2**10, 400

IDENTITY_WORDS = (
    "rank|fold|seed|split|run|repeat|worker|process|node|gpu|class|task|dataset|default"
)
IDENTITY = re.compile(
    rf"""(?i)(?<![a-z])({IDENTITY_WORDS})(?:_?(?:id|idx))?"""
    r"""["']?[ _:=#]{0,3}(\d+)(?![.\d]*[a-z.]\d?)"""
)
SPLIT = re.compile(
    r"(?i)(?<![a-z])(?:(train)(?:ing)?|(val|eval|dev)(?:id(?:at(?:e|ion|ing))?)?"
    r"|(test)(?:ing)?)(?![a-z])"
)
SPLIT_SUFFIX = re.compile(
    r"""(?i)^%?\s*(?:[(\[]|on (?:the )?)\w+|(?:split|phase|mode|stage|set)["']?[:=] ?["']?\w+"""
)
# A number with its unit, and the word before it that names it.
FIELD = re.compile(
    r"""(?:[^\W\d][\w/@.-]*["']?[ \t]*[:=#]?[ \t]*[\[(]?)?(?<![^\W\d])[-+]?\d[\w.:/%+-]*"""
)
WORD = re.compile(r"[^\W\d_]{2,}")
NOISE_WORDS = {"info", "debug", "warning", "it", "eta", "am", "pm", "nan", "inf", "none", "tensor"}
COUNTER = re.compile(
    r"""(?i)(?<![a-z])(?:epoch|step|iter(?:ation)?|batch)["']?[ :=\[]*\d[\d/\][]*"""
)
EPOCH = re.compile(r"""(?i)(?<![a-z_])(?<!best )epoch["']?[ :=\[]*(\d+)""")
FOLD_HEADING = re.compile(r"(?i)(?<![a-z])(fold|seed)[ :=#]*(\d+)")
TABLE_HEADING = re.compile(r"(Test|Validate) metric")
MAX_SERIES_COUNT, MAX_TRACKED_COUNTERS = 1000, 64


@dataclass(frozen=True)
class Metric:
    name: str
    pattern: re.Pattern[str]
    # Whether the user wrote the pattern, which then has chosen among the labels.
    is_custom: bool = False

    @classmethod
    def from_name(cls, name: str) -> "Metric":
        # The literal comes first, so that the search can skip ahead to it.
        literal = re.escape(name).replace(r"\ ", r"[ \t]+")
        first_word = re.escape(name.split(" ")[0])
        whole_name = literal.replace(first_word, rf"{first_word}(?<![\w./-]{first_word})", 1)
        value = rf"(?:{SEPARATOR}|[ \t]+(?={WRAPPER}{NUMBER})){WRAPPER}({NUMBER}|{UNREADABLE})"
        return cls(name, re.compile(whole_name + value))

    @classmethod
    def from_pattern(cls, name: str, pattern: str) -> "Metric":
        try:
            compiled = re.compile(pattern)
        except re.error as error:
            raise InputError(f"--metric-pattern {pattern!r} is invalid: {error}.") from None
        if compiled.groups != 1:
            raise InputError(
                f"--metric-pattern {pattern!r} needs exactly one group, around the number. Write "
                "any other as (?:...)."
            )
        return cls(name, compiled, is_custom=True)


class SeriesKey(NamedTuple):
    # The words before the metric's name, without the names of other values.
    label: str = ""
    # "train", "val", "test" or empty.
    split: str = ""
    # As in "rank 1" or "fold 2": the id among several equivalent series.
    instance: str = ""


class Reading(NamedTuple):
    # NaN if `text` is not a number.
    value: float
    text: str
    line: str
    # Where the match, and its value, start in `line`.
    start: int
    value_start: int


@dataclass
class Series:
    key: SeriesKey
    last: Reading
    # The order of `last` among all of the metric's readings.
    position: int = 0
    # Those of finished lines, each with its epoch or -1. A bar's redraws set only `last`.
    values: "array[float]" = field(default_factory=lambda: array("d"))
    epochs: "array[int]" = field(default_factory=lambda: array("q"))
    # By the text of a line's counters, its readings. Unlabelled ranks repeat the counters.
    repeats: dict[str, list[Reading]] = field(default_factory=dict)


class MetricReader:
    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self.series: dict[SeriesKey, Series] = {}
        self._line_readings: dict[SeriesKey, Reading] = {}
        self._position = 0

    def read_text(self, text: str, context: "LineContext") -> None:
        for match in self.metric.pattern.finditer(text):
            before = text[max(match.start() - MAX_CONTEXT_LENGTH, 0) : match.start()]
            after = text[match.end() : match.end() + MAX_CONTEXT_LENGTH]
            number, is_custom = match[1] or "", self.metric.is_custom
            if not is_custom and number.isdigit() and NON_METRIC_SUFFIX.match(after):
                continue
            key = context.build_key(before, after, is_custom)
            line, start = before + match[0] + after, len(before)
            value_start = start + match.start(1) - match.start()
            self._add_reading(key, Reading(_parse_value(number), number, line, start, value_start))
            if not is_custom and (average := METER_AVERAGE.match(after)):
                value_start = start + len(match[0]) + average.start(1)
                reading = Reading(float(average[1]), average[1], line, start, value_start)
                self._add_reading(key._replace(label=f"{key.label} ()"), reading)

    def end_line(self, is_finished: bool, epoch: int) -> list[Series]:
        """Return the series that have a new value."""
        readings, self._line_readings = self._line_readings, {}
        for key, reading in readings.items() if is_finished else ():
            series = self.series[key]
            series.values.append(reading.value)
            series.epochs.append(epoch)
            if counters := " ".join(COUNTER.findall(reading.line)):
                _record_repeat(series.repeats, counters, reading)
        return [self.series[key] for key in readings if is_finished]

    def _add_reading(self, key: SeriesKey, reading: Reading) -> None:
        if key not in self.series and len(self.series) >= MAX_SERIES_COUNT:
            key = SeriesKey("other lines")
        series = self.series.setdefault(key, Series(key, reading))
        self._position += 1
        series.last, series.position, self._line_readings[key] = reading, self._position, reading


def _parse_value(text: str) -> float:
    try:
        return float(text.rstrip(",;"))
    except ValueError:
        return float("nan")


def _record_repeat(repeats: dict[str, list[Reading]], counters: str, reading: Reading) -> None:
    """Keep the first counters' readings, and the latest."""
    if len(readings := repeats.setdefault(counters, [])) <= MAX_TRACKED_COUNTERS:
        readings.append(reading)
    if len(repeats) > MAX_TRACKED_COUNTERS:
        del repeats[list(repeats)[1]]


@dataclass
class LineContext:
    """Parser state from earlier lines: the current epoch, fold and result table."""

    epoch: int = -1
    _heading: str = ""
    _training_number: int = 1
    _table_split: str = ""

    def update(self, line: str) -> None:
        lowered = line[:MAX_CONTEXT_LENGTH].lower()
        if "epoch" in lowered and (match := EPOCH.search(lowered)):
            epoch = min(int(match[1][:19]), 2**62)
            is_restart = epoch <= 1 and epoch < self.epoch and "best" not in lowered
            self._training_number += is_restart and not IDENTITY.search(lowered)
            self.epoch = epoch
        elif ("fold" in lowered or "seed" in lowered) and (match := FOLD_HEADING.search(lowered)):
            self._heading = f"{match[1]} {match[2]}"
        if " metric" in line and (match := TABLE_HEADING.search(line)):
            self._table_split = "test" if match[1] == "Test" else "val"

    def build_key(self, before: str, after: str, is_custom: bool) -> SeriesKey:
        identities = [f"{word.lower()} {n}" for word, n in IDENTITY.findall(f"{before} = {after}")]
        training = [f"training {self._training_number}"] if self._training_number > 1 else []
        instance = ", ".join(dict.fromkeys(identities or filter(None, [self._heading, *training])))
        if is_custom:
            return SeriesKey(instance=instance)
        if self._table_split and not any(map(str.isalnum, before)) and not COUNTER.search(after):
            return SeriesKey("final", self._table_split, instance)
        # The text between other values belongs to those, and can vary from line to line.
        segments = FIELD.split(before)
        suffixes = SPLIT_SUFFIX.findall(after) + SPLIT_SUFFIX.findall(f"={before}")
        splits = SPLIT.findall(" ".join([*segments, *suffixes]))
        split = (
            next((n for n, m in zip(("train", "val", "test"), splits[-1], strict=True) if m), "")
            if splits
            else ""
        )
        words = WORD.findall(
            SPLIT.sub("", " ".join(dict.fromkeys([segments[0], segments[-1]]))).lower()
        )
        return SeriesKey(" ".join(w for w in words if w not in NOISE_WORDS), split, instance)


class OutputParser:
    """Splits output into lines and redraws, and yields the first metric's series as they grow."""

    def __init__(
        self, readers: Sequence[MetricReader], remarks: re.Pattern[str] | None = None
    ) -> None:
        self._readers, self._remark_pattern = readers, remarks
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._pending = ""
        self._context = LineContext()
        # By the name of each group of `remarks`, the text of its last match.
        self.remarks: dict[str, str] = {}

    def feed(self, chunk: bytes) -> Iterator[Series]:
        text, position = self._pending + self._decoder.decode(chunk), 0
        for terminator in TERMINATOR.finditer(text):
            line = text[position : terminator.start()]
            position = terminator.end()
            if "]" in line and (bar := BAR_END.search(COLOR_CODE.sub("", line))):
                self._read_line(bar.string[: bar.end()], is_finished=False)
                line = bar.string[bar.end() :]
            yield from self._read_line(line, is_finished=bool(terminator[1]))
        if self._remark_pattern:
            for match in self._remark_pattern.finditer(text, 0, position):
                self.remarks[str(match.lastgroup)] = match[str(match.lastgroup)]
        self._pending = text[position:]
        if len(self._pending) > MAX_PENDING_LENGTH:
            # The retained suffix is parsed again, so a number truncated here is read in full.
            self._read_text(self._pending)
            self._pending = re.sub(r"^[\w./-]+", "", self._pending[-OVERLAP_LENGTH:])

    def finish(self) -> Iterator[Series]:
        return self.feed(b"\n")

    def _read_text(self, text: str) -> None:
        plain_text = COLOR_CODE.sub("", text) if "\x1b" in text else text
        self._context.update(plain_text)
        for reader in self._readers:
            reader.read_text(plain_text, self._context)

    def _read_line(self, line: str, is_finished: bool) -> list[Series]:
        self._read_text(line)
        updates = [reader.end_line(is_finished, self._context.epoch) for reader in self._readers]
        return updates[0]
