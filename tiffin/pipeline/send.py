"""`tiffin send`: messages from a file to Kafka."""

import codecs
from collections.abc import Iterable
from datetime import timedelta

from tiffin import clock
from tiffin.errors import TiffinError
from tiffin.streaming import Publisher
from tiffin.streaming.messages import decode
from tiffin.workspace import Workspace

PIECE = 5000


def send(workspace: Workspace, lines: Iterable[bytes], name: str = "the messages") -> int:
    """Check every line, then send them all. Of two lines without `sent_at`, the later is the newer."""
    with Publisher(workspace.config.kafka) as publisher:
        started, messages = clock.now(), []
        for number, line in enumerate(lines, 1):
            if payload := line.removeprefix(codecs.BOM_UTF8).strip():
                try:
                    messages.append(decode(payload, max(clock.now(), started + timedelta(microseconds=number))))
                except TiffinError as error:
                    raise TiffinError(f"{name}, line {number}: {error}") from None
        for start in range(0, len(messages), PIECE):
            publisher.send(messages[start : start + PIECE])
    return len(messages)
