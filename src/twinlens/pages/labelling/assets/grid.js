// A screenful at once: a class's likely members, the images like one example, or a class's labels.

import { counted, element, once, part, say } from "./dom.js";
import { draft, forgetDraft } from "./history.js";
import { act, address, fetched, isClass, labelOf, namesIn, redraw, spelled, state } from "./link.js";
import { zoomOn } from "./zoom.js";

const GLANCE_MILLISECONDS = 400;
const phone = matchMedia("(max-width: 760px)");
const screenful = () => (phone.matches ? 12 : 20);

let asked = null; // { name, like, start }: `like` is an image, and `start` browses the labels
let shown = null; // the server's answer; null while it is on its way
let tiles = [];
let latestLoad = 0;

const isBrowsing = () => asked.start !== undefined;
const unticked = () => tiles.filter((tile) => !tile.isTicked && !tile.isBroken);
const ticked = () => tiles.filter((tile) => tile.isTicked);
const boxes = () => tiles.map((tile) => tile.box);

const joined = ({ label }) => (state.tags ? labelOf(new Set([...namesIn(label), asked.name])) : asked.name);

function tick(words, ticks) {
  const set = (now) => tiles.forEach((tile, at) => (tile.isTicked = now[at] && !tile.isBroken));
  draft(words, set, tiles.map((tile) => tile.isTicked), ticks);
}

function moved({ label }, name) {
  if (!state.tags) return name;
  return labelOf(new Set([...namesIn(label).filter((each) => each !== asked.name), name].filter(Boolean)));
}

export const grid = {
  isOpen: () => asked !== null,
  isReady: () => shown !== null,
  chosen: () => new Set(asked.name === undefined ? [] : [asked.name]),
  image: () => (tiles.find((tile) => tile.box === document.activeElement) ?? tiles[0])?.image,

  open(wanted) {
    asked = wanted;
    load();
  },

  close() {
    [asked, shown, tiles] = [null, null, []];
    latestLoad++;
    redraw();
  },

  choose(name) {
    boxes().find((box) => box.tabIndex === 0)?.focus({ preventScroll: true });
    if (name === asked.name) return true;
    if (isBrowsing()) {
      if (unticked().length) return send(unticked().map(({ image }) => [image.id, moved(image, name)]));
      if (isClass(name)) grid.open({ name, start: 0 });
      else say("saved", `First untick the images that are ${name}, then give that name again.`);
    } else if ((asked.like && !asked.isUnderWay) || !isClass(name) || !isClass(asked.name)) {
      draft(`choosing ${name}`, (now) => (asked.name = now), asked.name, name); // for the same ticks
    } else {
      grid.open({ name });
    }
    return true;
  },

  confirm() {
    if (part("confirm").disabled) return;
    if (asked.name === undefined) return part("new-class").focus();
    if (isBrowsing()) {
      const removed = unticked().map(({ image }) => [image.id, moved(image, null)]);
      return removed.length ? send(removed) : turn(1);
    }
    const unseen = tiles.find((tile) => !tile.isBroken && !(tile.seenAt + GLANCE_MILLISECONDS < performance.now()));
    if (unseen) return unseen.box.scrollIntoView({ block: "center" });
    asked.isUnderWay = true;
    const labels = ticked().map(({ image }) => [image.id, joined(image)]);
    return send(labels, unticked().map(({ image }) => image.id));
  },

  // What the key does here, if anything.
  shortcut(key) {
    const columns = getComputedStyle(part("tiles")).gridTemplateColumns.split(" ").length;
    const step = { arrowleft: -1, arrowright: 1, arrowup: -columns, arrowdown: columns }[key];
    const at = boxes().indexOf(document.activeElement);
    const button = { a: "tick-all", b: isBrowsing() ? "show-likely" : "show-labelled", pageup: "earlier", pagedown: "later" }[key];
    return step ? () => boxes()[at < 0 ? 0 : at + step]?.focus() : button && (() => part(button).click());
  },

  draw() {
    if (shown && part("page").disabled) shown.revision = state.revision; // a saved model changes no tile
    if (shown && shown.revision < state.revision) return load();
    const { name, like } = asked;
    const isNew = name !== undefined && !isClass(name);
    const [count, left, browsing] = [ticked().length, unticked().length, isBrowsing()];
    const range = shown?.total ? `${shown.start + 1} to ${shown.start + tiles.length} of ${shown.total}` : "";
    say("grid-range", range);
    say("grid-empty", !shown ? "Looking…" : tiles.length ? "" : `There are no ${browsing ? "such labels" : "more to offer"}.`);
    say("question", browsing && left ? `Move the ${left} unticked to…` : like && !asked.isUnderWay ? "What are the ticked ones?" : `Which ${state.tags ? "tag" : "class"}?`);
    say("hint", browsing
      ? "The least typical come first. Untick the wrong ones, then choose their class or take their label away."
      : "Untick those that do not belong, and confirm the rest. The next screenful learns from both.");
    part("guess").hidden = true;
    part("show-likely").ariaPressed = !browsing;
    part("show-labelled").ariaPressed = browsing;
    part("show-labelled").disabled = part("show-likely").disabled = !isClass(name);
    part("earlier").hidden = part("later").hidden = !browsing;
    part("earlier").disabled = !shown?.start;
    part("later").disabled = !shown || shown.start + tiles.length >= shown.total;
    part("confirm").disabled = !tiles.length || (browsing ? !left && part("later").disabled : isNew && !count);
    say("confirm-text", browsing
      ? left ? `Take ${name} from ${counted(left, "image")}` : "All are right"
      : name === undefined ? "Choose their class" : count ? `Label ${count} as ${name}` : isNew ? `Tick those that are ${name}` : `None is ${name}`);
    for (const { box, caption, image, isTicked } of tiles) {
      box.ariaChecked = isTicked;
      const label = browsing ? image.label : name !== undefined && isTicked && joined(image);
      caption.textContent = state.tags && label ? spelled(label) : image.name;
    }
  },
};

