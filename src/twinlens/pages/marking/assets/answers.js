// The model's answer for the image, a piece at a time: only those in view, the nearest first.

import { address, fetched, redraw, refresh, settled, state } from "./link.js";
import { bounds, latLng, map } from "./viewer.js";

export const pieces = new Map(); // by number: the answer, its model, and any layer that shows it
let [shown, focus, isFetching, isWaiting] = [{ boxes: [] }, null, false, false];

export const lookAt = (place) => (focus = latLng(place));

export const isComplete = () => pieces.size === shown.boxes.length;

// A map follows the model. Finds stay as they were first shown, or they would change under a click.
const stays = ({ answer }) => Array.isArray(answer) && answer.every(([kind]) => state.names.some(({ name }) => name === kind));

export function missing() {
  const [view, centre] = [map.getBounds(), focus ?? map.getCenter()];
  const isDue = (piece) => !piece || (piece.model !== state.model && !state.learning && !stays(piece));
  return shown.boxes
    .map((box, number) => ({ number, box: bounds(box) }))
    .filter(({ number, box }) => isDue(pieces.get(number)) && view.overlaps(box))
    .sort((a, b) => map.distance(a.box.getCenter(), centre) - map.distance(b.box.getCenter(), centre));
}

export function updateAnswers(isWanted) {
  const { id, pieces: boxes = [] } = state.current ?? {};
  const isSettled = pieces.size > 0 && isComplete() && [...pieces.values()].every(stays);
  if (id !== shown.id || (!isSettled && `${boxes}` !== `${shown.boxes}`)) {
    pieces.forEach(({ layer }) => layer?.remove());
    pieces.clear();
    [shown, focus] = [{ id, boxes }, null];
  }
  if (state.learning && !isWaiting) awaitModel();
  const [next] = isWanted && !isFetching ? missing() : [];
  if (next) load(next);
}

async function awaitModel() {
  isWaiting = true;
  const isRunning = await fetched(address("/learnt"));
  await settled();
  isWaiting = false;
  if (isRunning) refresh();
}

async function load({ number, box }) {
  const [asked, { model }] = [shown, state];
  isFetching = true;
  const { answer } = (await fetched(address(`/pieces/${asked.id}/${number}`))) ?? {};
  const picture = typeof answer === "string" && Object.assign(new Image(), { src: answer });
  if (picture) await picture.decode().catch(() => {});
  if (asked === shown) {
    pieces.get(number)?.layer?.remove();
    const layer = picture ? L.imageOverlay(picture, box, { pane: "answer" }).addTo(map) : null;
    pieces.set(number, { answer, model, layer });
  }
  isFetching = false;
  redraw();
}

map.on("moveend", redraw);
