from __future__ import annotations


class Notification(tuple[int, bytes]):
    """The pair (`registration`, `text`), and the name of its `sender`."""

    sender: str

    def __new__(cls, pair: tuple[int, bytes], sender: str = "") -> Notification:
        made = super().__new__(cls, pair)
        made.sender = sender
        return made

    @property
    def registration(self) -> int:
        """The id of the one that a session's request used. 0 from a RemoteEngine."""
        return self[0]

    @property
    def text(self) -> bytes:
        return self[1]
