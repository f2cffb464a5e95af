"""How the store says no."""


class Refusal(Exception):
    """A request fails with one of the protocol's error codes. It has changed nothing."""

    def __init__(self, code: int) -> None:
        self.code = code
