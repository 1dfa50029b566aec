"""Inferring patient ids from image paths, such as person12_view0.png."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from evohpo.objectives.errors import InputError
from evohpo.objectives.readers.given_splits import parse_split_name

Tokens = tuple[str, ...]
# Which tokens of a path are searched for a stem.
KEYWORD, DIRECTORIES, LEADING, TRAILING = "keyword", "directories", "leading", "trailing"
# A patient's token is one of many alternatives, and usually covers a small part of its class.
MIN_SIBLING_COUNT, MAX_CLASS_FRACTION = 8, 0.25
# Fewer directories than this may be batches, so a stem in the file names takes precedence.
MIN_PATIENT_DIRECTORIES = 20
# A token with an unusual shape and more images than this names a series, not a patient.
MAX_UNUSUAL_TOKEN_IMAGES = 10
MAX_SUFFIX_TOKENS = 3
PATIENT_KEYWORD = re.compile(
    r"(?<![^\W_])(patient|subject|subj|sub|person|participant|case|pid|pat|pt|p)[ _-]?([a-z]?\d+)"
)
ID_WITH_SUFFIX = re.compile(r"(?![\da-f]{8,}$)([^\W\d]*\d+)([^\W\d]+\d*)")
FILE_EXTENSION = re.compile(r"\.[^\W\d]\w{1,4}$")
DATE = re.compile(r"(?<![\da-f])(19|20)\d\d[-_.]?(0[1-9]|1[0-2])[-_.]?[0-3]\d(?![\da-f])")


@dataclass(frozen=True)
class StemRule:
    """A patient's stem is the longest matching prefix of a path's tokens, and the next token.

    With a `suffix_length`, it is instead all the tokens but that many.
    """

    source: str
    prefixes: frozenset[Tokens] = frozenset([()])
    suffix_length: int = 0

    def get_stem(self, tokens: Tokens) -> str | None:
        if self.suffix_length:
            return "_".join(tokens[: -self.suffix_length]) or None
        lengths = (n for n in reversed(range(len(tokens))) if tokens[:n] in self.prefixes)
        return next(("_".join(tokens[: length + 1]) for length in lengths), None)

    def extract_patients(self, names: Sequence[str], classes: Sequence[str]) -> list[str | None]:
        return list(map(self.get_stem, _tokenize_paths(names, classes, self.source)))

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "prefixes": sorted(self.prefixes),
            "suffix_length": self.suffix_length,
        }

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> "StemRule":
        return cls(
            record["source"], frozenset(map(tuple, record["prefixes"])), record["suffix_length"]
        )


def match_group_pattern(
    pattern: str, names: Sequence[str], is_required: bool = True
) -> list[str | None]:
    """The patient is the pattern's first group, or its whole match, in the file name or path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"«group_pattern» {pattern!r} is not a regular expression: {error}."
        ) from None
    patients = []
    for name in names:
        match = expression.search(PurePosixPath(name).name) or expression.search(name)
        patient = next(filter(None, [*match.groups(), match[0]]), None) if match else None
        if is_required and not patient:
            raise InputError(f"«group_pattern» {pattern!r} does not match the image {name}.")
        patients.append(patient)
    return patients


def infer_patients(
    names: Sequence[str], labels: Sequence[str]
) -> tuple[StemRule | None, pd.Series]:
    """Return the rule that finds shared stems, and each image's patient where it has one."""
    unshared: list[tuple[StemRule, pd.DataFrame]] = []
    for rule, stems in _generate_candidates(names, labels):
        if stems["is_shared"].any():
            break
        unshared.append((rule, stems))
    else:
        # A stem that no two images share yet can still identify a later image's patient.
        rule, stems = next(pair for pair in unshared if pair[0].source in (KEYWORD, LEADING))
    # A stem that is the whole name, as in 7.png, is only a counter.
    is_patient = stems["is_shared"] | stems["has_suffix"]
    return rule if is_patient.any() else None, stems["stem"].where(is_patient)


