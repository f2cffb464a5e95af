"""Whether a session could delete a node again, found out before it creates one."""

import uuid

from coordkit.base.model import Permissions
from coordkit.base.paths import child_of
from coordkit.client.core.receipts import receipt_name
from coordkit.client.session import Session
from coordkit.errors import NoAuthError, NoNodeError


async def require_delete(session: Session, parent: str, deadline: float) -> bool:
    """Raise NoAuthError unless children of `parent` can be deleted. False if it seems not to exist."""
    requests = session.requests
    await session.call_all([look := requests.get_acls(parent)], deadline)
    if isinstance(look.error, NoNodeError):
        return False
    if isinstance(look.error, NoAuthError) or any(
        acl.perms & Permissions.CREATE and not acl.perms & Permissions.DELETE for acl in look.result()[0]
    ):
        # Only the server knows which entries apply to us. It checks permission before existence.
        trial = requests.delete(child_of(parent, receipt_name(uuid.uuid4()))).repeating()
        await session.call_all([trial], deadline)
        if isinstance(trial.error, NoAuthError):
            raise NoAuthError(
                parent, "this session lacks the DELETE permission here, so it could never leave"
            )
        if not isinstance(trial.error, NoNodeError):
            trial.result()
    return True
