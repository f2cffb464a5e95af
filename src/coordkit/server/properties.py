"""A Java properties file whose values are taken out one by one, so that what is left can be judged."""

import logging
import re
from collections.abc import Collection
from pathlib import Path

import javaproperties

from coordkit.base.address import Address
from coordkit.base.typed_text import slip_in
from coordkit.base.user_files import read_text
from coordkit.errors import ConfigurationError

logger = logging.getLogger("coordkit.server")

_MAX_NUMBER = 2**31 - 1  # Java's int


class Properties:
    """Each getter removes its key, and returns None for one that is absent. Errors name the key."""

    def __init__(self, path: Path) -> None:
        self.left: dict[str, str] = {}
        self.known: set[str] = set()
        text = read_text(path)
        try:
            pairs = javaproperties.loads(text, object_pairs_hook=list)
        except javaproperties.InvalidUEscapeError:
            raise ConfigurationError(f"{path} has a bad \\u escape; write a backslash as two") from None
        for key, value in ((key.strip(), value.strip()) for key, value in pairs):
            if self.left.get(key, value) != value:
                logger.warning("%s sets %r more than once; the last value counts", path, key)
            if key:
                self.left[key] = value
        self._spellings = {key.lower(): key for key in self.left}

    def text(self, key: str) -> str | None:
        self.known.add(key)
        if (written := self._spellings.get(key.lower(), key)) != key:
            raise ConfigurationError(f"{written!r} must be spelled {key}")
        return self.left.pop(key, None)

    def verbatim(self, key: str, *, secret: bool = False) -> str | None:
        """A name or a password, in which a slip would silently stand for somebody else."""
        if (text := self.text(key)) and (slip := slip_in(text, secret=secret)):
            raise ConfigurationError(f"{key}: it has {slip}, which would count as part of it")
        return text

    def number(self, key: str, least: int = 1, most: int = _MAX_NUMBER) -> int | None:
        if (text := self.text(key)) is None:
            return None
        if re.fullmatch(r"[+-]?[0-9]{1,19}|0[xX][0-9a-fA-F]{1,8}", text):
            number = int(text, 16 if "x" in text.lower() else 10)
            if least <= number <= most:
                return number
        raise ConfigurationError(f"{key}: {text!r} is not a whole number from {least} to {most}")

    def seconds(self, key: str) -> float | None:
        milliseconds = self.number(key)
        return None if milliseconds is None else milliseconds / 1000

    def choice(self, key: str, choices: Collection[str]) -> str | None:
        if (text := self.text(key)) is None:
            return None
        for choice in choices:
            if choice.lower() == text.lower():
                return choice
        raise ConfigurationError(f"{key}: {text!r} is not supported; use {' or '.join(choices)}")

    def flag(self, key: str, default: bool = False) -> bool:
        text = self.choice(key, ("true", "false"))
        return default if text is None else text == "true"

    def words(self, key: str) -> set[str]:
        text = self.text(key) or ""
        words = {word.strip() for word in text.split(",")} - {""}
        if not all(re.fullmatch(r"[\w.*]+", word) for word in words):
            raise ConfigurationError(f"{key}: {text!r} is not a list of words with commas between them")
        return words

    def path(self, key: str) -> Path | None:
        if (text := self.text(key)) is None:
            return None
        # Java would keep these in the name, and start afresh in a directory that nobody meant.
        if not text or text.startswith("~") or slip_in(text):
            raise ConfigurationError(
                f"{key}: {text!r} is not a plain path: no quotes, ~, variables or comment after it, "
                "and each backslash written as two"
            )
        return Path(text)

    def address(self, key: str) -> Address | None:
        text = self.text(key)
        return None if text is None else _parse_address(key, text)

    def host(self, key: str) -> str | None:
        if (text := self.text(key)) is None:
            return None
        if text.count(":") == 1 or "]:" in text:
            raise ConfigurationError(f"{key}: {text!r} must be a host alone, without a port")
        return _parse_address(key, f"[{text.strip('[]')}]" if ":" in text else text, 0).host


def _parse_address(key: str, text: str, default_port: int | None = None) -> Address:
    try:
        return Address.parse(text, default_port)
    except ConfigurationError as error:
        raise ConfigurationError(f"{key}: {error}") from None
