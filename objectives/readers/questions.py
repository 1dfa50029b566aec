"""Collecting all ambiguities in an input, so that one InputError reports them together."""

from collections.abc import Iterator
from contextlib import contextmanager

from evohpo.objectives.errors import InputError

MAX_LISTED_QUESTIONS = 30


class Questions:
    def __init__(self) -> None:
        self._texts: list[str] = []

    def add(self, text: str) -> None:
        if text not in self._texts:
            self._texts.append(text)

    @contextmanager
    def collect(self) -> Iterator[None]:
        """Record the block's InputError as a question, and continue after the block."""
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def raise_if_any(self) -> None:
        if len(self._texts) == 1:
            raise InputError(self._texts[0])
        if self._texts:
            listed = self._texts[:MAX_LISTED_QUESTIONS]
            lines = [f"  {number}. {text}" for number, text in enumerate(listed, start=1)]
            suffix = f". The first {len(listed)}" if len(listed) < len(self._texts) else ""
            title = f"The data raises {len(self._texts)} questions{suffix}:"
            raise InputError("\n".join([title, *lines]))
