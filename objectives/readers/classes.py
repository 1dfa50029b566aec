"""Inferring which of two classes is the positive one, the event."""

import re
from collections.abc import Collection

from evohpo.objectives.errors import InputError

EVENT_WORDS = {
    *("yes", "y", "true", "t", "+", "positive", "pos", "present", "presence", "event", "case"),
    *("ja", "oui", "si", "sí", "sì", "sim", "wahr", "vrai", "positiv", "positif", "positivo"),
    *("disease", "diseased", "sick", "ill", "abnormal", "malignant", "bad", "poor"),
    *("dead", "died", "death", "deceased", "expired", "failure", "failed"),
}
NON_EVENT_WORDS = {
    *("0", "no", "n", "false", "-", "negative", "neg", "absent", "absence", "none", "control"),
    *("nein", "non", "nee", "nej", "não", "falsch", "faux", "negativ", "négatif", "negativo"),
    *("healthy", "well", "normal", "benign", "clear", "good", "favorable", "favourable"),
    *("alive", "living", "censored"),
    *("survive", "survived", "surviving", "survival", "survivor", "survivors", "live", "lived"),
}
NEGATIONS = {"no", "not", "non", "without", "free", "never", "kein", "keine", "nicht"}
NEGATION_PREFIX = re.compile(r"^(not|non|no|un)")


def order_classes(names: Collection[str], positive: str | None) -> list[str]:
    """Sort class names so that the second of two is the event."""
    if positive is not None:
        matches = [name for name in names if name.casefold() == positive.strip().casefold()]
        if len(matches) != 1 or len(names) != 2:
            raise InputError(
                f"«positive» must name one of two classes, but is {positive!r}, and the classes "
                f"are: {', '.join(sorted(names))}."
            )
        return sorted(names, key=matches.__contains__)
    if len(names) != 2:
        return sorted(names, key=lambda name: (_get_polarity(_split_words(name)) >= 0, name))
    first, second = sorted(names)
    difference = _compare_polarity(_split_words(first), _split_words(second))
    if not difference:
        raise InputError(
            f"Which class is the event: {first!r} or {second!r}? Give it as «positive=VALUE»."
        )
    return [second, first] if difference > 0 else [first, second]


def _split_words(name: str) -> list[str]:
    text = name.casefold().strip()
    if re.fullmatch(r"[-+]?[\d.]+", text):
        return [text]
    # A digit inside a name, as in "stage 0" or "0_covid", does not identify the event.
    return re.findall(r"[^\W\d_]+|[-+]$", text)


def _compare_polarity(first: list[str], second: list[str]) -> int:
    """Positive if `first` is the event, negative if `second` is, and 0 if it is ambiguous."""
    if {*first, *second} == {"-1", "1"}:
        return int(first[0]) - int(second[0])
    for sign, negated, base in [(-1, first, second), (1, second, first)]:
        if re.fullmatch("(not|non|no)" + re.escape("".join(base)), "".join(negated)):
            return sign * (_get_polarity(base) or 1)
    for name, other in [(first, second), (second, first)]:
        # "Triple negative" is a subtype, unless the other class is its positive.
        if len(name) > 1 and {"negative", "positive"} & set(name) and not _get_polarity(other):
            return 0
    return _get_polarity(first) - _get_polarity(second)


def _get_polarity(words: list[str]) -> int:
    """1 for an event, -1 for its absence, and 0 if unknown."""
    if len(words) > 1:
        # A single letter means yes or no only on its own.
        words = [word for word in words if len(word) > 1 or word in "+-"]
    base_words = [word for word in words if word not in NEGATIONS] or words
    polarities = set(map(_get_word_polarity, base_words)) - {0}
    # In "disease absent", the negation takes precedence.
    polarity = min(polarities, default=0)
    return -(polarity or 1) if len(base_words) < len(words) else polarity


def _get_word_polarity(word: str) -> int:
    for sign, base in [(1, word), (-1, NEGATION_PREFIX.sub("", word))]:
        if base in EVENT_WORDS | NON_EVENT_WORDS and (sign > 0 or len(base) > 2):
            return sign if base in EVENT_WORDS else -sign
    return 0
