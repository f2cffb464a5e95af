"""MemberConfig to and from plain values: JSON, TOML and the environment."""

import difflib
import logging
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import cattrs

from coordkit.base.address import Address
from coordkit.base.typed_text import slip_in
from coordkit.errors import ConfigurationError
from coordkit.zab.membership import Server

if TYPE_CHECKING:
    from coordkit.server.config import MemberConfig

_Config = TypeVar("_Config", bound="MemberConfig")
_MISSPELT_FROM = 0.85  # difflib's ratio

logger = logging.getLogger("coordkit.server")


def _scalar(value: Any, kind: type) -> Any:
    """Read text. MemberConfig judges everything else, and text that cannot be read, naming the field."""
    try:
        return (attrs.converters.to_bool if kind is bool else kind)(value.strip())
    except (ValueError, AttributeError):
        return value


def _peers(value: Any) -> Any:
    if isinstance(value, str):
        pairs = [entry.partition("=")[::2] for entry in value.split(",") if entry.strip()]
    elif isinstance(value, Mapping):
        pairs = list(value.items())
    else:
        return value
    peers = {_scalar(member, int): server for member, server in pairs}
    if len(peers) < len(pairs):
        raise ConfigurationError("peers: an id appears twice")
    return peers


def _converter() -> cattrs.Converter:
    converter = cattrs.Converter(
        prefer_attrib_converters=True,
        detailed_validation=False,
        unstruct_collection_overrides={frozenset: sorted},
    )
    for kind in (bool, int, float):
        converter.register_structure_hook(kind, _scalar)
    converter.register_structure_hook_func(lambda kind: hasattr(kind, "__args__"), lambda value, _: value)
    converter.register_unstructure_hook(Address, str)
    converter.register_unstructure_hook(Server, _server_text)
    return converter


def _server_text(server: Server) -> str:
    # str(server) would make up an election port.
    if server.election_port is not None:
        return str(server)
    return str(server._replace(election_port=0)).replace(f"{server.address}:0", str(server.address), 1)


def unstructure(config: "MemberConfig") -> dict[str, Any]:
    values: dict[str, Any] = _converter().unstructure(config)
    return values


def structure(cls: type[_Config], values: Mapping[str, Any]) -> _Config:
    fields = attrs.fields_dict(cls)
    for name in sorted(values.keys() - fields.keys()):
        hint = "".join(f"; did you mean {close}?" for close in difflib.get_close_matches(name, fields, 1))
        raise ConfigurationError(f"{name}: there is no such setting{hint}")
    for name, field in fields.items():
        if field.default is attrs.NOTHING and name not in values:
            raise ConfigurationError(f"{name}: it is required")
    read = {"id": _scalar(values.get("id"), int), "peers": _peers(values.get("peers", {}))}
    return _converter().structure({**values, **read}, cls)


def _refuse_slips(cls: type[_Config], values: Mapping[str, Any]) -> None:
    for name, field in attrs.fields_dict(cls).items():
        # A slip in a secret fails aloud: each opens a key, or has a syntax of its own.
        if isinstance(text := values.get(name), str) and field.repr:
            is_verbatim = field.type in (Path, Path | None, str, str | None)
            if slip := slip_in(text if is_verbatim else " ".join(text.split())):
                raise ConfigurationError(f"{name}: {text!r} has {slip}")


def read_env(cls: type[_Config], prefix: str, overrides: Mapping[str, Any]) -> _Config:
    variables = {name: prefix + name.upper() for name in attrs.fields_dict(cls)}
    values = {name: value for name, variable in variables.items() if (value := os.environ.get(variable))}
    # Other variables with the prefix are no error: the command line has some, and Kubernetes makes more.
    unset = variables.keys() - values.keys() - overrides.keys()
    for other in sorted(os.environ.keys() - variables.values()):
        if prefix and other.startswith(prefix):
            for meant in difflib.get_close_matches(other[len(prefix) :].lower(), unset, 1, _MISSPELT_FROM):
                logger.warning("%r is no setting, and is ignored; did you mean %s?", other, variables[meant])
    try:
        _refuse_slips(cls, {name: values[name] for name in values.keys() - overrides.keys()})
        return structure(cls, {**values, **overrides})
    except ConfigurationError as error:
        name = str(error).partition(":")[0]
        if name in overrides:
            raise
        raise ConfigurationError(f"{error} (from {variables[name]})") from None


def read_toml(cls: type[_Config], path: Path, table: str, overrides: Mapping[str, Any]) -> _Config:
    try:
        values: Any = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        if not table and isinstance(values.get("coordkit"), dict):
            table = "coordkit"
        for key in filter(None, table.split(".")):
            values = values.get(key)
            if not isinstance(values, dict):
                raise ConfigurationError(f"there is no table [{table}]")
        _refuse_slips(cls, values)
        for name, field in attrs.fields_dict(cls).items():
            if field.type in (Path, Path | None) and isinstance(values.get(name), str) and values[name]:
                values[name] = path.parent / os.path.expanduser(values[name])
        return structure(cls, {**values, **overrides})
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}") from None
    except ValueError as error:
        raise ConfigurationError(f"{path}: {error}") from None
