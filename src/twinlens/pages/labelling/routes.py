"""What the page's scripts ask for, and send."""

import io
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import flask
from flask.typing import ResponseReturnValue

from twinlens.core.settings.reading import ReadingSettings
from twinlens.data.datasets.sources import ImageRef, is_intact
from twinlens.data.images.decoders import UnreadableImage
from twinlens.data.images.preprocessing import load_thumbnail
from twinlens.errors import InputError
from twinlens.pages.labelling.audit_state import AuditState
from twinlens.pages.labelling.base import PageState, RunState
from twinlens.pages.labelling.state import LabellingState
from twinlens.runs.fit_run import FitRun

SIDES = {"tiles": 320, "images": 1024, "originals": 4096}  # px, by the route's name


def picture_of(run: FitRun, image: ImageRef, side: int, reading: ReadingSettings) -> bytes | None:
    """A JPEG of the original in the run's bands and range, or any thumbnail if it is gone."""
    if not is_intact(image):  # an answer is for the picture that the run has
        return run.thumbnail(image, reading)
    try:
        shown = load_thumbnail(image, run.start.preprocessing, reading, side)
    except UnreadableImage:
        return run.thumbnail(image, reading)
    shown.save(buffer := io.BytesIO(), "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


_MOST_TILES = 100
Sent = TypeVar("Sent")
Action = Callable[[], str | None]  # which may tell what it did


def common_routes(state: RunState, own_actions: Mapping[str, Action]) -> flask.Blueprint:
    """The pictures, the state, and the actions of any page: its own, undo, redo and save."""
    app = flask.Blueprint("page", __name__)
    actions: dict[str, Action] = {"undo": state.undo, "redo": state.redo, "save": state.save_model}
    actions |= own_actions

    @app.get(f"/<any({', '.join(SIDES)}):size>/<int:position>")
    def picture(size: str, position: int) -> ResponseReturnValue:
        return _jpeg(picture_of(state.run, image_at(state, position), SIDES[size], state.reading))

    @app.get("/thumbnails/<int:position>")
    def thumbnail(position: int) -> ResponseReturnValue:
        return _jpeg(state.run.thumbnail(image_at(state, position), state.reading))

    @app.get("/state")
    def view() -> ResponseReturnValue:
        state.follow_table()
        return state.view()

    @app.post("/actions/<action>")
    def act(action: str) -> ResponseReturnValue:
        """Whoever sends the revision that they saw is refused if the answers have changed since."""
        with state.lock:
            state.follow_table()
            is_stale = _body().get("revision", state.revision) != state.revision
            if is_stale and action not in ("show", "save"):
                return state.view() | {"stale": True}
            told = (actions.get(action) or flask.abort(404))()
        return state.view() | {"told": told}

    return app


def routes(state: PageState) -> flask.Blueprint:
    """Those of the page for classes, tags and audits."""

    def labelling() -> LabellingState:
        if not isinstance(state, LabellingState):
            raise InputError("An audit is answered one image at a time, in its order.")
        return state

    def relabel() -> None:
        labels = {checked(state, position): label for position, label in _changes()}
        refused = [checked(state, position) for position in sent("refused", list)]
        labelling().relabel(labels, sent("name", str), refused)

    app = common_routes(
        state,
        {
            "label": lambda: state.answer(sent_id(state), sent("label", str)),
            "skip": lambda: state.answer(sent_id(state), None),
            "show": lambda: state.show(sent_id(state)),
            "unskip": state.offer_skipped_again,
            "relabel": relabel,
            "rename": lambda: labelling().rename(sent("old", str), sent("new", str)),
            "remove": lambda: labelling().remove(sent("name", str)),
            **({"draw": state.draw_more} if isinstance(state, AuditState) else {}),
        },
    )

    @app.get("/grid")
    def grid() -> ResponseReturnValue:
        asked = flask.request.args
        name, example = asked.get("name"), asked.get("like", type=int)
        count = min(max(asked.get("count", 20, type=int), 1), _MOST_TILES)
        if name is not None and (start := asked.get("start", type=int)) is not None:
            return labelling().labelled(name, max(start, 0), count)
        like = example if example is None else checked(state, example)
        return labelling().likely(name, like, count)

    return app


def image_at(state: RunState, position: object) -> ImageRef:
    found = state.image_at(position) if type(position) is int else None
    return found or flask.abort(_no_such_image())


def checked(state: RunState, position: Any) -> int:
    image_at(state, position)
    return position


def sent_id(state: RunState) -> int:
    return checked(state, sent("id", object))


def _body() -> dict[str, Any]:
    body = flask.request.get_json(silent=True)
    return body if isinstance(body, dict) else {}


def sent(name: str, kind: type[Sent]) -> Sent:
    if name not in _body() or not isinstance(value := _body()[name], kind):
        raise InputError(f"Send a JSON object with {name}{' as text' * (kind is str)}.")
    return value


def _changes() -> list[tuple[object, str | None]]:
    pairs = sent("labels", list)
    for pair in pairs:
        if not (isinstance(pair, list) and len(pair) == 2 and isinstance(pair[1], str | None)):
            raise InputError("Send labels as pairs of an id and its label or null.")
    return pairs


def _jpeg(content: bytes | None) -> flask.Response:
    return flask.Response(content, mimetype="image/jpeg") if content else _no_such_image()


def _no_such_image() -> flask.Response:
    return flask.Response("The run has no such image.", 404, mimetype="text/plain")
