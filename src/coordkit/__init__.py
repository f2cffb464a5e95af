"""ZooKeeper as a Python library."""

from coordkit.server.config import MemberConfig as MemberConfig
