"""What the marking page's scripts ask for, and send."""

import io
from typing import Any

import flask
import numpy as np
from flask.typing import ResponseReturnValue
from PIL import Image

from twinlens.data.marks.objects import Spot
from twinlens.errors import InputError
from twinlens.pages.labelling.routes import Action, checked, common_routes, sent, sent_id
from twinlens.pages.marking.defects import DefectState
from twinlens.pages.marking.named import NamedState
from twinlens.pages.marking.objects import ObjectState
from twinlens.pages.marking.pictures import png_of, tile_of
from twinlens.pages.marking.regions import RegionState
from twinlens.pages.marking.state import MarkingState

_FARTHEST = 1e6  # px
_TILE = "<int:position>/<int(max=20):level>/<int:column>/<int:row>"


def marking_routes(state: MarkingState) -> flask.Blueprint:
    app = common_routes(state, _actions(state))

    @app.get(f"/pixels/{_TILE}")
    def pixels(position: int, **place: int) -> ResponseReturnValue:
        tile = tile_of(state.picture(checked(state, position)), **place) or flask.abort(404)
        if place["level"] == 0:
            return flask.Response(png_of(tile), mimetype="image/png")
        tile.save(file := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        return flask.Response(file.getvalue(), mimetype="image/jpeg")

    @app.get(f"/marks/{_TILE}")
    def marks(position: int, **place: int) -> ResponseReturnValue:
        found = state.marks(checked(state, position)) if isinstance(state, RegionState) else None
        tile = found and tile_of(found[0], **place)
        png = png_of(tile, found[1]) if found and tile else png_of(Image.new("RGBA", (1, 1)))
        return flask.Response(png, mimetype="image/png")

    @app.get("/pieces/<int:position>/<int(max=1000000):number>")
    def piece(position: int, number: int) -> ResponseReturnValue:
        return state.piece(checked(state, position), number)

    @app.get("/learnt")
    def learnt() -> ResponseReturnValue:
        """It answers as soon as the head has caught up, which polling would not."""
        state.wait()
        return {}

    @app.get("/listing")
    def listing() -> ResponseReturnValue:
        asked = flask.request.args
        start = max(asked.get("start", 0, type=int), 0)
        return state.listing(asked.get("text", ""), "answered" in asked, start)

    return app


def _actions(state: MarkingState) -> dict[str, Action]:
    actions: dict[str, Action] = {
        "show": lambda: state.show(sent_id(state)),
        "skip": lambda: state.skip(sent_id(state)),
        "clear": lambda: state.clear(sent_id(state)),
        "unskip": state.offer_skipped_again,
    }
    if isinstance(state, DefectState):
        actions["label"] = lambda: state.answer(sent_id(state), sent("label", str))
    if isinstance(state, NamedState):
        actions["add"] = lambda: state.add_name(sent("name", str))
        actions["rename"] = lambda: state.rename(sent("old", str), sent("new", str))
        actions["remove"] = lambda: state.rename(sent("name", str), None)
    if isinstance(state, RegionState):
        actions["paint"] = lambda: state.stroke(sent_id(state), sent("name", str), *_stroke())
        actions["erase"] = lambda: state.stroke(sent_id(state), None, *_stroke())
    if isinstance(state, ObjectState):
        actions["draft"] = lambda: state.mark(sent_id(state), *_objects(), confirm=False)
        actions["confirm"] = lambda: state.mark(sent_id(state), *_objects(), confirm=True)
    return actions


def _stroke() -> tuple[np.ndarray, float]:
    path, width = _numbers(sent("path", list), 2), _numbers([[sent("width", object)]], 1).item()
    if not len(path) or width <= 0:
        raise InputError("Send a stroke as a path of one place or more, and a width above 0.")
    return path, width


def _objects() -> tuple[list[Spot], list[Any]]:
    spots, boxes = sent("spots", list), _numbers(sent("boxes", list), 4)
    if not all(isinstance(each, list) and each and isinstance(each[0], str) for each in spots):
        raise InputError("Send each object as its kind, x and y.")
    if (boxes[:, 2:] <= 0).any():
        raise InputError("Send each box as its left, its top, and a width and a height above 0.")
    places = _numbers([each[1:] for each in spots], 2).tolist()
    found = [Spot(each[0], x, y) for each, (x, y) in zip(spots, places, strict=True)]
    return found, [*map(tuple, boxes.tolist())]


def _numbers(rows: list[Any], count: int) -> np.ndarray:
    for row in rows:
        is_row = isinstance(row, list) and len(row) == count
        if not (is_row and all(type(n) in (int, float) and abs(n) < _FARTHEST for n in row)):
            raise InputError("Send places and sizes as numbers, in the image's pixels.")
    return np.array(rows, float).reshape(-1, count)
