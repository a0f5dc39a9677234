"""paramiko's transport, kept from writing to a channel that it has closed."""

import threading
from typing import Any

import paramiko
from paramiko.common import MSG_CHANNEL_CLOSE, MSG_CHANNEL_FAILURE, MSG_CHANNEL_WINDOW_ADJUST


class Transport(paramiko.Transport):
    """paramiko's own thread can answer a close while ours is about to send on that channel.

    Servers end the whole connection at such a late message, so it is dropped.
    """

    def __init__(self, link: Any) -> None:
        self._closed_channels: set[int] = set()
        self._in_order = threading.RLock()  # a blocked write can send a keepalive
        super().__init__(link)

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel = super().open_channel(*arguments, **options)
        self._closed_channels.discard(channel.remote_chanid)  # servers reuse the numbers
        return channel

    def _send_message(self, data: paramiko.Message) -> None:
        packet = data.asbytes()
        kind, number = packet[0], int.from_bytes(packet[1:5])
        with self._in_order:
            if MSG_CHANNEL_WINDOW_ADJUST <= kind <= MSG_CHANNEL_FAILURE and number in self._closed_channels:
                return
            if kind == MSG_CHANNEL_CLOSE:
                self._closed_channels.add(number)
            super()._send_message(data)  # type: ignore[misc]
