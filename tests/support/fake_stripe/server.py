import socket
from contextlib import suppress
from http.server import ThreadingHTTPServer

from tests.support.stand_ins import loopback


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, answer):
        super().__init__(("127.0.0.1", 0), Handler)
        self.answer = answer
        self._connections = set()

    def process_request(self, request, client_address):
        self._connections.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request):
        self._connections.discard(request)
        super().shutdown_request(request)

    def stop(self):
        self.shutdown()
        # A kept-alive connection would otherwise go on being served.
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()


class Handler(loopback.Handler):
    def respond(self):
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        reply = self.server.answer(self.command, path, body or query, self.headers)
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        headers = {"Content-Type": "application/json", "Content-Length": len(reply.body)}
        for name, value in (headers | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_GET = do_POST = do_DELETE = respond
