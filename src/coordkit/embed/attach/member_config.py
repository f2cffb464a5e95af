"""The configuration that an attached member runs with, and what its directory remembers of it."""

import json
import os
from pathlib import Path

import attrs

from coordkit.base.model import digest_id
from coordkit.base.private_file import create_private
from coordkit.embed.attach.choice import ConfigValues
from coordkit.embed.attach.directory import PASSWORD, SETTINGS, SharedDirectory
from coordkit.errors import StartupError
from coordkit.server.config import MemberConfig
from coordkit.wire.lasting import LASTING_TIMEOUT_MS
from coordkit.zab.membership import EnsembleMembership

_LONE_ID = 1


def remembered_settings(directory: SharedDirectory) -> ConfigValues | None:
    """None for a directory alone, and for one that no attached member has used."""
    path = Path(directory.file(SETTINGS))
    settings: ConfigValues | None = json.loads(path.read_bytes()) if path.exists() else None
    return settings


def given_config(directory: SharedDirectory, settings: ConfigValues | None) -> MemberConfig:
    """It writes nothing, so an attacher may call it too."""
    if settings is None:
        peers = {_LONE_ID: "127.0.0.1:0"}
        config = MemberConfig(
            id=_LONE_ID,
            peers=peers,
            data_dir=directory.path,
            min_session_timeout=0.001,
            max_session_timeout=LASTING_TIMEOUT_MS / 1000,
        )
    else:
        known = {name: settings[name] for name in settings.keys() & attrs.fields_dict(MemberConfig).keys()}
        config = MemberConfig.from_dict({**known, "data_dir": directory.path})
        _refuse_to_split(directory, settings)
    return config


def config_for(directory: SharedDirectory, settings: ConfigValues | None) -> MemberConfig:
    """With a super user for the commands."""
    config = given_config(directory, settings)
    if not os.path.exists(directory.file(PASSWORD)):
        _replace(directory.file(PASSWORD), f"attached:{os.urandom(32).hex()}")
    digest = digest_id(directory.admin_login()[1].encode()).id
    return attrs.evolve(config, super_digests=config.super_digests | {digest})


def _refuse_to_split(directory: SharedDirectory, settings: ConfigValues) -> None:
    """Its data says that it is the only voter, so it would serve beside the others' ensemble."""
    was_alone = os.path.exists(directory.file(SETTINGS)) and remembered_settings(directory) is None
    if was_alone and (settings.get("discover") or len(settings.get("peers") or ()) > 1):
        raise StartupError(
            f"{directory.path} holds an ensemble of its own, begun by attaching to the directory alone; give "
            "this member an empty directory, and move the tree with `coordkit dump` and `coordkit load`"
        )


def remember(
    directory: SharedDirectory, settings: ConfigValues | None, membership: EnsembleMembership
) -> None:
    """Call this once the data has been read, and before the member takes part in anything."""
    if settings is None and set(membership.voters) != {_LONE_ID}:
        raise StartupError(
            f"{directory.path} belongs to a member of the ensemble {sorted(membership.servers)}; "
            "attach with its MemberConfig"
        )
    if not os.path.exists(directory.file(SETTINGS)) or remembered_settings(directory) != settings:
        _replace(directory.file(SETTINGS), json.dumps(settings))


def _replace(path: str, text: str) -> None:
    Path(draft := path + ".new").unlink(missing_ok=True)
    with create_private(draft) as file:
        file.write(text.encode())
    os.replace(draft, path)
