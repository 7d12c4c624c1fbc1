// The page as a whole: which view it shows, the list of classes, and the keys.

import { manageClasses } from "./classes.js";
import { breakable, counted, element, fill, once, part, say } from "./dom.js";
import { drawVerdict } from "./estimate.js";
import { beginName, setUpFinder } from "./finder.js";
import { grid } from "./grid.js";
import { canRedo, canUndo, redo, undo } from "./history.js";
import { setUpKeys } from "./keys.js";
import { act, connect, isClass, namesIn, settled, state } from "./link.js";
import { single } from "./single.js";
import { zoomOn } from "./zoom.js";

const MANY_CLASSES = 16;
const BUTTON_OF = { g: "open-grid", l: "like", m: "manage", z: "zoom" };
const touchOnly = matchMedia("(hover: none) and (pointer: coarse)");

const view = () => (grid.isOpen() ? grid : single);

function draw() {
  const [inGrid, noun] = [grid.isOpen(), state.tags ? ["tag"] : ["class", "classes"]];
  say("table", state.table);
  say(
    "progress",
    state.audit
      ? `Audit: ${state.labels.toLocaleString("en")} of ${counted(state.audit, "image")}`
      : `${counted(state.labels, "label")} · ${counted(state.classes.length, ...noun)} · ` +
          counted(state.images, "image"),
  );
  document.body.classList.toggle("in-grid", inGrid);
  for (const id of ["views", "like"]) part(id).hidden = Boolean(state.audit);
  for (const id of ["looking", "skip"]) part(id).hidden = inGrid;
  part("screenful").hidden = !inGrid;
  part("near").hidden = inGrid || Boolean(state.audit);
  part("past").hidden = inGrid || !state.recent.length;
  say("past-title", state.audit ? "The audit's answers" : "Your last answers");
  part("open-single").ariaPressed = !inGrid;
  part("open-grid").ariaPressed = inGrid;
  part("back").hidden = !state.is_blank;
  part("manage").disabled = !state.classes.length;
  part("save").disabled = !state.can_save;
  part("new-class").placeholder = `Find or add a ${noun[0]}`;
  if (inGrid) single.forget();
  if (inGrid) part("like").disabled = part("zoom").disabled = false;
  view().draw();
  part("undo").disabled = !canUndo();
  part("redo").disabled = !canRedo();
  drawClasses();
  drawVerdict();
}

function drawClasses() {
  const chosen = view().chosen();
  const unsaved = [...chosen].filter((name) => !isClass(name)).map((name) => ({ name }));
  const classes = [...state.classes, ...unsaved];
  const clicked = (name) => (state.tags ? () => view().choose(name) : once(() => view().choose(name)));
  fill("classes", classes, () =>
    classes.map(({ name, labelled, key }) =>
      element(
        "button",
        { onclick: clicked(name) },
        key ? element("kbd", {}, key.toUpperCase()) : "",
        element("span", { className: "name" }, ...breakable(name)),
        element("span", { className: "muted small", title: counted(labelled ?? 0, "label") }, labelled ?? "new"),
      ),
    ),
  );
  part("classes").classList.toggle("many", state.classes.length > MANY_CLASSES);
  classes.forEach(({ name }, at) => {
    const button = part("classes").children[at];
    button.ariaPressed = chosen.has(name);
    button.ariaDisabled = !view().isReady();
  });
}

function openGrid() {
  const name = [...single.chosen(), state.classes[0]?.name].find(isClass);
  if (grid.isOpen()) grid.close();
  else if (name) grid.open({ name });
  else showAlike();
}

function showAlike() {
  const like = view().image();
  const names = namesIn(like?.label);
  if (like) grid.open({ like, name: names.length === 1 ? names[0] : undefined });
}

// The whole page is disabled meanwhile, since the server takes no answer.
async function saveModel() {
  const focused = document.activeElement;
  part("page").disabled = true;
  say("save", "Saving…");
  await settled();
  const saving = act("save");
  say("saved", "Saving the model. No answer is taken until that is done.");
  say("saved", (await saving) && "The model, predictions and report are saved.");
  say("save", "Save model");
  part("page").disabled = false;
  focused.focus({ preventScroll: true });
}

function shortcutFor({ key: typed, target, shiftKey, ctrlKey, metaKey }) {
  const key = typed.toLowerCase();
  if (ctrlKey || metaKey) return { z: shiftKey ? redo : undo, y: redo }[key];
  if (key === "u") return shiftKey ? redo : undo;
  if (key === "n" || key === "/") return () => beginName();
  if (key === "enter") return !target.matches("button:not([role=checkbox])") && view().confirm;
  if (key === "escape") return grid.isOpen() && grid.close;
  const named = state.classes.find((each) => each.key === key);
  // A key that is held back must not answer for an image that was seen only after it.
  const seen = [single.seen(), undefined];
  if (named) return () => seen.includes(single.seen()) && view().choose(named.name);
  if (key === "s") return !grid.isOpen() && (() => seen.includes(single.seen()) && part("skip").click());
  const button = BUTTON_OF[key] && part(BUTTON_OF[key]);
  if (button) return !button.closest("[hidden]") && (() => button.click());
  return grid.isOpen() && grid.shortcut(key);
}

part("open-single").onclick = () => grid.isOpen() && grid.close();
part("open-grid").onclick = openGrid;
part("like").onclick = showAlike;
part("manage").onclick = () => manageClasses([...view().chosen()][0]);
part("zoom").onclick = part("picture").onclick = () => zoomOn(view().image());
part("undo").onclick = undo;
part("redo").onclick = redo;
part("save").onclick = saveModel;
// A keyboard on the screen would hide the next picture, and the grid needs the arrows.
setUpFinder((name) => view().choose(name, true), () => !grid.isOpen() && !touchOnly.matches);
setUpKeys(shortcutFor);
// After a click with the mouse, Enter should confirm rather than press that button again.
document.addEventListener("click", ({ detail, target }) => {
  if (detail) target.closest("button:not([role=checkbox])")?.blur();
});
// On a phone the steps lie over the page's end, and a notice makes them taller.
new ResizeObserver(() => document.body.style.setProperty("--steps", `${part("steps").offsetHeight}px`)).observe(part("steps"));
// Zoom and Like mean the tile that has the focus.
for (const id of ["zoom", "like"]) part(id).onmousedown = (event) => event.preventDefault();

await connect(draw);
if (state && !state.classes.length && !touchOnly.matches) beginName("");
