"""Where a table's rows say that objects are: as people write that, and as Fiji and napari do."""

import math
import re
from dataclasses import dataclass

from twinlens.data.tables.columns import (
    HEADER_WITHIN_ROWS,
    NoColumns,
    cell,
    columns_named,
    path_columns,
)
from twinlens.data.tables.sheets import Row, Sheet
from twinlens.data.tables.slips import GAP
from twinlens.errors import InputError

# Each name is for x and for y.
_POINT = "{}", "{}px", "position{}", "centroid{}", "centroid{}px", "locationcenter{}"
_CENTRE = "centre{}", "center{}", "{}centre", "{}center", "c{}"
_LOW, _HIGH = ("{}min", "min{}", "{}1", "b{}", "bbox{}"), ("{}max", "max{}", "{}2")
_AXIS = re.compile(r"(?:axis|centroid)-\d")  # napari's and scikit-image's: rows before columns
_OF_FIJI = {"Area", "Mean", "Slice"}
_FIJI_SUMMARY = "Mean", "SD", "Min", "Max"
_UNIT = re.compile(r"[(\[]\s*(?:[µμunmck]?m|microns?|in|inch|%)\s*[)\]]")
_THOUSANDS = re.compile(r"[1-9]\d?[.,]\d{3}")

Pair = tuple[int, int]  # the columns for x and for y
Place = tuple[float, float, tuple[float, float] | None]  # the centre, and a box's sides


@dataclass(frozen=True)
class Places:
    where: str
    sheet: Sheet
    header: list[str]
    body: list[Row]
    columns: dict[str, Pair]  # some of point, low, high and sides
    planes: list[int]  # the columns that tell a stack's planes apart
    tool: str

    @classmethod
    def of(cls, sheet: Sheet, where: str) -> "Places":
        for at, row in enumerate(sheet.rows[:HEADER_WITHIN_ROWS]):
            if columns := _columns_in(header := row.cells, where):
                body, tool = [each for each in sheet.rows[at + 1 :] if each.cells != header], ""
                break
        else:
            raise NoColumns(
                f"{where} has no columns x and y. Give it the header path,x,y and one row for each "
                "object."
            )
        if body and all(len(r.cells) == len(header) + 1 and r.cells[0].isdigit() for r in body):
            columns = _columns_in(header := ["", *header], where)  # R's row numbers
        axes = [at for at, name in enumerate(header) if _AXIS.fullmatch(name)]
        is_results = {"X", "Y"} <= {*header} and (not header[0] or _OF_FIJI & {*header})
        is_fijis = bool(is_results or columns_named(header, ["counter"]))
        if axes:
            tool = "napari"
        elif is_fijis and not path_columns(header):
            tool, body = "Fiji", [r for r in body if not {*r.cells[:2]} & {*_FIJI_SUMMARY}]
        planes = axes[:-2] + columns_named(header, ("slice", "frame"))
        return cls(where, sheet, header, body, columns, planes, tool)

    def read(self, rows: list[Row]) -> list[Place | None]:
        """None for a row without a place."""
        used = [column for pair in self.columns.values() for column in pair]
        texts = [cell(row, column) for row in rows for column in used]
        marked = [each for each in texts if re.search(r"\d[.,]\d", each)]
        are_large = marked and not self.tool and all(map(_THOUSANDS.fullmatch, marked))
        if are_large and any(map(str.isdecimal, texts)):
            raise InputError(
                f"{self.where} holds {marked[0]}, which may be thousands or a fraction. Save the "
                "numbers without a thousands separator, or with one decimal."
            )
        comma = "," if any("." in each for each in marked) else "."
        found = [self._place(row, comma) for row in rows]
        if 0 < max((max(each[:2]) for each in found if each), default=0) <= 1:
            raise InputError(
                f"{self.where} has only places between 0 and 1. Multiply them by the image's width "
                "and height, to give them in pixels."
            )
        # These tools put a pixel's centre at whole numbers. Fiji does so only for points.
        shift = 0.5 * bool(self.tool)
        return [e and (e if e[2] else (e[0] + shift, e[1] + shift, None)) for e in found]

    def _place(self, row: Row, comma: str) -> Place | None:
        def is_gap(column: int) -> bool:
            return not (text := cell(row, column)) or bool(GAP.fullmatch(text))

        def number(column: int) -> float:
            try:
                value = float(cell(row, column).replace(",", comma))
            except ValueError:
                value = math.nan
            if not math.isfinite(value):
                raise InputError(
                    f"Row {row.number} of {self.where} has {cell(row, column)[:40] or 'nothing'} "
                    f"for {self.header[column]}. Give a number of pixels, or remove the row."
                )
            return value

        if any(row.cells[len(self.header) :]) and not self.sheet.name:
            raise InputError(
                f"Row {row.number} of {self.where} has {len(row.cells)} cells, not "
                f"{len(self.header)}. Write decimals with a point, and put quotation marks around "
                "a name that holds the delimiter."
            )
        given = {
            role: complex(*map(number, pair))
            for role, pair in self.columns.items()
            if not all(map(is_gap, pair))
        }
        sides = given.get("sides")
        if {"low", "high"} <= given.keys():
            sides = given["high"] - given["low"]
        centre = given.get("point")
        if centre is None and "low" in given and sides is not None:
            centre = given["low"] + sides / 2
        if (centre is None and given) or (sides and min(sides.real, sides.imag) < 0):
            raise InputError(
                f"Row {row.number} of {self.where} has only part of a box, or one of a negative "
                "size. Correct it, or remove the row."
            )
        if centre is None:
            return None
        is_box = sides is not None and min(sides.real, sides.imag) > 0
        return centre.real, centre.imag, (sides.real, sides.imag) if sides and is_box else None


def _columns_in(header: list[str], where: str) -> dict[str, Pair]:
    """Empty if the row is no header of places."""

    def pair(patterns: tuple[str, ...], *others: tuple[str, str]) -> Pair | None:
        names = [*((each.format("x"), each.format("y")) for each in patterns), *others]
        found = ((columns_named(header, [x]), columns_named(header, [y])) for x, y in names)
        return next(((xs[0], ys[0]) for xs, ys in found if xs and ys), None)

    axes = [at for at, name in enumerate(header) if _AXIS.fullmatch(name)]
    if axes and "shape-type" in header:
        raise InputError(f"{where} holds napari's shapes. Save a layer of points or of labels.")
    centre = (axes[-1], axes[-2]) if len(axes) > 1 else pair(_CENTRE)
    low, high = pair(_LOW, ("left", "top")), pair(_HIGH, ("right", "bottom"))
    point = centre or pair(_POINT)
    # Beside two corners, the width and height are the image's.
    sides = None if low and high else pair((), ("width", "height"), ("w", "h"))
    if not point and not (low and (high or sides)):
        return {}
    if sides and not (low or centre):
        raise InputError(
            f"{where} does not say what x and y are beside a width and a height. Call them "
            "left,top for a box's corner, or centre_x,centre_y. If the size is the image's, "
            "remove it."
        )
    found = {"point": point, "low": low, "high": low and high, "sides": sides}
    columns = {role: own for role, own in found.items() if own}
    for name in (header[own[0]] for own in columns.values() if _UNIT.search(header[own[0]])):
        raise InputError(f"{where} has the column {name}. Give places in pixels.")
    return columns
