"""The labelling page's web server, which answers only its own page on this machine."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import flask
import waitress
from flask.typing import ResponseReturnValue
from jinja2 import FileSystemLoader
from waitress import wasyncore

from twinlens.core.system import console
from twinlens.errors import InputError, TwinlensError
from twinlens.pages.labelling.base import PageState, RunState
from twinlens.pages.labelling.routes import routes
from twinlens.pages.marking.desk import QUESTIONS, Desk
from twinlens.pages.marking.routes import marking_routes
from twinlens.pages.marking.state import MarkingState

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 1 << 22  # the page confirms the very points that it shows, up to 100,000
_SAMPLES = 8
_PAGES = Path(__file__).parent.parent
_ASSETS = {
    path.name: path
    for pattern in ("report/assets/base.css", "*ing/assets/*", "marking/leaflet/leaflet.*")
    for path in _PAGES.glob(pattern)
}
_TYPES = {".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(
            f"Cannot listen on port {port} ({cause}). Choose another --port, or leave it out."
        ) from error


@contextmanager
def serving(desk: Desk, listener: socket.socket) -> Iterator[str]:
    """Serve in other threads, and yield the page's address. Requests under way are finished."""
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    channels: dict[int, Any] = {}
    application_for = lru_cache(1)(partial(_application, desk, port, token))
    server: Any = waitress.create_server(
        lambda *request: application_for(desk.state)(*request),
        map=channels,
        sockets=[listener],
        threads=16,  # more than a browser opens connections
        max_request_body_size=_LARGEST_REQUEST,
    )
    thread = threading.Thread(target=server.run, name="twinlens-serve", daemon=True)
    thread.start()
    try:
        yield f"http://{_LOOPBACK}:{port}/?token={token}"
    finally:
        server.task_dispatcher.shutdown(timeout=600)
        with suppress(OSError):  # the server may close the trigger while it is being pulled
            server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join()
        desk.state.wait()


def _application(desk: Desk, port: int, token: str, state: RunState) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    app.jinja_loader = FileSystemLoader([*_PAGES.glob("*ing/templates")])
    # Browsers leave the default port out.
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK, "localhost")}

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # The token is in every address, since a cookie would also go to this machine's other ports.
        request = flask.request
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        sent = request.args.get("token", (request.view_args or {}).get("token", ""))
        given = sent.encode(errors="replace")
        own = host in hosts and origin in (None, f"http://{host}")
        if own and secrets.compare_digest(given, token.encode()):
            return None
        refusal = "Open the whole address that twinlens label printed. It changes at every start."
        return flask.Response(refusal, 403, mimetype="text/plain")

    @app.after_request
    def protect(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        is_picture = response.mimetype == "image/jpeg"
        response.headers["Cache-Control"] = "private, max-age=600" if is_picture else "no-store"
        return response

    @app.errorhandler(TwinlensError)
    def explain(error: TwinlensError) -> ResponseReturnValue:
        status = 400 if isinstance(error, InputError) else 500
        return flask.Response(console.printable(str(error)), status, mimetype="text/plain")

    @app.get("/")
    @app.get("/choose")
    def page() -> str:
        name, question = state.run.folder.path.resolve().name, state.run.said.question
        known = {"token": token, "run": console.printable(name), "question": question}
        if desk.asks or (desk.can_choose and flask.request.path == "/choose"):
            samples = [at for at in range(_SAMPLES) if state.image_at(at)]
            return flask.render_template("choose.html", samples=samples, **known)
        is_marking = isinstance(state, MarkingState)
        return flask.render_template("marking.html" if is_marking else "label.html", **known)

    @app.post(f"/choose/<any({', '.join(QUESTIONS)}):question>")
    def choose(question: str) -> ResponseReturnValue:
        desk.choose(question)
        return {}

    @app.get("/assets/<name>")
    @app.get("/assets/<token>/<name>")  # a script's imports keep its folder, and drop its query
    def asset(name: str, **_: str) -> ResponseReturnValue:
        path = _ASSETS.get(name) or flask.abort(404)
        return flask.Response(path.read_bytes(), mimetype=_TYPES[path.suffix])

    if isinstance(state, MarkingState):
        app.register_blueprint(marking_routes(state))
    elif isinstance(state, PageState):
        app.register_blueprint(routes(state))
    return app
