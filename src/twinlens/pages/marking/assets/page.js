// What the pages for regions, objects and defects share: the image, the steps and the verdict.

import { missing, updateAnswers } from "./answers.js";
import { counted, element, fill, once, part, say } from "./dom.js";
import { paragraph } from "./estimate.js";
import { act, address, connect, fetched, redraw, state } from "./link.js";
import { Tiles, bounds, fit, followPointers, map } from "./viewer.js";

const SEEN_MILLISECONDS = 200;
const COARSE = 0.5; // a scale at which the answer is plainly rougher than the image
const PAN = { arrowleft: [-80, 0], arrowright: [80, 0], arrowup: [0, -80], arrowdown: [0, 80] };

let own; // the question's part: begin, draw, hint and press
let [shown, picture, seenAt] = [null, null, Infinity];
let [queue, unsent, isLeaving, showsOverlay] = [Promise.resolve(), 0, false, true];

export const setText = (id, text) => (part(id).lastChild.textContent = text);

// In order, and none is dropped. `body` may be a function, which sees the earlier ones' result.
export function send(action, body = {}) {
  unsent++;
  queue = queue.then(async () => {
    const sent = typeof body === "function" ? body() : body;
    const isDone = Boolean(sent) && (await act(action, sent));
    unsent--;
    redraw();
    return isDone;
  });
  redraw();
  return queue;
}

// For what leads to another image. It counts only once this one has been on the screen.
export async function leave(action, body) {
  if (!state.current || isLeaving || performance.now() < seenAt) return;
  isLeaving = true;
  await send(action, body);
  isLeaving = false;
}

export function showOverlay(isShown = showsOverlay) {
  part("overlay").ariaPressed = showsOverlay = isShown;
  map.getPane("answer").style.opacity = isShown ? part("opacity").value : 0;
  redraw();
}

function showImage({ id, size } = {}) {
  if (id === shown) return;
  [shown, seenAt] = [id, Infinity];
  picture?.remove();
  if (!size) return;
  picture = new Tiles({ path: `/pixels/${id}`, bounds: bounds([0, 0, ...size]) });
  picture.once("load", () => {
    seenAt = performance.now() + SEEN_MILLISECONDS;
    setTimeout(redraw, SEEN_MILLISECONDS + 5);
  });
  fit(size);
  picture.addTo(map);
}

function draw() {
  const { current, verdict } = state;
  part("viewer").hidden = !current;
  say("empty", current ? "" : "Every image is marked or skipped.");
  showImage(current ?? undefined);
  updateAnswers(showsOverlay);
  const left = showsOverlay ? missing().length : 0;
  const drafts = state.drafts ? ` · ${state.drafts} not confirmed` : "";
  say("progress", `${state.marked.toLocaleString("en")} of ${counted(state.images, "image")}${drafts}`);
  part("name").textContent = current ? [current.name, current.note].filter(Boolean).join(" · ") : "";
  part("back").hidden = !state.is_blank;
  part("save").disabled = !state.can_save;
  part("undo").disabled = !state.can_undo;
  part("redo").disabled = !state.can_redo;
  part("skip").disabled = !current;
  setText("skip", current?.is_example ? "Next image" : "Skip");
  part("clear").disabled = !(current?.is_example || current?.is_draft);
  setText("clear", current?.is_draft ? "Drop the changes" : "Clear this image");
  part("unskip").hidden = !state.skipped;
  setText("unskip", `Bring back ${state.skipped} skipped`);
  const isDrawing = own.draw();
  const work = state.learning ? "Learning…" : left ? `Looking${left > 1 ? ` at ${left} more parts` : ""}…` : "";
  part("status").textContent = `${current ? own.hint() : ""} ${work}`;
  const seen = `The model sees this image at ${Math.round(100 * current?.scale)}% of its size.`;
  say("shrunk", current?.scale < COARSE ? `${seen} twinlens refit with --tile 448 reads every pixel, and keeps your answers.` : "");
  part("viewer").ariaBusy = Boolean(work || unsent || isDrawing || (current && performance.now() < seenAt));
  part("past").hidden = !state.recent.length;
  fill("recent", state.recent, () => state.recent.map(tile));
  const unknown = state.can_save ? "Save the model to see that." : "There are too few examples to tell.";
  const parts = verdict ?? [[unknown], [], []];
  ["quality", "wrong", "next"].forEach((id, at) => fill(id, parts[at], () => parts[at].map(paragraph)));
  part("verdict").hidden = !verdict;
}

