"""A threaded HTTP server on loopback that answers with JSON or a stream of events."""

import json
import select
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class Loopback:
    """Serves at `url` while it is entered, with the class that `handler()` returns."""

    def __enter__(self):
        self.released = threading.Event()
        self._http = _Server(("127.0.0.1", 0), self.handler())
        self._http.stand_in = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self._http.shutdown()
        self._http.server_close()

    def release(self):
        self.released.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A client may leave with the end of a stream unread.
            super().handle()

    def read_json(self):
        return json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")

    def answer(self, status, body, **headers):
        content = json.dumps(body).encode()
        described = {"Content-Type": "application/json", "Content-Length": len(content)}
        self._start(status, headers | described)
        self.wfile.write(content)

    def start_events(self):
        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})

    def write_chunk(self, text):
        """An empty chunk ends the stream."""
        self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

    def wait_for_release(self):
        """Raises if the client leaves first."""
        while not self.server.stand_in.released.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                raise ConnectionResetError

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
