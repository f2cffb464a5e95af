"""Slips in what users type into variables and files, where no shell tidies it.

`docker run --env-file`, Compose lists and editors keep quotes, comments and stray spaces in a value. Taken as
it is, that names another directory or another user. Tidied, it may leave behind data that lies under the
untidy name. So it is refused.
"""

import re

_QUOTE = "[\"'`\u2018\u2019\u201c\u201d]"
_INVISIBLE = "[\\s\u200b-\u200f\u2060\ufeff]"
_VARIABLE = r"(\$\(\w+\)|\$\{[^}]*\}|%[A-Za-z_]\w+%)"
_ANYWHERE = {
    "a space or an invisible character at one end": f"\\A{_INVISIBLE}|{_INVISIBLE}\\Z",
    "a comment after it": r"\s#",
}
_IN_A_NAME = {
    "a control character": r"[\x00-\x1f\x7f]",
    "quotes": f"\\A{_QUOTE}|{_QUOTE}\\Z",
    "a variable that was not expanded": rf"{_VARIABLE}|(\A|/)\$[A-Za-z_]",
}
_IN_A_SECRET = {  # which may hold any character by chance
    "quotes": f"\\A{_QUOTE}.*{_QUOTE}\\Z",
    "a variable that was not expanded": rf"\A{_VARIABLE}\Z",
}


def slip_in(text: str, *, secret: bool = False) -> str | None:
    """What the text has that was probably not meant as part of it."""
    slips = _ANYWHERE | (_IN_A_SECRET if secret else _IN_A_NAME)
    return next((slip for slip, pattern in slips.items() if re.search(pattern, text)), None)