const send = (labels, refused = []) =>
  shown && act("relabel", { revision: shown.revision, name: asked.name, labels, refused });

function turn(pages) {
  const button = part(pages > 0 ? "later" : "earlier");
  if (!button.disabled) grid.open({ name: asked.name, start: shown.start + pages * screenful() });
}

async function load() {
  const number = ++latestLoad;
  const { name, like } = asked;
  if (!like && !isClass(name)) return grid.close(); // its last labels were taken back
  [shown, tiles] = [null, []];
  forgetDraft();
  say("grid-title", like ? `Like ${like.name}` : `${isBrowsing() ? "Labelled" : "Likely"} ${name}`);
  sight.disconnect();
  part("tiles").replaceChildren();
  redraw();
  const wanted = { name, like: like?.id, start: asked.start, count: screenful() };
  const query = Object.fromEntries(Object.entries(wanted).filter(([, value]) => value !== undefined));
  const found = await fetched(address("/grid", query));
  if (!found || number !== latestLoad) return;
  shown = found;
  tiles = found.tiles.map(makeTile);
  part("tiles").replaceChildren(...tiles.map((tile) => tile.frame));
  window.scrollTo(0, 0);
  if (!document.activeElement.matches("input, dialog *")) tiles[0]?.box.focus({ preventScroll: true });
  redraw();
}

function makeTile(image, at) {
  const tile = { image, isTicked: true, caption: element("span", {}) };
  const picture = element("img", {
    src: address(`/tiles/${image.id}`),
    alt: "",
    onload: () => sight.observe(tile.box),
    onerror() {
      Object.assign(tile, { isBroken: true, isTicked: false });
      tile.box.disabled = true;
      redraw();
    },
  });
  tile.box = element("button", { role: "checkbox", ariaLabel: image.name, title: image.name, tabIndex: at ? -1 : 0 }, picture, tile.caption);
  tile.box.onfocus = () => boxes().forEach((box) => (box.tabIndex = box === tile.box ? 0 : -1));
  tile.box.onclick = () =>
    tick(`${tile.isTicked ? "unticking" : "ticking"} ${image.name}`, tiles.map((each) => each.isTicked !== (each === tile)));
  const lens = element("button", { className: "lens", tabIndex: -1, ariaLabel: `Zoom on ${image.name}`, onclick: () => zoomOn(image) }, "+");
  tile.frame = element("div", {}, tile.box, lens);
  return tile;
}

// A tile counts as seen once it has loaded and been on the screen.
const sight = new IntersectionObserver(
  (entries) => {
    for (const { target, intersectionRatio } of entries) {
      const tile = tiles.find(({ box }) => box === target);
      if (tile && intersectionRatio >= 0.5) tile.seenAt ??= performance.now();
    }
  },
  { threshold: 0.5 },
);

part("confirm").onclick = once(grid.confirm);
part("show-likely").onclick = () => grid.open({ name: asked.name });
part("show-labelled").onclick = () => grid.open({ name: asked.name, start: 0 });
part("earlier").onclick = () => isBrowsing() && turn(-1);
part("later").onclick = () => isBrowsing() && turn(1);
part("tick-all").onclick = () => tick(ticked().length ? "unticking all" : "ticking all", tiles.map(() => !ticked().length));
