"""A model server on loopback, with Ollama's list of models and OpenAI's chat stream."""

import json
import select
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class ModelServer:
    """Its settings can be changed while it runs."""

    models: tuple = ("llama3.2:latest",)  # Names, or whole entries of /api/tags.
    ollama: bool = True  # Otherwise it has only the OpenAI-compatible paths.
    chunks: tuple = ("Hello", ", world")
    delay: float = 0  # Seconds before each chunk.
    hang: bool = False  # After its chunks, until `release` or until the client leaves.
    cut_off: bool = False  # Drops the connection after its chunks.
    reports_usage: bool = True
    status: int = 200  # Of a chat.
    redirect: str | None = None  # Where it sends every request.
    requests: list = field(default_factory=list)  # Each has path, body, started and stopped.

    def __enter__(self):
        self.released = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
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

    def runs(self):
        return [request for request in self.requests if request["path"] == "/v1/chat/completions"]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # A client may leave with the end of a stream unread.
            super().handle()

    def do_GET(self):
        server = self.server.stand_in
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        request = {"path": self.path, "body": body, "started": time.time(), "stopped": None}
        server.requests.append(request)
        models = [{"name": model} if isinstance(model, str) else model for model in server.models]
        try:
            if server.redirect:
                self._answer(307, {}, Location=server.redirect + self.path)
            elif self.path == "/api/tags" and server.ollama:
                self._answer(200, {"models": models})
            elif self.path == "/v1/models":
                self._answer(200, {"data": [{"id": model["name"]} for model in models]})
            elif self.path != "/v1/chat/completions":
                self._answer(404, {"error": "not found"})
            elif server.status != 200:
                self._answer(server.status, {"error": {"message": "the model did not load"}})
            else:
                self._chat(server, body["model"])
        except ConnectionError:
            self.close_connection = True
        request["stopped"] = time.time()

    do_POST = do_GET

    def _answer(self, status, body, **headers):
        content = json.dumps(body).encode()
        self._start(status, headers | {"Content-Length": len(content)})
        self.wfile.write(content)

    def _start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _chat(self, server, model):
        def write(text):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(text.encode()), text.encode()))

        def send(**fields):
            chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": model}
            write(f"data: {json.dumps(chunk | fields, ensure_ascii=False)}\n\n")

        self._start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for text in server.chunks:
            time.sleep(server.delay)
            send(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])
        while server.hang and not server.released.is_set():
            if select.select([self.connection], [], [], 0.02)[0]:
                raise ConnectionResetError
        if server.cut_off:
            raise ConnectionResetError
        send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        if server.reports_usage:
            usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
            send(choices=[], usage=usage)
        write("data: [DONE]\n\n")
        write("")

    def log_message(self, *_):
        pass
