"""Whether a value has read back as it was. `==` overlooks time zones, and not every class has it."""

import dataclasses
import datetime
from collections import deque
from collections.abc import Mapping
from typing import Any

import attrs


def is_pydantic(cls: Any) -> bool:
    return hasattr(cls, "model_validate_json")


def _parts(value: Any) -> Mapping[Any, Any] | None:
    cls: Any = type(value)
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple | deque):
        return dict(enumerate(value))
    if isinstance(value, set | frozenset):
        return dict.fromkeys(value)
    if attrs.has(cls):
        return {field.name: getattr(value, field.name) for field in attrs.fields(cls) if field.eq}
    if dataclasses.is_dataclass(cls):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(cls) if field.compare}
    return getattr(value, "__dict__", None) if is_pydantic(cls) or cls.__eq__ is object.__eq__ else None


def difference(value: Any, back: Any, where: str = "$") -> str | None:
    if value is back or (type(value) in (str, int, float) and value == back):
        return None
    zone = value.tzinfo if isinstance(value, datetime.datetime) else None
    if zone and zone.utcoffset(None) is None and zone != getattr(back, "tzinfo", None):
        return f"the time zone {zone} would be lost, so convert it to UTC @ {where}"
    parts, parts_back = _parts(value), _parts(back)
    if parts is not None and parts_back is not None and parts.keys() == parts_back.keys():
        keys_back = {key: key for key in parts_back}
        for key, part in parts.items():
            place = f"{where}[{key!r}]"
            if found := difference(key, keys_back[key], place) or difference(part, parts_back[key], place):
                return found
        if type(value) is type(back):
            return None
    return None if value == back else f"{value!r:.80} would read back as {back!r:.80} @ {where}"
