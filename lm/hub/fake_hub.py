"""A loopback server that answers /resolve/ requests as the Hub does, or with a given fault."""

import contextlib
import hashlib
import http.server
import ssl
import threading
import urllib.parse
from collections.abc import Callable
from dataclasses import dataclass, field

REPOSITORY = "org/tiny"


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]  # With lowercase names.


@dataclass
class Reply:
    code: int
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # Sends only so much of the body, and closes the connection.
    stall: threading.Event | None = None  # Keeps a cut connection open until this is set.


def ranged(request: Request, body: bytes, headers: dict[str, str]) -> Reply:
    if "range" not in request.headers:
        return Reply(200, headers, body)
    start = int(request.headers["range"].removeprefix("bytes=").removesuffix("-"))
    if start >= len(body):
        return Reply(416)
    span = f"bytes {start}-{len(body) - 1}/{len(body)}"
    return Reply(206, headers | {"Content-Range": span}, body[start:])


class Server:
    """Logs each request, and lets `fault` change the reply that `answer` gives."""

    def __init__(self, answer: Callable[[Request], Reply], tls: ssl.SSLContext | None) -> None:
        self.log: list[Request] = []
        self.fault: Callable[[Request, Reply], Reply | None] = lambda request, reply: None
        server = self

        class Handler(http.server.BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def serve(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                request = Request(self.command, self.path, headers)
                server.log.append(request)
                reply = answer(request)
                reply = server.fault(request, reply) or reply
                self.send_response(reply.code)
                for name, value in (
                    {"Content-Length": str(len(reply.body))} | reply.headers
                ).items():
                    if value:
                        self.send_header(name, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut_at])
                if reply.stall:
                    reply.stall.wait()
                self.close_connection = reply.cut_at is not None

            do_GET = do_HEAD = serve

            def log_message(self, format: str, *args: object) -> None:
                pass

            def handle(self) -> None:
                with contextlib.suppress(ConnectionError, ssl.SSLError):  # The client gave up.
                    super().handle()

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()


class FakeHub:
    """One repository. As on the Hub, weights are redirected to a store on another origin, and
    small files to another path."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        self._large: dict[str, bytes] = {}
        self.front = Server(self._resolve, tls)
        self.store = Server(self._fetch, tls)

    def close(self) -> None:
        self.front.close()
        self.store.close()

    def publish(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def _fetch(self, request: Request) -> Reply:
        return ranged(request, self._large[request.path[1:]], {"ETag": '"the-store-has-its-own"'})

    def _resolve(self, request: Request) -> Reply:
        path = request.path.removeprefix("/moved")
        if not path.startswith(f"/{REPOSITORY}/resolve/"):
            code = 404 if "authorization" in request.headers else 401
            return Reply(code, {"X-Error-Code": "RepoNotFound"})
        revision, name = map(urllib.parse.unquote, path.split("/", 5)[4:])
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            return Reply(404, {"X-Error-Code": "RevisionNotFound"})
        headers = {"X-Repo-Commit": commit}
        body = self.commits[commit].get(name)
        if body is None:
            return Reply(404, headers | {"X-Error-Code": "EntryNotFound"})
        if name.endswith((".safetensors", ".bin")):
            etag = hashlib.sha256(body).hexdigest()
            self._large[etag] = body
            headers |= {"X-Linked-Etag": f'"{etag}"', "X-Linked-Size": str(len(body))}
            return Reply(302, headers | {"Location": f"{self.store.url}/{etag}"}, b"Found")
        etag = hashlib.sha1(b"blob %d\0" % len(body) + body).hexdigest()
        if path == request.path:
            return Reply(307, headers | {"Location": f"/moved{path}"}, b"Temporary redirect")
        return ranged(request, body, headers | {"ETag": f'W/"{etag}"'})
