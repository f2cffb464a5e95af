from tests.support.clients import flavour, host, hosts, server_kind, shared_ensembles, world, zk  # noqa: F401
