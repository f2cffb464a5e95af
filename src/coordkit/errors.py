"""Every exception that coordkit raises."""


class CoordkitError(Exception):
    """The base of all coordkit's errors."""


class ConfigurationError(CoordkitError, ValueError):
    """A setting is missing or wrong. The message names it."""


class StartupError(CoordkitError):
    """A member could not take its port or its data directory."""


class DamagedDataError(CoordkitError):
    """A stored file fails its checks. The message names the file and the offset."""


class MemberFailedError(CoordkitError):
    """A member has stopped by itself, for example on a disk error."""


class ProtocolError(CoordkitError):
    """Bytes from the other end do not follow the protocol."""
