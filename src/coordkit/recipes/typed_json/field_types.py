"""Reading the annotations of a typed node's classes."""

import contextlib
import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Any, get_args, get_origin

import attrs


@functools.lru_cache(256)
def field_types(cls: type) -> dict[str, Any] | None:
    """None unless the class is made of named fields."""
    if attrs.has(cls):
        declared = {field.name: field.type for field in attrs.fields(cls)}
    elif dataclasses.is_dataclass(cls):
        declared = {field.name: field.type for field in dataclasses.fields(cls)}
    elif hasattr(cls, "__required_keys__") or hasattr(cls, "_fields"):
        declared = dict(getattr(cls, "__annotations__", {}))
    else:
        return None
    if any(map(_is_quoted, declared.values())):
        try:
            hints = typing.get_type_hints(cls)
        except NameError:  # a local class, whose types attrs may have been told
            hints = {}
        declared = {name: hints.get(name, hint) for name, hint in declared.items()}
    return declared


def _is_quoted(hint: Any) -> bool:
    if get_origin(hint) is typing.Literal:
        return False
    arguments = get_args(hint)[: 1 if get_origin(hint) is typing.Annotated else None]
    return isinstance(hint, str | typing.ForwardRef) or any(map(_is_quoted, arguments))


def resolve_quotes(hint: Any, seen: set[type]) -> None:
    """Put the class in place of its name in a field such as `list["Tree"]`, in all that `hint` leads to.

    cattrs sees through an annotation only if the whole of it is quoted.
    """
    for argument in get_args(hint):
        resolve_quotes(argument, seen)
    if not isinstance(cls := get_origin(hint) or hint, type) or cls in seen:
        return
    seen.add(cls)
    fields: Any = (
        attrs.fields(cls) if attrs.has(cls) else dataclasses.is_dataclass(cls) and dataclasses.fields(cls)
    )
    for field in fields or ():
        if not isinstance(field.type, str) and _is_quoted(field.type):
            with contextlib.suppress(NameError, KeyError):  # converting says so, if it matters
                hints = typing.get_type_hints(cls, localns={cls.__name__: cls}, include_extras=True)
                object.__setattr__(field, "type", hints[field.name])  # as `attrs.resolve_types` does
    for field_type in (field_types(cls) or {}).values():
        resolve_quotes(field_type, seen)


def type_variables(hint: Any, outer: Mapping[Any, Any]) -> dict[Any, Any]:
    cls = get_origin(hint) or hint
    given = [filled(argument, outer) for argument in get_args(hint)]
    found = dict(zip(getattr(cls, "__parameters__", ()), given, strict=False))
    for base in getattr(cls, "__orig_bases__", ()):
        found = type_variables(base, found) | found
    return found


def filled(hint: Any, variables: Mapping[Any, Any]) -> Any:
    if isinstance(hint, typing.TypeVar):
        return variables.get(hint, Any)
    if get_origin(hint) and (open_ones := getattr(hint, "__parameters__", ())):
        return hint[tuple(variables.get(variable, Any) for variable in open_ones)]
    return hint
