// One image at a time.

import { element, fill, once, part, say } from "./dom.js";
import { act, address, labelOf, namesIn, redraw, spelled, state } from "./link.js";

const GLANCE_MILLISECONDS = 200; // an answer that comes sooner was meant for the image before

let isSeen = false;
let glanceTimer;
let ticked = null; // the tags, once the user has changed any

const chosen = () => ticked ?? new Set(namesIn(state.current?.label ?? state.current?.guess));
const assign = (label) => isSeen && act("label", { id: state.current.id, label });

export const single = {
  chosen,
  image: () => state.current,
  isReady: () => isSeen,

  choose(name, isTyped) {
    if (!state.tags || !isSeen) return assign(name);
    ticked = chosen();
    if (isTyped || !ticked.delete(name)) ticked.add(name);
    redraw();
    return true;
  },

  confirm() {
    if (state.tags) assign(labelOf(chosen()));
    else if (state.current?.guess) assign(state.current.guess);
  },

  draw() {
    const { current } = state;
    drawImage(current);
    drawGuess(current ?? {});
    drawTiles("neighbours", current?.neighbours ?? []);
    drawTiles("recent", state.recent);
    part("skip").disabled = part("zoom").disabled = part("like").disabled = !current;
    say("unskip", state.skipped && `Bring back ${state.skipped} skipped`);
  },

  // After the grid, the image has to be looked at afresh.
  forget() {
    delete part("picture").dataset.id;
    isSeen = false;
  },
};

function drawImage(current) {
  const picture = part("picture");
  picture.hidden = !current;
  const finished = state.audit
    ? "That was the last image of the audit. Save the model to get its figures."
    : "Every image is labelled or skipped.";
  if (picture.dataset.id !== String(current?.id)) {
    picture.dataset.id = current?.id;
    clearTimeout(glanceTimer);
    [isSeen, ticked] = [false, null];
    picture.classList.add("loading");
    say("empty", "");
    if (current) picture.src = address(`/images/${current.id}`);
    if (state.next !== null) new Image().src = address(`/images/${state.next}`);
  }
  if (!current) say("empty", state.choosing ? "Choosing the next image…" : finished);
  say("name", isSeen && current.name);
}

function drawGuess({ guess, label, sure }) {
  const asked = state.tags ? "Which tags apply?" : "What is this?";
  say("question", label ? `Labelled ${spelled(label)}. Change it?` : asked);
  const offered = state.tags && state.current ? labelOf(chosen()) : guess;
  part("guess").hidden = !offered;
  part("guess").ariaDisabled = !isSeen;
  if (offered) {
    const note = guess && !ticked ? `guess${sure ? `, ${sure} sure` : ""}` : "";
    fill("guess", [offered, note], () => [
      element("kbd", {}, "Enter"),
      element("strong", {}, spelled(offered)),
      element("span", { className: "muted small" }, note),
    ]);
  }
  const hints = [
    "Type a name for this kind of image. It becomes your first class, with a key of its own.",
    "Guesses begin once there are two classes.",
  ];
  const audit = "A random sample, shown without guesses. Skipping the hard images would flatter it.";
  const hint = state.audit ? audit : (hints[state.classes.length] ?? "Choose a class, or add one.");
  say("hint", offered ? "" : hint);
}

function drawTiles(id, images) {
  const caption = ({ label, guess, skipped }) =>
    label ? `✓ ${spelled(label)}` : skipped ? "skipped" : guess ? `? ${spelled(guess)}` : "";
  fill(id, images.map((image) => [image.id, caption(image)]), () =>
    images.map((image) =>
      element(
        "button",
        { title: `${image.name}\n${caption(image)}`, onclick: () => act("show", { id: image.id }) },
        element("img", { src: address(`/thumbnails/${image.id}`), alt: image.name }),
        element("span", { className: image.label ? "" : "muted" }, caption(image) || "\u00a0"),
      ),
    ),
  );
}

part("picture").onload = ({ target }) => {
  target.classList.remove("loading");
  clearTimeout(glanceTimer);
  glanceTimer = setTimeout(() => {
    isSeen = target.dataset.id === String(state.current?.id) && target.complete;
    redraw();
  }, GLANCE_MILLISECONDS);
};
part("picture").onerror = () => say("empty", "This picture cannot be shown. Skip it, or reload the page.");
part("guess").onclick = once(single.confirm);
part("skip").onclick = once(() => act("skip", { id: state.current.id }));
part("unskip").onclick = () => act("unskip");
