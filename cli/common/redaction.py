"""Removing passwords and tokens from text that is printed or stored."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from urllib.parse import quote, quote_plus

MASK = "***"
SECRET_KEY = r"\w*(?:pass|pwd|secret|token)\w*"
# `Path` turns :// into :/, and a password may contain an unescaped @ or /.
URL_PASSWORD = re.compile(r"(\w:/{1,2}[^:/\s]*:)(?:\S+|[^\n/@]+)@")
QUERY_SECRET = re.compile(rf"((?:[?&;=]|%3B){SECRET_KEY}(?:=|%3D))[^&;\s'\"]+", re.IGNORECASE)
# A driver's connection arguments, as keywords or as a dictionary.
KEYWORD_PASSWORD = re.compile(r"""(password['"]?(?:=|: ?(?=['"])))('[^']*'|"[^"]*"|[^\s&;,)]+)""")
# A name that ends in one of these words. A tokenizer's special tokens and a budget are not secret.
SPECIAL_TOKENS = "pad|eos|bos|unk|sep|cls|mask|special|start|end|stop|per|max|min|num|n|new|image"
SECRET_NAME = (
    rf"(?<![\w.-])(?![\w.-]*(?<![a-z])(?:{SPECIAL_TOKENS})[_-]token(?![\w-]))"
    r"[\w.-]*?(?:(?:api|access|private|secret|license|wandb)[_-]?key|secret|password|passwd|passphrase"
    r"|token|credentials?|authorization|(?<![a-z])(?:pwd|auth))"
)
SECRET_FLAG = re.compile(rf"(?i)(?=-){SECRET_NAME}")
# Inside one argument, which may be a whole shell command or a config file.
SECRET_VALUES = [
    re.compile(rf"(?i)\A{SECRET_NAME}=(\S+)\Z"),
    re.compile(
        rf"""(?i){SECRET_NAME}["']?[ \t]*[=:][ \t]*"""
        r"""(?:"([^"\n]+)"|'([^'\n]+)'|(?:bearer |basic )?([^\s"',;&]+))"""
    ),
    re.compile(rf"""(?i)(?=--){SECRET_NAME} +(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"';&-][^\s;&]*))"""),
    re.compile(r"\w://[^:/\s]*:([^\s/]+)@"),
]
SPACED_SECRET = re.compile(rf"(?is)(?=-){SECRET_NAME}=(.+)")
NON_SECRET = re.compile(r"(?i)true|false|none|null|\*+|\$.*|.*\{[\w.]+\}.*")


def find_secrets(arguments: Sequence[str]) -> list[str]:
    """The values that `mask_arguments` masks."""
    return sorted({arguments[index][start:end] for index, start, end in _locate_secrets(arguments)})


def mask_arguments(arguments: Sequence[str]) -> list[str]:
    """Mask the X of --api-key X, --password=X, HF_TOKEN=X and scheme://user:X@host."""
    masked, previous = list(arguments), (len(arguments), 0)
    for index, start, end in sorted(
        set(_locate_secrets(arguments)), key=lambda s: (s[0], s[2], -s[1]), reverse=True
    ):
        if (index, end) <= previous:  # It overlaps no part that is masked already.
            masked[index] = masked[index][:start] + MASK + masked[index][end:]
            previous = index, start
    return masked


def _locate_secrets(arguments: Sequence[str]) -> Iterator[tuple[int, int, int]]:
    """Yield each secret's argument, and its start and end offsets in it."""
    for index, (previous, argument) in enumerate(pairwise(["", *arguments])):
        matches = [SPACED_SECRET.fullmatch(argument)]
        matches += [match for pattern in SECRET_VALUES for match in pattern.finditer(argument)]
        spans = [match.span(match.lastindex or 0) for match in matches if match]
        if SECRET_FLAG.fullmatch(previous) and not argument.startswith("--"):
            spans.append((0, len(argument)))
        for start, end in spans:
            value = argument[start:end]
            # Unlike `Path.exists`, this accepts a value that is too long for a file name.
            if value and not NON_SECRET.fullmatch(value) and not os.path.exists(value):  # noqa: PTH110
                yield index, start, end


def redact_passwords(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask any text in a password position, and every whole-word occurrence of `secrets`."""
    for secret in secrets:
        spellings = sorted({secret, quote(secret, safe=""), quote_plus(secret)}, key=len)
        alternatives = "|".join(map(re.escape, reversed(spellings)))
        text = re.sub(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", MASK, text)
    text = URL_PASSWORD.sub(rf"\1{MASK}@", text)
    text = QUERY_SECRET.sub(rf"\1{MASK}", text)
    return KEYWORD_PASSWORD.sub(rf"\1{MASK}", text)
