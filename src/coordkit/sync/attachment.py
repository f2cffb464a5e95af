"""This machine's member, for blocking code."""

import os
from typing import Unpack

from coordkit.client.connect import ClientOptions
from coordkit.client.redirect import redirected
from coordkit.embed.attach.attachment import Attachment, Place
from coordkit.sync.client import Client, connect, open_client
from coordkit.sync.origin import Origin


def attach(place: Place, /, **options: Unpack[ClientOptions]) -> Client:
    """A client of this machine's member, which is started if there is none. Use `with`, or `close()` it.

    `place` is a directory or a `MemberConfig`. All processes that name one directory share one member: a
    process of its own, which stops soon after the last of them has gone. If this process dies, its session
    ends at once. With a directory alone and no `timeout`, it lasts until then, through any stall. `options`
    are those of `connect`. With a `MemberConfig` this does not wait for a quorum.
    """
    attachment = Attachment(place, options)
    if target := redirected(None, options, blocking=True):
        return connect(target[0], **target[1])
    client = open_client(attachment.open_session, attachment.options)
    if isinstance(place, str | os.PathLike):
        place = os.path.realpath(
            os.path.expanduser(place)
        )  # another process may have another working directory
    return client._made_by(Origin(attach, (place,), options))
