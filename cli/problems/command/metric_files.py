"""Reading --metric-file. Each record becomes a line of text, which the one parser then reads."""

import csv
import glob
import io
import json
import re
import struct
import time
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from evohpo.cli.problems.command.metrics import IDENTITY_WORDS
from evohpo.objectives.errors import require_extra

EVENT_FILE = "tfevents"
SUFFIXES = (".json", ".jsonl", ".ndjson", ".csv", ".tsv")
CONTEXT_KEY = re.compile(rf"(?i)epoch|step|phase|mode|stage|set|{IDENTITY_WORDS}")
MIN_POLL_SECONDS, MAX_POLL_FRACTION = 0.1, 0.1
MAX_FILE_BYTES = 200_000_000


class MetricFiles:
    """The files that match a path or a glob, or are under it, and that change after this starts."""

    def __init__(self, pattern: str, names: Collection[str], has_run: bool = False) -> None:
        self._pattern, self._names = pattern, names
        self._initial_file_stats = {} if has_run else self._read_file_stats()
        self._file_stats = self._initial_file_stats
        # A script may append to the file of an earlier trial.
        self._initial_contents = {
            path: path.read_bytes()
            for path in self._file_stats
            if path.suffix not in (".json",) and self._file_stats[path][1] < 2**24
        }
        self._next_poll_time = 0.0
        # The numeric fields that the files have, for a message.
        self.field_names: dict[str, None] = {}

    def poll_text(self) -> str | None:
        """Return all the lines, if the files have changed. Polling takes a bounded time."""
        if (start := time.monotonic()) < self._next_poll_time:
            return None
        text = (
            self.read_text(is_final=False) if self._read_file_stats() != self._file_stats else None
        )
        end = time.monotonic()
        self._next_poll_time = end + max(MIN_POLL_SECONDS, (end - start) / MAX_POLL_FRACTION)
        return text

    def read_text(self, is_final: bool = True) -> str:
        self._file_stats = file_stats = self._read_file_stats()
        changed = [
            p
            for p in sorted(file_stats, key=file_stats.__getitem__)
            if file_stats[p] != self._initial_file_stats.get(p)
        ]
        texts: dict[tuple[Path, str], str] = {}
        for path in changed:
            # Each of Hugging Face's checkpoints has the whole history so far.
            directory = Path(re.sub(r"[/\\]checkpoint-\d+$", "", str(path.parent)))
            if text := "".join(map(self._format_record, self._read_records(path, is_final))):
                texts[directory, path.name] = text
        directories = list(dict.fromkeys(directory for directory, _ in texts))
        return "".join(
            # Keras writes the same tags to train/ and validation/.
            re.sub(r"(?m)^(?=.)", _get_prefix(directory, directories), text)
            for (directory, _), text in texts.items()
        )

    def _read_file_stats(self) -> dict[Path, tuple[int, int]]:
        file_stats = {}
        for match in map(Path, glob.glob(self._pattern, recursive=True)):  # noqa: PTH207
            files = [p for p in match.rglob("*") if p.suffix in SUFFIXES or EVENT_FILE in p.name]
            for path in files if match.is_dir() else [match]:
                try:
                    status = path.stat()
                except OSError:  # The script has just removed it.
                    continue
                if status.st_size <= MAX_FILE_BYTES:
                    file_stats[path] = status.st_mtime_ns, status.st_size
        return file_stats

    def _read_records(self, path: Path, is_final: bool) -> list[Mapping[str, Any]]:
        try:
            contents, old = path.read_bytes(), self._initial_contents.get(path, b"")
        except OSError:
            return []
        records = _parse_records(path, contents, is_final)
        is_appended = old and len(contents) > len(old) and contents.startswith(old)
        return records[len(_parse_records(path, old, True)) :] if is_appended else records

    def _format_record(self, record: Mapping[str, Any]) -> str:
        context = [
            f"{key}={value}"
            for key, value in record.items()
            if CONTEXT_KEY.fullmatch(key) and value not in ("", None)
        ]
        fields = []
        for key, value in record.items():
            parent, _, leaf = key.rpartition(".")
            self.field_names[key] = None
            if value != "" and (key in self._names or leaf in self._names):
                fields.append(
                    f"{key}={value}" if key in self._names else f"{parent} {leaf}={value}"
                )
        return " ".join(" ".join(context + fields).split()) + "\n" if fields else ""


def _get_prefix(directory: Path, directories: list[Path]) -> str:
    if len(directories) == 1:
        return ""
    is_split = re.fullmatch(r"train|validation|val|test", directory.name)
    return f"{directory.name}: " if is_split else f"run {directories.index(directory) + 1}: "


def _parse_records(path: Path, contents: bytes, is_final: bool) -> list[Mapping[str, Any]]:
    if EVENT_FILE in path.name:
        return list(_parse_events(contents))
    text = contents.decode("utf-8-sig", "replace")
    if document := _parse_json(text):
        return document
    # The last line may still be incomplete.
    text = text if is_final else text[: text.rfind("\n") + 1]
    if text.lstrip().startswith(("{", "[")):
        return [record for line in text.splitlines() for record in _parse_json(line)]
    delimiter = "\t" if "\t" in text.partition("\n")[0] else ","
    rows = csv.DictReader(io.StringIO(text, newline=""), delimiter=delimiter, restval="")
    return [{key.strip(): value.strip() for key, value in row.items() if key} for row in rows]


def _parse_json(text: str) -> list[Mapping[str, Any]]:
    try:
        return list(_flatten_document(json.loads(text)))
    except (ValueError, RecursionError):
        return []


def _flatten_document(document: Any, prefix: str = "") -> Iterator[dict[str, Any]]:
    """Lists of tables, as in Hugging Face's state, and tables of lists, as in Keras's history."""
    if isinstance(document, list):
        for item in document:
            yield from _flatten_document(item, prefix)
    if not isinstance(document, dict):
        return
    record, columns, pending = {}, {}, [(prefix, document)]
    while pending:
        parent, table = pending.pop(0)
        for key, value in table.items():
            if isinstance(value, dict):
                pending.append((f"{parent}{key}.", value))
            elif not isinstance(value, list):
                record[parent + key] = value
            elif any(isinstance(item, dict) for item in value):
                yield from _flatten_document(value, parent)
            else:
                columns[parent + key] = value
    for index in range(max(map(len, columns.values()), default=0)):
        yield {key: values[index] for key, values in columns.items() if index < len(values)}
    yield record


def _parse_events(contents: bytes) -> Iterator[dict[str, Any]]:
    """TensorBoard's own loader would import TensorFlow, so the records are framed here."""
    require_extra("tensorboard", "tensorboard")
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.util.tensor_util import make_ndarray

    position, header = 0, struct.Struct("<QI")
    while position + header.size <= len(contents):
        start = position + header.size
        end = start + header.unpack_from(contents, position)[0]
        if (position := end + 4) > len(contents):
            return
        event = Event.FromString(contents[start:end])
        for value in event.summary.value:
            if value.HasField("simple_value"):
                yield {"step": event.step, value.tag: f"{value.simple_value:.7g}"}
            elif value.metadata.plugin_data.plugin_name == "scalars":
                yield {"step": event.step, value.tag: make_ndarray(value.tensor)}
