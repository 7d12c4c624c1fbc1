// The brush and the eraser. A stroke is drawn here until the server's marks show it.

import { lookAt } from "./answers.js";
import { part } from "./dom.js";
import { redraw, state } from "./link.js";
import { chosen, drawNames, mode, pressForNames } from "./names.js";
import { send, start } from "./page.js";
import { Tiles, bounds, latLng, map, scale, tenths } from "./viewer.js";

const renderer = L.canvas({ pane: "marks" });
let [shown, marks, renewed, undrawn] = [null, null, Promise.resolve(), 0];

const size = () => part("size").valueAsNumber; // on the screen

function begin(place, _, erases) {
  if (mode === "move") return null;
  const [action, { name, colour }] = [erases || mode === "eraser" ? "erase" : "paint", chosen()];
  const [{ id }, width, path] = [state.current, size() / scale(), [L.point(place)]];
  const style = { renderer, weight: size(), color: action === "erase" ? "#fff" : colour, smoothFactor: 0 };
  const line = L.polyline([place, place].map(latLng), style).addTo(map);
  return {
    move(place) {
      path.push(L.point(place));
      line.addLatLng(latLng(place));
    },
    cancel: () => line.remove(),
    async end() {
      const places = L.LineUtil.simplify(path, 0.3 / scale()).map(({ x, y }) => tenths([x, y]));
      lookAt(places.at(-1));
      undrawn++;
      await send(action, { id, name, width, path: places });
      await renewed;
      line.remove();
      undrawn--;
      redraw();
    },
  };
}

function draw() {
  const { id, size, marks: version } = state.current ?? {};
  drawNames();
  part("viewer").classList.toggle("moving", mode === "move");
  if (id !== shown) {
    marks?.remove();
    shown = id;
    marks = size && new Tiles({ path: `/marks/${id}`, version, pane: "marks", bounds: bounds([0, 0, ...size]) }).addTo(map);
  } else if (marks && version !== marks.options.version) renewed = marks.renew(version);
  return undrawn > 0;
}

function hint() {
  if (state.model) return "Paint where its answer is wrong. Only your strokes are kept.";
  if (state.names.length < 2) return "Add a class for what you are looking for. Then paint a stroke on it, and one on the background.";
  return "Paint a stroke of two classes, and it answers for the rest.";
}

function press(key) {
  const step = { "[": -1, "]": 1 }[key];
  if (step) part("size").value = size() + step * Math.ceil(size() / 5);
  sizeCursor();
  return Boolean(step) || pressForNames(key);
}

const sizeCursor = () => Object.assign(part("cursor").style, { width: `${size()}px`, height: `${size()}px` });

part("viewer").addEventListener("pointermove", (event) => {
  const { x, y } = map.mouseEventToContainerPoint(event);
  Object.assign(sizeCursor(), { left: `${x}px`, top: `${y}px` });
  part("cursor").hidden = mode === "move" || event.pointerType === "touch";
});
part("viewer").onpointerleave = () => (part("cursor").hidden = true);
map.getPane("marks").style.opacity = 0.75;

await start({ begin, draw, hint, press });
if (state?.names.length < 2 && matchMedia("(hover: hover)").matches) part("new-class").focus();