function tile({ id, name, note }) {
  const onclick = () => {
    part("browsing").close();
    send("show", { id });
    part("viewing").scrollIntoView({ block: "nearest" });
  };
  const picture = element("img", { src: address(`/thumbnails/${id}`), alt: name, loading: "lazy" });
  return element("button", { onclick, title: name }, picture, element("span", {}, note || name));
}

async function list(start) {
  const query = () => ({ text: part("sought").value, ...(part("only-marked").checked && { answered: "" }), start });
  const asked = address("/listing", query());
  const found = await fetched(asked);
  if (!found || asked !== address("/listing", query())) return;
  part("listed").replaceChildren(...[...part("listed").children].slice(0, start), ...found.images.map(tile));
  part("more").hidden = !found.more;
}

async function saveModel() {
  part("page").disabled = true;
  part("save").textContent = "Saving…";
  if (await send("save")) say("saved", "The model, predictions and report are saved.");
  part("save").textContent = "Save model";
  part("page").disabled = false;
}

function pressKey(event) {
  const { target, shiftKey } = event;
  const isTyped = event.isComposing || target.closest("input:not([type=range]), dialog");
  if (isTyped) return event.key === "Escape" && target.blur();
  let key = event.key.toLowerCase().replace("=", "+");
  // AltGr, which some keyboards need for brackets, counts as Ctrl and Alt.
  if ((event.ctrlKey || event.metaKey) && !event.altKey) key = { z: "u", y: "⇧u" }[key];
  if (key === "u" && shiftKey) key = "⇧u";
  if (!state || !key || part("page").disabled || (key === "enter" && target.matches("button, a"))) return;
  const button = [...document.querySelectorAll("[data-key]")].find((each) => each.dataset.key === key);
  if (button) event.repeat || button.click();
  else if (PAN[key] && !target.matches("input")) map.panBy(PAN[key], { animate: false });
  else if (!own.press?.(key)) return;
  event.preventDefault();
}

export function start(question) {
  own = question;
  followPointers((...given) => state?.current && !isLeaving && own.begin?.(...given));
  for (const action of ["undo", "redo", "unskip"]) part(action).onclick = () => send(action);
  part("skip").onclick = once(() => leave("skip", { id: state.current.id }));
  part("clear").onclick = once(() => send("clear", { id: state.current.id }));
  part("save").onclick = saveModel;
  part("overlay").onclick = () => showOverlay(!showsOverlay);
  part("opacity").oninput = () => showOverlay(true);
  part("brightness").oninput = ({ target }) => (map.getPane("tilePane").style.filter = `brightness(${2 ** target.value})`);
  part("zoom-in").onclick = () => map.zoomIn(0.5);
  part("zoom-out").onclick = () => map.zoomOut(0.5);
  part("fit").onclick = () => state.current && fit(state.current.size);
  part("browse").onclick = () => list(0).then(() => part("browsing").showModal());
  part("sought").oninput = part("only-marked").onchange = () => list(0);
  part("more").onclick = () => list(part("listed").children.length);
  document.addEventListener("keydown", pressKey);
  // After a click with the mouse, Enter and Space should not press that button again.
  document.addEventListener("click", ({ detail, target }) => detail && target.closest("button")?.blur());
  window.addEventListener("beforeunload", (event) => unsent && !part("page").disabled && event.preventDefault());
  showOverlay();
  return connect(draw);
}
