"""The labelling page's web server, which answers only its own page on this machine."""

import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import flask
import waitress
from flask.typing import ResponseReturnValue
from waitress import wasyncore

from twinlens.errors import InputError, TwinlensError
from twinlens.labelling.audit_state import State
from twinlens.system import console

_LOOPBACK = "127.0.0.1"
_LARGEST_REQUEST = 1 << 16
_HERE = Path(__file__).parent
_ASSETS = {
    "base.css": (_HERE.parent / "report" / "assets", "text/css"),
    "label.css": (_HERE / "assets", "text/css"),
    "label.js": (_HERE / "assets", "text/javascript"),
}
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
def serving(state: State, listener: socket.socket) -> Iterator[str]:
    """Serve in other threads, and yield the page's address. Requests under way are finished."""
    port, token = listener.getsockname()[1], secrets.token_urlsafe(24)
    channels: dict[int, Any] = {}
    server: Any = waitress.create_server(
        _application(state, port, token),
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
        server.trigger.pull_trigger(lambda: wasyncore.close_all(channels))
        thread.join()
        state.wait()


def _application(state: State, port: int, token: str) -> flask.Flask:
    app = flask.Flask(__name__, static_folder=None)
    # Browsers leave the default port out.
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK, "localhost")}

    @app.before_request
    def admit() -> ResponseReturnValue | None:
        # The token is in every address, since a cookie would also go to this machine's other ports.
        request = flask.request
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        given = request.args.get("token", "").encode(errors="replace")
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

    def checked(position: object) -> int:
        if type(position) is not int or not 0 <= position < state.image_count:
            flask.abort(flask.Response("The run has no such image.", 404, mimetype="text/plain"))
        return position

    def sent(name: str) -> object:
        body = flask.request.get_json(silent=True)
        if not isinstance(body, dict) or name not in body:
            raise InputError(f"Send a JSON object with {name}.")
        return body[name]

    @app.get("/")
    def page() -> str:
        name = console.printable(state.run.folder.path.resolve().name)
        return flask.render_template("label.html", token=token, run=name)

    @app.get("/assets/<name>")
    def asset(name: str) -> ResponseReturnValue:
        folder, kind = _ASSETS.get(name) or flask.abort(404)
        return flask.Response((folder / name).read_bytes(), mimetype=kind)

    @app.get("/images/<int:position>")
    def picture(position: int) -> ResponseReturnValue:
        return flask.Response(state.picture(checked(position)), mimetype="image/jpeg")

    @app.get("/thumbnails/<int:position>")
    def thumbnail(position: int) -> ResponseReturnValue:
        return flask.Response(state.thumbnail(checked(position)), mimetype="image/jpeg")

    @app.get("/state")
    def view() -> ResponseReturnValue:
        return state.view()

    @app.post("/actions/<action>")
    def act(action: str) -> ResponseReturnValue:
        match action:
            case "label":
                if not isinstance(label := sent("label"), str):
                    raise InputError("Send the label as text.")
                state.answer(checked(sent("id")), label)
            case "skip":
                state.answer(checked(sent("id")), None)
            case "show":
                state.show(checked(sent("id")))
            case "undo":
                state.undo()
            case "unskip":
                state.offer_skipped_again()
            case "save":
                state.save_model()
            case _:
                flask.abort(404)
        return state.view()

    return app
