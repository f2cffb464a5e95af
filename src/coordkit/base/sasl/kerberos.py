"""The GSSAPI mechanism (RFC 4752) on python-gssapi, with mutual authentication and no security layer.

The two ends first establish a context, which reads keytabs and caches and may ask the KDC. Then the server
offers its security layers and the client picks one; those two steps only compute.
"""

import contextlib
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coordkit.base.sasl.exchange import SaslError
from coordkit.errors import ConfigurationError

try:
    import gssapi
    from gssapi.exceptions import GeneralError
    from gssapi.raw.misc import GSSError
except ImportError as error:
    raise ConfigurationError(f"Kerberos needs `pip install 'coordkit[kerberos]'` ({error})") from None

_NO_SECURITY_LAYER = b"\x01\0\0\0"  # a bit for each layer, and the largest message under one
_FLAGS = gssapi.RequirementFlag


@contextlib.contextmanager
def _as_sasl_errors() -> Iterator[None]:
    try:
        yield
    except (GSSError, GeneralError, UnicodeError) as error:
        raise SaslError(f"Kerberos: {str(error).rpartition('): ')[2]!r:.300}") from None


def _need_credential_stores(what: str) -> None:
    """Apple's Kerberos, on which gssapi's wheel for macOS is built, knows only the system's defaults."""
    if not hasattr(gssapi.raw, "acquire_cred_from"):
        raise ConfigurationError(
            f"cannot use {what}: this build of gssapi lacks the credential store extension, as its wheel for "
            "macOS does; build gssapi against MIT Kerberos, or for a client use the default ticket from kinit"
        )


def _principal(name: str | None) -> gssapi.Name | None:
    return gssapi.Name(name, gssapi.NameType.kerberos_principal) if name else None


def _context(**options: Any) -> gssapi.SecurityContext:
    context = gssapi.SecurityContext(**options)
    # Or a failure would come out as a token.
    context.__DEFER_STEP_ERRORS__ = False
    return context


class KerberosLogin:
    """A client's credentials: a keytab, whose tickets are fetched and renewed as needed, or a cache."""

    def __init__(self, principal: str | None, keytab: Path | None, ticket_cache: str | None) -> None:
        self._principal = principal
        self._store: dict[bytes | str, bytes | str] = {"ccache": ticket_cache} if ticket_cache else {}
        if keytab:  # with a cache of its own, so that the user's is neither used nor replaced
            self._store = {"client_keytab": str(keytab), "ccache": f"MEMORY:{uuid.uuid4().hex}"}
        if self._store:
            _need_credential_stores(f"the keytab {keytab}" if keytab else f"the ticket cache {ticket_cache}")

    def context_for(self, service: str) -> gssapi.SecurityContext:
        """`service` is `name@host`, or a principal such as `name/host@REALM`."""
        kerberos = gssapi.MechType.kerberos
        own = gssapi.Credentials(
            name=_principal(self._principal), usage="initiate", mechs=[kerberos], store=self._store or None
        )
        name = (
            _principal(service) if "/" in service else gssapi.Name(service, gssapi.NameType.hostbased_service)
        )
        flags = _FLAGS.mutual_authentication | _FLAGS.integrity
        return _context(name=name, creds=own, usage="initiate", mech=kerberos, flags=flags)


class KerberosClient:
    def __init__(self, login: KerberosLogin, service: str) -> None:
        self.complete, self.may_block = False, True
        self._login, self._service = login, service
        self._context: gssapi.SecurityContext | None = None

    def step(self, token: bytes) -> bytes | None:
        with _as_sasl_errors():
            if self._context is None:
                self._context = self._login.context_for(self._service)
                return self._context.step() or b""
            context = self._context
            if not token:
                raise SaslError("the server does not offer Kerberos")
            if not context.complete:
                answer = context.step(token)
                self.may_block = not context.complete
                return answer or b""
            offer = context.unwrap(token).message
            if _FLAGS.mutual_authentication not in context.actual_flags:
                raise SaslError("the server did not prove who it is")
            if len(offer) != 4 or not offer[0] & 1:
                raise SaslError("the server insists on a SASL security layer")
            self.complete = True
            return bytes(context.wrap(_NO_SECURITY_LAYER, False).message)


class KerberosService:
    """A member's keys. Without `principal`, it answers for every one in the keytab."""

    def __init__(self, keytab: Path, principal: str | None, remove_host: bool, remove_realm: bool) -> None:
        self._remove_host, self._remove_realm = remove_host, remove_realm
        _need_credential_stores(f"the keytab {keytab}")
        try:
            with _as_sasl_errors():
                self.credentials = gssapi.Credentials(
                    name=_principal(principal),
                    usage="accept",
                    mechs=[gssapi.MechType.kerberos],
                    store={"keytab": f"FILE:{keytab}"},
                )
        except SaslError as error:
            raise ConfigurationError(f"cannot use the keytab {keytab}: {error}") from None

    def exchange(self) -> "KerberosServer":
        return KerberosServer(self)

    def user_for(self, client: str, service: str) -> str:
        """Only a name in the service's own realm is shortened, so that no other realm's user can take it."""
        name, _, realm = client.rpartition("@")
        if realm != service.rpartition("@")[2] or "\\" in client or name.count("/") > 1:
            return client
        name = name.partition("/")[0] if self._remove_host else name
        return name if self._remove_realm else f"{name}@{realm}"


class KerberosServer:
    def __init__(self, service: KerberosService) -> None:
        self.complete, self.may_block = False, True
        self.user = ""
        self._service = service
        self._context = _context(creds=service.credentials, usage="accept")
        self._offered = False

    def step(self, token: bytes) -> bytes | None:
        context = self._context
        with _as_sasl_errors():
            if not context.complete:
                answer = context.step(token)
                self.may_block = not context.complete
                if answer or not context.complete:
                    return answer or b""
            if not self._offered:
                self._offered = True
                return bytes(context.wrap(_NO_SECURITY_LAYER, False).message)
            choice = context.unwrap(token).message  # a name to act as may follow; ZooKeeper ignores it too
            if len(choice) < 4 or choice[0] != 1:
                raise SaslError("the client insists on a SASL security layer")
            if _FLAGS.anonymity in context.actual_flags:
                raise SaslError("an anonymous Kerberos ticket proves nothing")
            self.user = self._service.user_for(str(context.initiator_name), str(context.target_name))
            self.complete = True
            return None  # Java's client waits for exactly this
