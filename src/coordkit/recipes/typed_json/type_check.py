"""Finds the stored values that cattrs would bend to fit a type, as "false" to a bool."""

import collections.abc
import difflib
import enum
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, get_args, get_origin

from cattrs import Converter

from coordkit.client.session import log
from coordkit.recipes.typed_json.field_types import field_types, filled, resolve_quotes, type_variables

# The JSON values that stand for each plain type.
_PLAIN: dict[Any, tuple[type, ...]] = {
    bool: (bool,), int: (int,), float: (int, float), str: (str,), types.NoneType: (types.NoneType,),
}  # fmt: skip
_WRAPPERS = (typing.Annotated, typing.Final, typing.Required, typing.NotRequired)
_MOST_UNKNOWN_NOTED = 100

# Takes parsed JSON and its place in the whole. Gives the first misfit in it.
_Rule = Callable[[Any, str], str | None]


def _expected(what: str, value: Any, where: str) -> str:
    return f"expected {what}, not {value!r:.40} @ {where}"


def _anything(value: Any, where: str) -> None:
    return None


def _plain_misfit(plain: type, value: Any, where: str) -> str | None:
    return None if type(value) in _PLAIN[plain] else _expected(plain.__name__, value, where)


def _choice_misfit(choices: list[Any], value: Any, where: str) -> str | None:
    if value in choices and type(value) not in map(type, choices):  # True == 1 == 1.0
        return _expected(f"one of {choices}", value, where)
    return None


class TypeCheck:
    """It leaves a type with a user's hook to that hook."""

    def __init__(self, path: str, converter: Converter, hint: Any) -> None:
        self._path = path
        self._converter = converter
        self._noted: set[str] = set()  # unknown fields
        self._hint = hint
        self._rules: dict[int, tuple[_Rule, Any]] = {}  # by the id of a hint, which may not be hashable
        self._rules_hook: Any = None  # cattrs makes its hooks anew once the user has registered another
        resolve_quotes(hint, set())

    def misfit(self, value: Any) -> str | None:
        if (hook := self._hook(self._hint)) is not self._rules_hook:
            self._rules, self._rules_hook = {}, hook
        return self._rule(self._hint)(value, "$")

    def _hook(self, hint: Any) -> Any:
        try:
            return self._converter.get_structure_hook(hint)
        except Exception:  # converting says so, if it matters
            return None

    def _rule(self, hint: Any) -> _Rule:
        """Made once a value needs it, since a type may contain itself."""
        if (known := self._rules.get(id(hint))) is None:
            known = self._rules[id(hint)] = self._new_rule(hint), hint
        return known[0]

    def _new_rule(self, hint: Any) -> _Rule:
        hook = self._hook(hint)
        if not (getattr(hook, "__module__", None) or "cattrs").startswith("cattrs"):
            return _anything
        cls: Any = get_origin(hint) or (types.NoneType if hint is None else hint)
        arguments = get_args(hint)
        if cls in _WRAPPERS:
            return self._rule(arguments[0] if arguments else Any)
        if isinstance(cls, typing.NewType):
            return self._rule(cls.__supertype__)
        if type(cls).__name__ == "TypeAliasType":
            return self._rule(filled(cls.__value__, type_variables(hint, {})))
        if cls in (typing.Union, types.UnionType):
            return functools.partial(self._union_misfit, arguments)
        if cls is typing.Literal or isinstance(cls, enum.EnumMeta):
            choices = arguments or getattr(cls, "__members__", {}).values()
            return functools.partial(_choice_misfit, [getattr(one, "value", one) for one in choices])
        if not isinstance(cls, type):
            return _anything
        if (fields := field_types(cls)) is not None:
            variables = type_variables(hint, {})
            fields = {name: filled(field, variables) for name, field in fields.items()}
            if issubclass(cls, tuple):
                return self._rule(tuple[*fields.values()])  # type: ignore[misc]
            return functools.partial(self._field_misfit, fields, getattr(hook, "overrides", {}))
        if plain := next((base for base in cls.__mro__ if base in _PLAIN), None):
            return functools.partial(_plain_misfit, plain)
        if issubclass(cls, Mapping):
            item_type = int if cls is collections.Counter else arguments[-1] if arguments else Any
            return functools.partial(self._mapping_misfit, arguments[0] if arguments else Any, item_type)
        if issubclass(cls, collections.abc.Collection) and not issubclass(cls, bytes | bytearray):
            is_fixed = cls is tuple and bool(arguments) and arguments[-1] is not ...
            return functools.partial(self._list_misfit, arguments, is_fixed)
        return _anything

    def _mapping_misfit(self, key_type: Any, item_type: Any, value: Any, where: str) -> str | None:
        if not isinstance(value, dict):
            return _expected("an object", value, where)
        if value and bool in (key_type, *get_args(key_type)):  # cattrs takes "false" for True
            return f"a bool cannot be a key, since JSON's keys are text @ {where}"
        rule = self._rule(item_type)
        return next(filter(None, (rule(item, f"{where}[{key!r}]") for key, item in value.items())), None)

    def _list_misfit(self, arguments: tuple[Any, ...], is_fixed: bool, value: Any, where: str) -> str | None:
        if not isinstance(value, list) or (is_fixed and len(value) != len(arguments)):
            return _expected(f"a list of {len(arguments)}" if is_fixed else "a list", value, where)
        rules = [*map(self._rule, arguments)] if is_fixed else [*map(self._rule, arguments[:1])] * len(value)
        for index, (item, rule) in enumerate(zip(value, rules, strict=False)):
            if misfit := rule(item, f"{where}[{index}]"):
                return misfit
        return None

    def _field_misfit(
        self, fields: dict[str, Any], overrides: dict[str, Any], value: Any, where: str
    ) -> str | None:
        if not isinstance(value, dict):
            return _expected("an object", value, where)
        absent = []
        for name, hint in fields.items():
            override = overrides.get(name)
            if override and (override.omit or override.struct_hook):
                continue
            key = override.rename if override and override.rename else name
            if key not in value:
                absent.append(key)
            elif misfit := self._rule(hint)(value[key], f"{where}.{key}"):
                return misfit
        if absent and len(self._noted) < _MOST_UNKNOWN_NOTED:
            for key in value.keys() - {*fields, *(one.rename for one in overrides.values()), *self._noted}:
                self._noted.add(key)
                for meant in difflib.get_close_matches(key[:100].lower(), absent, 1):
                    log.warning("%r: ignored the field %.100r; is it %r misspelt?", self._path, key, meant)
        return None

    def _union_misfit(self, members: tuple[Any, ...], value: Any, where: str) -> str | None:
        if value is not None:
            members = tuple(member for member in members if member is not types.NoneType)
        if isinstance(value, dict):  # of several classes, only those that know most of its keys are meant
            fields = {member: field_types(get_origin(member) or member) for member in members}
            shared = {member: len(value.keys() & names) for member, names in fields.items() if names}
            best = max(shared.values(), default=0)
            members = tuple(member for member in members if shared.get(member, best) == best)
        misfits = [self._rule(member)(value, where) or "" for member in members]
        return " or ".join(misfits) if all(misfits) else None
