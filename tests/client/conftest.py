from tests.support.clients import flavour, host, server_kind, shared_ensembles, world  # noqa: F401
