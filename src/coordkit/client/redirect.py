"""Where a test's ensemble takes the place of the one that `connect` or `attach` names."""

from collections.abc import Callable, Sequence

from coordkit.client.connect import ClientOptions

Hosts = str | Sequence[str]
Target = tuple[Hosts, ClientOptions]

rules: list[Callable[[Hosts | None, ClientOptions, bool], Target | None]] = []


def redirected(hosts: Hosts | None, options: ClientOptions, *, blocking: bool) -> Target | None:
    """`attach` has no hosts. A client with a dialer of its own is left alone."""
    for rule in reversed(rules):
        if not options.get("dialer") and (target := rule(hosts, options, blocking)):
            return target
    return None
