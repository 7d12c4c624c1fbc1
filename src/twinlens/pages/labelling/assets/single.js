// One image at a time.

import { counted, element, fill, once, part, say } from "./dom.js";
import { draft, forgetDraft } from "./history.js";
import { act, address, labelOf, namesIn, redraw, spelled, state } from "./link.js";

const GLANCE_MILLISECONDS = 200; // an answer that comes sooner was meant for the image before
const IN_SIGHT = 0.75; // of the picture
const picture = part("picture");

let isInSight = false;
let isSeen = false;
let glanceTimer;
let ticked = null; // the tags, once the user has changed any
let tickedFor;

const chosen = () => ticked ?? new Set(namesIn(state.current?.label ?? state.current?.guess));
const reveal = () => isInSight || part("asking").scrollIntoView();
// With tags, Enter would say that none applies, until the guess came.
const awaitsGuess = () => state.choosing && !(ticked || state.current?.label || state.current?.guess);

const offered = () => (state.tags ? state.current && !awaitsGuess() && labelOf(chosen()) : state.current?.guess);

function assign(label) {
  reveal();
  return isSeen && act("label", { id: state.current.id, label });
}

export const single = {
  chosen,
  image: () => state.current,
  isReady: () => isSeen,
  seen: () => (isSeen ? state.current : null)?.id,

  choose(name, isTyped) {
    if (!state.tags || !isSeen) return assign(name);
    const tags = new Set(chosen());
    if (isTyped || !tags.delete(name)) tags.add(name);
    draft(`${tags.has(name) ? "ticking" : "unticking"} ${name}`, (now) => (ticked = now), ticked, tags);
    return true;
  },

  confirm() {
    if (offered()) assign(offered());
  },

  draw() {
    const { current } = state;
    const asked = JSON.stringify([current?.id, current?.label, state.classes.map(({ name }) => name)]);
    if (asked !== tickedFor) {
      [ticked, tickedFor] = [null, asked];
      forgetDraft();
    }
    drawImage(current);
    drawGuess(current ?? {});
    drawTiles("neighbours", current?.neighbours ?? []);
    drawTiles("recent", state.recent);
    part("skip").disabled = part("zoom").disabled = part("like").disabled = !current;
    say("unskip", state.skipped && `Bring back ${state.skipped} skipped`);
    say("draw", !current && (state.newer?.length ? "Begin a new audit" : state.more && `Draw ${counted(state.more, "more image")}`));
  },

  // After the grid, the image has to be looked at afresh.
  forget() {
    delete picture.dataset.id;
    [isSeen, tickedFor] = [false, null];
  },
};

function drawImage(current) {
  picture.hidden = !current;
  if (picture.dataset.id !== String(current?.id)) {
    picture.dataset.id = current?.id;
    clearTimeout(glanceTimer);
    isSeen = false;
    reveal();
    picture.classList.add("loading");
    say("empty", "");
    if (current) picture.src = address(`/images/${current.id}`);
    if (state.next !== null) new Image().src = address(`/images/${state.next}`);
  }
  if (!current) say("empty", state.choosing ? "Choosing the next image…" : finished());
  say("name", isSeen && current.name);
}

function finished() {
  if (!state.audit) return "Every image is labelled or skipped.";
  if (state.newer.length) {
    return (
      `The audit is older than the class ${state.newer.join(", ")}, so it proves nothing. If that class is a slip, ` +
      "merge or remove it in twinlens label. A new audit keeps these answers as ordinary labels."
    );
  }
  return `That was the last image of the audit.${state.can_save ? " Save the model to get its figures." : ""}`;
}

function drawGuess({ guess, label, sure, open }) {
  const rest = open?.length ? `, with ${open.join(", ")} left open` : "";
  const asked = state.tags ? "Which tags apply?" : "What is this?";
  say("question", label ? `Labelled ${spelled(label)}${rest}. Change it?` : asked);
  part("guess").hidden = !offered();
  part("guess").ariaDisabled = !isSeen;
  if (offered()) {
    const note = guess && !ticked ? `guess${sure ? `, ${sure} sure` : ""}` : "";
    fill("guess", [offered(), note], () => [
      element("kbd", {}, "Enter"),
      element("strong", {}, spelled(offered())),
      element("span", { className: "muted small" }, note),
    ]);
  }
  const hints = [
    "Type a name for this kind of image. It becomes your first class, with a key of its own.",
    "Guesses begin once there are two classes.",
  ];
  const audit = "A random sample, shown without guesses. Skipping the hard images would flatter it.";
  const hint = state.audit ? audit : (hints[state.classes.length] ?? "Choose a class, or add one.");
  say("hint", offered() ? "" : hint);
}

async function show(id) {
  const asking = part("asking");
  if ((await act("show", { id })) && asking.getBoundingClientRect().top < 0) asking.scrollIntoView();
}

function drawTiles(id, images) {
  const caption = ({ label, guess, skipped }) =>
    label ? `✓ ${spelled(label)}` : skipped ? "skipped" : guess ? `? ${spelled(guess)}` : "";
  fill(id, images.map((image) => [image.id, caption(image)]), () =>
    images.map((image) =>
      element(
        "button",
        { title: `${image.name}\n${caption(image)}`, onclick: () => show(image.id) },
        element("img", { loading: "lazy", src: address(`/thumbnails/${image.id}`), alt: image.name }),
        element("span", { className: image.label ? "" : "muted" }, caption(image) || "\u00a0"),
      ),
    ),
  );
}

// The picture counts as seen once it has loaded, and has then been on the screen for a glance.
function glance() {
  clearTimeout(glanceTimer);
  if (isSeen || !isInSight || picture.classList.contains("loading")) return;
  glanceTimer = setTimeout(() => {
    isSeen = picture.dataset.id === String(state.current?.id) && picture.complete;
    redraw();
  }, GLANCE_MILLISECONDS);
}

new IntersectionObserver(
  (entries) => {
    isInSight = entries.at(-1).intersectionRatio >= IN_SIGHT;
    glance();
  },
  { threshold: IN_SIGHT },
).observe(part("stage"));
picture.onload = () => {
  picture.classList.remove("loading");
  glance();
};
picture.onerror = () => say("empty", "This picture cannot be shown. Skip it, or reload the page.");
part("guess").onclick = once(single.confirm);
part("skip").onclick = once(() => act("skip", { id: state.current.id }));
part("unskip").onclick = () => act("unskip");
part("draw").onclick = once(() => act("draw"));
