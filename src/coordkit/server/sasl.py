"""A member's SASL users and keytab, and the thread on which Kerberos may wait for a disk."""

from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from coordkit.base.sasl.exchange import ServerExchange, attempt
from coordkit.base.sasl.jaas import read_section
from coordkit.base.threads import start_thread
from coordkit.errors import ConfigurationError
from coordkit.member.core import MemberCore
from coordkit.server.config import MemberConfig
from coordkit.server.reactor import Reactor

MAX_WAITING_STEPS = 1024


class SaslService:
    def __init__(self, config: MemberConfig) -> None:
        """Reads the files, so that a fault in them stops start-up."""
        self._passwords = dict(config.sasl_users)
        keytab, principal = config.kerberos_keytab, config.kerberos_principal
        if path := config.jaas_file:
            section = read_section(path, config.jaas_section)
            users = {key[5:]: text for key, text in (section.digest or {}).items() if key.startswith("user_")}
            if section.kerberos is not None and not (keytab or section.keytab):
                raise ConfigurationError(
                    f"{path}: a member's Krb5LoginModule needs useKeyTab=true and keyTab"
                )
            if section.kerberos is None and not (users or self._passwords):
                raise ConfigurationError(
                    f'{path}: section {config.jaas_section!r} has no user_NAME="password"'
                )
            self._passwords = users | self._passwords
            keytab, principal = keytab or section.keytab, principal or section.principal
        self._kerberos: Callable[[], ServerExchange] | None = None
        if keytab:
            from coordkit.base.sasl.kerberos import KerberosService

            removals = config.kerberos_remove_host, config.kerberos_remove_realm
            self._kerberos = KerberosService(keytab, principal, *removals).exchange
        self._steps: SimpleQueue[tuple[MemberCore, int, ServerExchange, bytes] | None] = SimpleQueue()
        self._started = False

    def serve(self, member: MemberCore, reactor: Reactor) -> None:
        """Call it again for a member that takes the place of the last."""
        self._member, self._reactor = member, reactor
        member.clients.logins.passwords, member.clients.logins.kerberos = self._passwords, self._kerberos
        if self._kerberos and not self._started:
            self._started = True
            start_thread(f"coordkit-kerberos-{member.settings.id}", self._work)

    def step(self, link: int, exchange: ServerExchange, token: bytes) -> None:
        if self._steps.qsize() < MAX_WAITING_STEPS:
            self._steps.put((self._member, link, exchange, token))
        else:
            self._reactor.call_soon(partial(self._turn_away, link))

    def _turn_away(self, link: int) -> None:
        """Not as a failed login, which some clients never try again."""
        self._member.warn_rate_limited(
            f"closed a connection: {MAX_WAITING_STEPS} Kerberos logins are waiting"
        )
        self._member.closed(link, "too many Kerberos logins are waiting")

    def _work(self) -> None:
        while step := self._steps.get():
            member, link, exchange, token = step
            self._reactor.call_soon(partial(member.clients.logins.stepped, link, attempt(exchange, token)))

    def close(self) -> None:
        self._steps.put(None)
