"""From a value to a node's bytes, and back."""

import copy
import datetime
import decimal
import functools
import json
import uuid
from typing import Any, Generic, NoReturn, TypeVar

from cattrs import Converter
from cattrs.preconf.json import make_converter
from cattrs.v import format_exception, transform_error

from coordkit.errors import InvalidDataError
from coordkit.recipes.typed_json.round_trip import difference, is_pydantic
from coordkit.recipes.typed_json.type_check import TypeCheck
from coordkit.recipes.typed_json.unknown_fields import with_unknown_fields

T = TypeVar("T")


@functools.cache
def _default_converter() -> Converter:
    converter = make_converter()
    for cls in (decimal.Decimal, uuid.UUID):
        converter.register_unstructure_hook(cls, str)
        converter.register_structure_hook(cls, lambda text, cls: cls(str(text)))
    converter.register_unstructure_hook(datetime.timedelta, datetime.timedelta.total_seconds)
    converter.register_structure_hook(datetime.timedelta, lambda n, cls: cls(seconds=float(repr(n))))
    converter.register_unstructure_hook_func(
        is_pydantic, lambda model: model.model_dump(mode="json", by_alias=True, round_trip=True)
    )
    converter.register_structure_hook_func(
        is_pydantic, lambda plain, cls: cls.model_validate_json(json.dumps(plain))
    )
    return converter


def _describe(cause: BaseException, kind: type | None) -> str:
    """cattrs would drop what a validator says."""
    return (isinstance(cause, ValueError) and f"{cause!s:.200}") or format_exception(cause, kind)


def _no_json(value: object) -> NoReturn:
    raise TypeError(f"a {type(value).__name__} needs hooks; pass `converter=`")


class Codec(Generic[T]):
    """It runs the user's hooks, validators and factories, which may block or call the client."""

    def __init__(self, path: str, cls: type[T], default: T | None, converter: Converter | None) -> None:
        self._path, self._cls = path, cls
        self.default = copy.deepcopy(default)
        self._converter = converter or _default_converter()
        self._check = TypeCheck(path, self._converter, cls)

    def _as_json(self, value: T, allow_nan: bool = False) -> Any:
        plain = self._converter.unstructure(value, self._cls)
        return json.loads(json.dumps(plain, allow_nan=allow_nan, default=_no_json))

    def encode(self, value: T, replaced: bytes = b"") -> bytes:
        """With the fields of `replaced` that the class does not know."""
        try:
            new = self._as_json(value)
            if replaced:
                known = self._as_json(self.decode(replaced), allow_nan=True)
                new = with_unknown_fields(new, known, json.loads(replaced))
            data = json.dumps(new).encode()
            if changed := difference(value, self.decode(data)):
                raise ValueError(changed)
        except InvalidDataError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise InvalidDataError(self._path, f"the value cannot be stored: {error}") from error
        return data

    def decode(self, data: bytes) -> T:
        if not data and self.default is not None:
            return copy.deepcopy(self.default)
        try:
            parsed = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InvalidDataError(self._path, f"not JSON: {error}") from error
        name = getattr(self._cls, "__name__", self._cls)
        try:
            if not (misfit := self._check.misfit(parsed)):
                return self._converter.structure(parsed, self._cls)
        except Exception as error:  # a class's validators may raise anything
            problems = "; ".join(transform_error(error, format_exception=_describe))
            raise InvalidDataError(self._path, f"not a {name}: {problems}") from error
        raise InvalidDataError(self._path, f"not a {name}: {misfit}")
