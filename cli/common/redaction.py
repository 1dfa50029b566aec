"""Removing passwords from text that is printed or stored."""

import re
from collections.abc import Iterable
from urllib.parse import quote, quote_plus

MASK = "***"
SECRET_KEY = r"\w*(?:pass|pwd|secret|token)\w*"
# `Path` turns :// into :/, and a password may contain an unescaped @ or /.
URL_PASSWORD = re.compile(r"(\w:/{1,2}[^:/\s]*:)(?:\S+|[^\n/@]+)@")
QUERY_SECRET = re.compile(rf"((?:[?&;=]|%3B){SECRET_KEY}(?:=|%3D))[^&;\s'\"]+", re.IGNORECASE)
# A driver's connection arguments, as keywords or as a dictionary.
KEYWORD_PASSWORD = re.compile(r"""(password['"]?(?:=|: ?(?=['"])))('[^']*'|"[^"]*"|[^\s&;,)]+)""")


def redact_passwords(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask whatever stands as a password, and every whole-word occurrence of `secrets`."""
    for secret in secrets:
        spellings = sorted({secret, quote(secret, safe=""), quote_plus(secret)}, key=len)
        alternatives = "|".join(map(re.escape, reversed(spellings)))
        text = re.sub(rf"(?<![^\W_])(?:{alternatives})(?![^\W_])", MASK, text)
    text = URL_PASSWORD.sub(rf"\1{MASK}@", text)
    text = QUERY_SECRET.sub(rf"\1{MASK}", text)
    return KEYWORD_PASSWORD.sub(rf"\1{MASK}", text)
