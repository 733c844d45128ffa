"""A WebSocket with no thread or event loop of its own, so that one `select` can serve hundreds."""

import contextlib
import socket
from urllib.parse import urlsplit

from websockets.client import ClientProtocol
from websockets.frames import Frame, Opcode
from websockets.protocol import State
from websockets.uri import parse_uri

from cleanleague.util.errors import require

ANSWER_SECONDS = 30


def parse_address(given: str) -> str:
    """host:port or a ws:// address, as the full address of a server's socket."""
    try:
        parts = urlsplit(given if "://" in given else f"ws://{given}")
        valid = parts.scheme == "ws" and parts.hostname and parts.port != 0 and not (parts.username or parts.fragment)
    except ValueError:
        valid = False
    require(valid, f"--showdown-server takes host:port or a ws:// address, such as 127.0.0.1:8000, not {given!r}.")
    return parts._replace(path=parts.path.rstrip("/") or "/showdown/websocket").geturl()


class Link:
    """Every fault of the connection is an OSError."""

    def __init__(self, address: str) -> None:
        uri = parse_uri(address)
        self.socket = socket.create_connection((uri.host, uri.port), ANSWER_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._protocol = ClientProtocol(uri, max_size=None)
        self._message = b""
        self._protocol.send_request(self._protocol.connect())
        self._flush()

    def send(self, message: str) -> None:
        if self._protocol.state is not State.OPEN:
            raise ConnectionError("The connection to the Showdown server is not open.")
        self._protocol.send_text(message.encode())
        self._flush()

    def read(self) -> list[str]:
        """The messages that have come. It waits unless the socket is readable."""
        if data := self.socket.recv(1 << 16):
            self._protocol.receive_data(data)
        if not data or self._protocol.handshake_exc or self._protocol.close_expected():
            raise ConnectionError("The Showdown server closed the connection.")
        messages = []
        for event in self._protocol.events_received():
            if isinstance(event, Frame) and event.opcode in (Opcode.TEXT, Opcode.CONT):
                self._message += event.data
                if event.fin:
                    messages.append(self._message.decode())
                    self._message = b""
        self._flush()  # Answers to pings.
        return messages

    def close(self) -> None:
        # With unread data a plain close resets the connection, which can lose our last message.
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.setblocking(False)
            self.socket.recv(1 << 20)
        self.socket.close()

    def _flush(self) -> None:
        for data in self._protocol.data_to_send():
            self.socket.sendall(data)


def answers(address: str) -> bool:
    """Whether a Showdown server there offers a login."""
    try:
        with contextlib.closing(Link(address)) as link:
            return any("|challstr|" in message for _ in range(100) for message in link.read())
    except (OSError, UnicodeError):
        return False
