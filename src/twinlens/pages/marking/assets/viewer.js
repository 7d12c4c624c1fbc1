// The image in Leaflet, which zooms, pinches and loads tiles. A place is [x, y] in the image's pixels.

import { part } from "./dom.js";
import { address } from "./link.js";

const TILE = 512; // px, shown at half that size so that a fine screen has pixels enough
const TAP_SLACK = 6; // px
const PEN_ERASER = 32; // among a pointer's buttons
const container = part("viewer");

export const map = L.map(container, {
  crs: L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) }),
  maxZoom: 5,
  zoomSnap: 0,
  wheelPxPerZoomLevel: 90,
  preferCanvas: true,
  ...Object.fromEntries(
    ["attributionControl", "zoomControl", "dragging", "keyboard", "boxZoom", "doubleClickZoom", "tapHold",
      "zoomAnimation", "fadeAnimation", "bounceAtZoomLimits"].map((option) => [option, false]),
  ),
}).setView([0, 0], 0);
// At these zooms a tile is a whole number of pixels wide, so that no seams show.
map._limitZoom = (wanted) => {
  const zoom = Math.min(Math.max(wanted, map.getMinZoom()), map.getMaxZoom());
  const side = TILE / 2 ** Math.min(Math.round(zoom) + 1, 0);
  return Math.log2(Math.floor(side * 2 ** zoom + 1e-6) / side);
};
// What the overlay's button hides lies between the image and the strokes.
for (const [name, zIndex] of [["answer", 300], ["marks", 350]]) map.createPane(name).style.zIndex = zIndex;

export const latLng = ([x, y]) => L.latLng(y, x);
export const bounds = ([left, top, right, bottom]) => L.latLngBounds([top, left], [bottom, right]);
export const scale = () => 2 ** map.getZoom();
export const tenths = (numbers) => numbers.map((each) => Math.round(10 * each) / 10);

export function fit(size) {
  map.invalidateSize();
  const { x, y } = map.getSize();
  const zoom = Math.log2(Math.min(x / size[0], y / size[1]));
  map.options.minZoom = Math.min(zoom, 0) - 0.5;
  map.setView(latLng(size.map((side) => side / 2)), zoom, { reset: true });
}

export const Tiles = L.GridLayer.extend({
  options: { tileSize: TILE / 2, minZoom: -20, maxNativeZoom: -1, keepBuffer: 1 },

  createTile({ x, y, z }, done) {
    const tile = Object.assign(new Image(), { alt: "" });
    tile.dataset.path = `${this.options.path}/${-z - 1}/${x}/${y}`;
    // One at the image's edge is smaller.
    const size = () => Object.assign(tile.style, { width: `${tile.naturalWidth / 2}px`, height: `${tile.naturalHeight / 2}px` });
    tile.addEventListener("load", size);
    tile.addEventListener("load", () => done(null, tile), { once: true });
    tile.onerror = (error) => done(error, tile);
    tile.src = address(tile.dataset.path, { version: this.options.version });
    return tile;
  },

  // In place, since Leaflet's own redraw leaves them blank for a moment.
  renew(version) {
    this.options.version = version;
    const tiles = [...this.getContainer().querySelectorAll("img")];
    for (const tile of tiles) tile.src = address(tile.dataset.path, { version });
    return Promise.allSettled(tiles.map((tile) => tile.decode()));
  },
});

// A gesture has move(place, event), end() and cancel(). This one moves the image, or else is a tap.
export function panning(first, tap) {
  let [last, hasMoved] = [first, false];
  return {
    move(_, event) {
      const step = [last.clientX - event.clientX, last.clientY - event.clientY].map(Math.round);
      hasMoved ||= Math.hypot(...step) > TAP_SLACK;
      if (!hasMoved) return;
      map.panBy(step, { animate: false });
      last = { clientX: last.clientX - step[0], clientY: last.clientY - step[1] };
    },
    end: () => hasMoved || tap?.(),
  };
}

// One pointer makes the gesture that `begin(place, event, erases)` gives. Two fingers are Leaflet's.
export function followPointers(begin) {
  let [current, hasPen, holdsSpace] = [null, false, false];
  const placeOf = (event) => {
    const { lng, lat } = map.mouseEventToLatLng(event);
    return [lng, lat];
  };
  const stop = (how) => (event) => {
    if (current?.id !== event.pointerId) return;
    current.gesture[how]?.();
    current = null;
  };
  container.onpointerdown = (event) => {
    const isFinger = event.pointerType === "touch";
    if (isFinger && current && !current.isFinger) return; // a resting hand
    current?.gesture.cancel?.();
    current = null;
    if (!event.isPrimary) return;
    document.activeElement.blur();
    hasPen ||= event.pointerType === "pen";
    const erases = Boolean(event.buttons & PEN_ERASER);
    const onlyMoves = holdsSpace || (event.button && !erases) || (isFinger && hasPen);
    const gesture = (!onlyMoves && begin(placeOf(event), event, erases)) || panning(event);
    current = { id: event.pointerId, isFinger, gesture };
    container.setPointerCapture(event.pointerId);
  };
  container.onpointermove = (event) => {
    if (current?.id !== event.pointerId) return;
    const between = event.getCoalescedEvents?.() ?? [];
    for (const each of between.length ? between : [event]) current.gesture.move(placeOf(each), each);
  };
  container.onpointerup = stop("end");
  container.onpointercancel = stop("cancel");
  container.oncontextmenu = container.ondragstart = (event) => event.preventDefault();
  for (const kind of ["keydown", "keyup"]) {
    document.addEventListener(kind, (event) => {
      if (event.key !== " " || event.target.closest("input, button, dialog")) return;
      holdsSpace = kind === "keydown";
      event.preventDefault();
    });
  }
  window.addEventListener("blur", () => (holdsSpace = false));
}

map.on("zoomend viewreset", () => container.classList.toggle("enlarged", scale() > 2));
