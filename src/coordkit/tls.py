"""TLS over bytes in memory, so that plain and secure links share their socket code."""

import ssl


class TlsLayer:
    """One end of a TLS connection. After any call, send what `outgoing` returns.

    Failures, those of the handshake included, raise ssl.SSLError.
    """

    def __init__(self, context: ssl.SSLContext, *, server_side: bool, hostname: str | None = None) -> None:
        self._received = ssl.MemoryBIO()
        self._to_send = ssl.MemoryBIO()
        self._early: list[bytes] = []
        self.ready = False
        self.session = context.wrap_bio(self._received, self._to_send, server_side, hostname)
        self.decrypt(b"")

    def decrypt(self, data: bytes) -> bytes:
        self._received.write(data)
        pieces = []
        try:
            if not self.ready:
                self.session.do_handshake()
                self.ready = True
                while self._early:
                    self.session.write(self._early.pop(0))
            while self._received.pending and (piece := self.session.read(1 << 16)):
                pieces.append(piece)
        except ssl.SSLWantReadError:
            pass
        return b"".join(pieces)

    def outgoing(self, plaintext: bytes = b"") -> bytes:
        """Encrypt `plaintext`, which waits for the handshake if need be, and return all there is to send."""
        if plaintext and self.ready:
            self.session.write(plaintext)
        elif plaintext:
            self._early.append(plaintext)
        return self._to_send.read()
