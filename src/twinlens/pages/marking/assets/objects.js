// Points and boxes. A spot is [kind, x, y], and a box [left, top, width, height].
//
// The marked part of an image is nothing at first, and then its boxes, or all of it without any.
// Outside that part the model's finds are shown as rings. A change takes in those that it covers.

import { isComplete, pieces } from "./answers.js";
import { counted, once, part } from "./dom.js";
import { state } from "./link.js";
import { chosen, drawNames, mode, pressForNames } from "./names.js";
import { leave, send, setText, showOverlay, start } from "./page.js";
import { bounds, latLng, map, panning, scale, tenths } from "./viewer.js";

const REACH = { touch: 16, other: 8 }; // px on the screen, within which a tap removes
const LEAST_BOX = 12; // px on the screen
const BOX = { color: "#fff", weight: 2, dashArray: "6 4", fill: false, interactive: false };
const renderer = L.canvas({ pane: "answer" });
const layer = L.layerGroup().addTo(map);
let drawn = "";

const corners = ([left, top, width, height]) => bounds([left, top, left + width, top + height]);
const placeOf = (spot) => spot.slice(1);
const apart = ([x, y], spot) => Math.hypot(x - spot[1], y - spot[2]);
const covers = (boxes, place) => !boxes.length || boxes.some((box) => corners(box).contains(latLng(place)));
const colourOf = (kind) => state.names.find(({ name }) => name === kind)?.colour;
const finds = () => [...pieces.values()].flatMap(({ answer }) => answer ?? []).filter(([kind]) => colourOf(kind));

function guesses() {
  const { marks } = state.current;
  return finds().filter((spot) => !marks || !covers(marks.boxes, placeOf(spot)));
}

function marked(boxes = state.current.marks?.boxes ?? []) {
  const spots = [...(state.current.marks?.spots ?? []), ...guesses()];
  return { id: state.current.id, boxes, spots: spots.filter((spot) => covers(boxes, placeOf(spot))) };
}

// `change` makes the new marks from the present ones, or nothing.
function edit(change) {
  const { id } = state.current;
  showOverlay(true);
  send("draft", () => state.current?.id === id && change(marked()));
}

function toggle(place, kind, reach) {
  const isInside = bounds([0, 0, ...state.current.size]).contains(latLng(place));
  edit(({ id, spots, boxes }) => {
    const [nearest] = spots.filter((spot) => apart(place, spot) < reach).sort((a, b) => apart(place, a) - apart(place, b));
    if (nearest) return { id, boxes, spots: spots.filter((spot) => spot !== nearest) };
    return isInside && covers(boxes, place) && { id, boxes, spots: [...spots, [kind, ...tenths(place)]] };
  });
}

function boxing(first) {
  const inside = (place) => place.map((at, axis) => Math.round(Math.min(Math.max(at, 0), state.current.size[axis])));
  let box = [...inside(first), 0, 0];
  const outline = L.rectangle(corners(box), BOX).addTo(map);
  return {
    move(place) {
      const [[x, y], [u, v]] = [first, place].map(inside);
      box = [Math.min(x, u), Math.min(y, v), Math.abs(x - u), Math.abs(y - v)];
      outline.setBounds(corners(box));
    },
    cancel: () => outline.remove(),
    end() {
      outline.remove();
      const isBox = Math.min(box[2], box[3]) * scale() >= LEAST_BOX;
      edit(({ boxes }) => {
        const others = boxes.filter((each) => !covers([each], first));
        return isBox ? marked([...boxes, box]) : others.length < boxes.length && marked(others);
      });
      if (isBox) part("point").click();
    },
  };
}

function begin(place, event) {
  if (mode === "box") return boxing(place);
  return panning(event, () => toggle(place, chosen().name, (REACH[event.pointerType] ?? REACH.other) / scale()));
}

// Those that no marked object stands for.
function otherFinds({ spots, boxes }) {
  const isNew = (find) => !spots.some((spot) => apart(placeOf(find), spot) < state.current.radius);
  return finds().filter((find) => covers(boxes, placeOf(find)) && isNew(find));
}

function drawMarks() {
  const { marks } = state.current;
  const dot = (spot, style) => L.circleMarker(latLng(placeOf(spot)), { renderer, interactive: false, ...style }).addTo(layer);
  for (const spot of guesses()) {
    dot(spot, { radius: 5, color: "#000", weight: 4, opacity: 0.6, fill: false });
    dot(spot, { radius: 5, color: colourOf(spot[0]), weight: 2, fill: false });
  }
  for (const spot of marks?.spots ?? []) dot(spot, { radius: 4.5, color: "#000", weight: 1.5, fillColor: colourOf(spot[0]), fillOpacity: 1 });
  for (const box of marks?.boxes ?? []) {
    L.rectangle(corners(box), { ...BOX, color: "#000", weight: 4, dashArray: null }).addTo(layer);
    L.rectangle(corners(box), BOX).addTo(layer);
  }
}

function draw() {
  const { current, names } = state;
  drawNames();
  // Finds that are still to come, or hidden, would be confirmed unseen.
  const isSeen = isComplete() && part("overlay").ariaPressed === "true" && (state.model || !state.learning);
  part("confirm").disabled = !(current?.marks || (current && isSeen));
  const key = JSON.stringify([current, names, [...pieces.values()].map(({ model }) => model)]);
  if (key === drawn) return;
  drawn = key;
  layer.clearLayers();
  const own = current ? marked() : { spots: [], boxes: [] };
  const where = own.boxes.length ? ` in ${counted(own.boxes.length, "box", "boxes")}` : "";
  setText("confirm", `Confirm ${own.spots.length ? counted(own.spots.length, "object") : "that there is none"}${where}`);
  part("wipe").disabled = !own.spots.length;
  part("adopt").disabled = !current?.marks || !finds().length;
  if (current) drawMarks();
}

function hint() {
  if (mode === "box") return "Drag a box, and mark only what lies in it. A click on a box removes it.";
  const where = state.current.marks?.boxes.length ? "in the boxes" : "in the image";
  if (!state.current.marks && !isComplete()) return "It looks at what is in view. In a large image, zoom in and draw a box.";
  const rings = guesses().length ? "Rings are its finds. " : "";
  return `${rings}Click to add or remove a point, until every object ${where} has one. It learns once you confirm.`;
}

part("confirm").onclick = once(() => leave("confirm", () => marked()));
part("wipe").onclick = () => edit((own) => ({ ...own, spots: [] }));
part("adopt").onclick = () => edit((own) => ({ ...own, spots: [...own.spots, ...otherFinds(own)] }));

await start({ begin, draw, hint, press: pressForNames });
