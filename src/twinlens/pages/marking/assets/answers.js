// The model's answer for the image, a piece at a time: only those in view, the nearest first.

import { address, fetched, redraw, refresh, settled, state } from "./link.js";
import { bounds, latLng, map } from "./viewer.js";

export const pieces = new Map(); // by number: the answer, its model, and any layer that shows it
let [shownFor, focus, isFetching, isWaiting] = ["", null, false, false];

export const lookAt = (place) => (focus = latLng(place));

// Without `follows`, a piece keeps its first answer, so that it does not change under a click.
export function missing(follows) {
  const [view, centre] = [map.getBounds(), focus ?? map.getCenter()];
  const isDue = (number) => !pieces.has(number) || (follows && pieces.get(number).model !== state.model);
  return (state.current?.pieces ?? [])
    .map((box, number) => ({ number, box: bounds(box) }))
    .filter(({ number, box }) => isDue(number) && view.overlaps(box))
    .sort((a, b) => map.distance(a.box.getCenter(), centre) - map.distance(b.box.getCenter(), centre));
}

export function updateAnswers(isWanted, asMaps) {
  const key = JSON.stringify([state.current?.id, state.current?.pieces]);
  if (key !== shownFor) {
    pieces.forEach(({ layer }) => layer?.remove());
    pieces.clear();
    [shownFor, focus] = [key, null];
  }
  if (state.learning && !isWaiting) awaitModel();
  const [next] = isWanted && !isFetching ? missing(asMaps && !state.learning) : [];
  if (next) load(next, asMaps);
}

async function awaitModel() {
  isWaiting = true;
  const isRunning = await fetched(address("/learnt"));
  await settled();
  isWaiting = false;
  if (isRunning) refresh();
}

async function load({ number, box }, asMap) {
  const [key, { model, current }] = [shownFor, state];
  isFetching = true;
  const { answer } = (await fetched(address(`/pieces/${current.id}/${number}`))) ?? {};
  const picture = asMap && answer && Object.assign(new Image(), { src: answer });
  if (picture) await picture.decode().catch(() => {});
  if (key === shownFor) {
    pieces.get(number)?.layer?.remove();
    const layer = picture ? L.imageOverlay(picture, box, { pane: "answer" }).addTo(map) : null;
    pieces.set(number, { answer, model, layer });
  }
  isFetching = false;
  redraw();
}

map.on("moveend", redraw);
