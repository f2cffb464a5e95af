"""Keeps the fields that a newer release has stored, through an update by one that does not know them.

All values here are JSON: `stored` was read as `known`, which the update has turned into `new`.
"""

import json
from collections import Counter, defaultdict
from typing import Any


def with_unknown_fields(new: Any, known: Any, stored: Any, where: str = "$") -> Any:
    """Raises ValueError where it cannot be told whose they are."""
    if not type(new) is type(known) is type(stored) or not _has_unknown(known, stored):
        return new
    if new == known:
        return stored
    if isinstance(new, list):
        return _with_items_as_stored(new, known, stored, where)
    unknown = {key: item for key, item in stored.items() if key not in known and key not in new}
    if unknown and new.keys() - known.keys() and known.keys() - new.keys():
        raise _unclear(where)  # another class of a union has taken its place
    return {
        key: with_unknown_fields(item, known.get(key), stored.get(key), f"{where}.{key}")
        for key, item in new.items()
    } | unknown


def _with_items_as_stored(new: list[Any], known: list[Any], stored: list[Any], where: str) -> list[Any]:
    """An item has no name, so only an equal one is known to be the same."""
    if not _agree(known, stored):  # a set has no order
        objects = [item for item in known + stored if isinstance(item, dict)]
        names = [name for name in (objects or [{}])[0] if all(name in item for item in objects)]

        def shared_fields(item: Any) -> str:
            return _text([item[name] for name in names] if isinstance(item, dict) else item)

        known, stored = sorted(known, key=shared_fields), sorted(stored, key=shared_fields)
        if not _agree(known, stored):
            raise _unclear(where)
    equals: defaultdict[str, list[Any]] = defaultdict(list)
    for item, as_stored in zip(known, stored, strict=True):
        equals[_text(item)].append(as_stored)
    before, after = Counter(map(_text, known)), Counter(map(_text, new))
    has_new_items = bool(after - before)
    for text, items in equals.items():
        # It may have been changed and not removed; or one of several was removed.
        in_doubt = after[text] != before[text] and (has_new_items or (after[text] and len(items) > 1))
        if in_doubt and any(_has_unknown(json.loads(text), item) for item in items):
            raise _unclear(where)
    unused = {text: iter(items) for text, items in equals.items()}
    return [next(unused.get(_text(item), iter(())), item) for item in new]


def _text(item: Any) -> str:
    return json.dumps(item, sort_keys=True)


def _has_unknown(known: Any, stored: Any) -> bool:
    if known == stored or type(known) is not type(stored):
        return False
    if isinstance(stored, dict):
        return any(key not in known or _has_unknown(known[key], item) for key, item in stored.items())
    return isinstance(stored, list) and any(map(_has_unknown, known, stored))


def _agree(known: Any, stored: Any) -> bool:
    if isinstance(known, dict) and isinstance(stored, dict):
        return all(_agree(known[key], stored[key]) for key in known.keys() & stored.keys())
    if isinstance(known, list) and isinstance(stored, list):
        return len(known) == len(stored) and all(map(_agree, known, stored))
    return bool(known == stored)


def _unclear(where: str) -> ValueError:
    return ValueError(
        f"an item at {where} has fields that this class does not know, and may have been replaced. "
        "Update it with a class that knows them, remove it in an update of its own, or drop them with `set`"
    )
