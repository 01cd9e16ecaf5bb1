"""A model server on loopback, with Ollama's list of models and OpenAI's chat stream."""

import json
import time
from dataclasses import dataclass, field

from tests.support.stand_ins.loopback import Handler, Loopback


@dataclass
class ModelServer(Loopback):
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

    def handler(self):
        return _Handler

    def runs(self):
        return [request for request in self.requests if request["path"] == "/v1/chat/completions"]


class _Handler(Handler):
    def do_GET(self):
        server = self.server.stand_in
        body = self.read_json()
        request = {"path": self.path, "body": body, "started": time.time(), "stopped": None}
        server.requests.append(request)
        models = [{"name": model} if isinstance(model, str) else model for model in server.models]
        try:
            if server.redirect:
                self.answer(307, {}, Location=server.redirect + self.path)
            elif self.path == "/api/tags" and server.ollama:
                self.answer(200, {"models": models})
            elif self.path == "/v1/models":
                self.answer(200, {"data": [{"id": model["name"]} for model in models]})
            elif self.path != "/v1/chat/completions":
                self.answer(404, {"error": "not found"})
            elif server.status != 200:
                self.answer(server.status, {"error": {"message": "the model did not load"}})
            else:
                self._chat(server, body["model"])
        except ConnectionError:
            self.close_connection = True
        request["stopped"] = time.time()

    do_POST = do_GET

    def _chat(self, server, model):
        def send(**fields):
            chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": model}
            self.write_chunk(f"data: {json.dumps(chunk | fields, ensure_ascii=False)}\n\n")

        self.start_events()
        for text in server.chunks:
            time.sleep(server.delay)
            send(choices=[{"index": 0, "delta": {"content": text}, "finish_reason": None}])
        if server.hang:
            self.wait_for_release()
        if server.cut_off:
            raise ConnectionResetError
        send(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        if server.reports_usage:
            usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
            send(choices=[], usage=usage)
        self.write_chunk("data: [DONE]\n\n")
        self.write_chunk("")
