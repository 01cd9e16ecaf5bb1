"""A TCP proxy on loopback, in front of a test's own PostgreSQL, that fails on request."""

import select
import socket
from contextlib import suppress
from threading import Thread


class Proxy:
    def __init__(self, port):
        self.is_silent = False  # Takes every byte and passes none on, as a frozen pooler would.
        self.drop_reply_to = None  # The next request with these bytes is run, but not answered.
        self.dropped = 0
        self._target = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._closing = False
        self._threads = []

    def __enter__(self):
        self._start(self._accept)
        return self

    def __exit__(self, *_):
        self._closing = True
        for thread in self._threads:
            thread.join()
        self._listener.close()

    def in_front_of(self, url):
        return url.replace(f":{self._target}/", f":{self._listener.getsockname()[1]}/")

    def _start(self, work, *arguments):
        thread = Thread(target=work, args=arguments, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _readable(self, *sockets):
        while not self._closing:
            yield from select.select(sockets, [], [], 0.1)[0]

    def _accept(self):
        for listener in self._readable(self._listener):
            self._start(self._relay, listener.accept()[0])

    def _relay(self, client):
        with suppress(OSError), client, socket.socket() as server:
            server.connect(("127.0.0.1", self._target))
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_doomed = has_gap = False
            for source in self._readable(client, server):
                if not (data := source.recv(1 << 16)):
                    return
                if has_gap := has_gap or self.is_silent:
                    continue
                if source is server and is_doomed:
                    self.dropped += 1
                    return
                if source is client and (marker := self.drop_reply_to) and marker in data:
                    is_doomed, self.drop_reply_to = True, None
                (server if source is client else client).sendall(data)
