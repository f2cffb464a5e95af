"""The release. The build reads it here, since reading it from the package's metadata is slow."""

VERSION = "0.3.0.dev0"
__version__: str = VERSION