def _generate_candidates(
    names: Sequence[str], labels: Sequence[str]
) -> Iterator[tuple[StemRule, pd.DataFrame]]:
    """Yield rules with their stems, those with the strongest evidence first."""

    def apply_rule(source: str, suffix_length: int = 0) -> tuple[StemRule, pd.DataFrame]:
        paths = _tokenize_paths(names, labels, source)
        rule = StemRule(source, suffix_length=suffix_length)
        if source != KEYWORD and not suffix_length:
            rule = StemRule(source, frozenset(_find_prefixes(paths, labels)))
        stems = pd.DataFrame({"stem": pd.Series(map(rule.get_stem, paths), dtype="str")})
        stems["label"] = labels
        stems["name"] = names if source == DIRECTORIES else list(map("_".join, paths))
        stems["has_suffix"] = stems["stem"].notna() & (stems["stem"] != stems["name"])
        stems["is_shared"] = stems.groupby("stem")["name"].transform("nunique") > 1
        return rule, stems

    rule, stems = apply_rule(KEYWORD)
    if stems["stem"].notna().mean() > 0.9 and stems["stem"].nunique() > 2:
        yield rule, stems
        if stems["has_suffix"].any():
            return
    directories = apply_rule(DIRECTORIES)
    if directories[1]["stem"].nunique() >= MIN_PATIENT_DIRECTORIES:
        yield directories
    yield apply_rule(LEADING)
    yield directories
    for suffix_length in range(1, MAX_SUFFIX_TOKENS + 1):
        rule, stems = apply_rule(LEADING, suffix_length)
        if stems.groupby("label")["stem"].nunique().min() >= MIN_SIBLING_COUNT:
            yield rule, stems
    rule, stems = apply_rule(TRAILING)
    # Counters, as in n_1 and p_1, share a last token by chance, but not within one class.
    if (stems.duplicated(["stem", "label"], keep=False) & stems["is_shared"]).mean() > 0.5:
        yield rule, stems


def _find_prefixes(paths: list[Tokens], labels: Sequence[str]) -> list[Tokens]:
    """Descend the trie of tokens until a node has many small children."""
    class_sizes = Counter(labels)
    prefixes = []
    pending: list[tuple[Tokens, Sequence[int]]] = [((), range(len(paths)))]
    while pending:
        prefix, indices = pending.pop()
        children = defaultdict(list)
        for index in indices:
            if len(paths[index]) > len(prefix):
                children[paths[index][len(prefix)]].append(index)
        shapes = {token: re.sub(r"\d+", "0", token) for token in children}
        shape_counts = Counter(shapes.values())
        kind_counts = Counter("0" in shape for shape in shapes.values())
        has_patients = False
        for token, members in children.items():
            shape = shapes[token]
            is_series = "0" in shape and shape_counts[shape] < MIN_SIBLING_COUNT
            max_size = MAX_CLASS_FRACTION * class_sizes[labels[members[0]]]
            if is_series:
                max_size = min(max_size, MAX_UNUSUAL_TOKEN_IMAGES)
            elif "0" in shape:
                max_size = len(paths)
            if kind_counts["0" in shape] >= MIN_SIBLING_COUNT and len(members) <= max(max_size, 1):
                has_patients = True
            else:
                pending.append(((*prefix, token), members))
        if has_patients:
            prefixes.append(prefix)
    return prefixes


def _tokenize_paths(names: Sequence[str], classes: Sequence[str], source: str) -> list[Tokens]:
    """Class and split names are removed, since one patient can appear under several."""
    class_names = {name.casefold() for name in classes}
    class_words = {word for name in class_names for word in re.findall(r"[^\W\d_]{2,}", name)}
    parts = [name.casefold().split("/") for name in names]
    directories = {directory for path in parts for directory in path[:-1]}
    ignored = {d for d in directories if d in class_names or parse_split_name(d)}
    parts = [[part for part in path[:-1] if part not in ignored] + path[-1:] for path in parts]
    if source == KEYWORD:
        return [_tokenize_by_keyword(FILE_EXTENSION.sub("", "/".join(path))) for path in parts]
    # A date is shared by everyone who was scanned on it, so it goes last. A rare match is an id.
    dates: list[Tokens] = [()] * len(parts)
    if sum(bool(DATE.search("/".join(path))) for path in parts) > 0.9 * len(parts):
        dates = [tuple(match[0] for match in DATE.finditer("/".join(path))) for path in parts]
        parts = [[DATE.sub("", part) for part in path] for path in parts]
    if source == DIRECTORIES:
        return [tuple(filter(None, path[:-1])) for path in parts]
    step = -1 if source == TRAILING else 1
    return [
        _tokenize_file_name(path[-1], class_words)[::step] + date
        for path, date in zip(parts, dates, strict=True)
    ]


def _tokenize_by_keyword(path: str) -> Tokens:
    """The id, and the rest of the path. Of p10/p10000032, the longer id is the patient."""
    match = max(PATIENT_KEYWORD.finditer(path), key=lambda m: (len(m[1]), len(m[2])), default=None)
    if match is None:
        return ()
    return tuple(filter(None, [match[1] + match[2], path[: match.start()] + path[match.end() :]]))


def _tokenize_file_name(name: str, ignored: set[str]) -> Tokens:
    tokens: list[str] = []
    for word in re.findall(r"[^\W_]+", FILE_EXTENSION.sub("", name)):
        match = ID_WITH_SUFFIX.fullmatch(word)
        tokens += match.groups() if match else [word]
    return tuple(token for token in tokens if token not in ignored)
