// The server holds all state; this draws it and sends the answers. Names are only ever set as text.

const CLASS_KEYS = "1234567890abcdefghijklmopqrtvwxyz"; // without N, S and U
const POLL_MILLISECONDS = 250;
const SVG = "http://www.w3.org/2000/svg";
const STOPPED =
  "twinlens label is not running, so that was not saved. Earlier answers are safe. " +
  "Start it again and open the address that it prints.";

const token = new URLSearchParams(location.search).get("token");
const address = (path) => `${path}?token=${encodeURIComponent(token)}`;
const part = (id) => document.getElementById(id);
const percent = (share) => `${Math.round(100 * share)}%`;
const counted = (count, one, many = `${one}s`) =>
  `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

let state = null;
let acting = false; // keys wait for the next image, so that none is labelled unseen
let latestRequest = 0;
let pollTimer;
const drawn = new Map();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// Lets a long name such as PermanentCrop or sea_lake wrap between its words.
function breakable(name) {
  return name.split(/(?<=\p{Ll})(?=\p{Lu})|(?<=[_/])/u).flatMap((word) => [word, element("wbr", {})]);
}

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

function say(id, text) {
  part(id).hidden = !text;
  if (part(id).textContent !== (text || "")) part(id).textContent = text || "";
}

// Leaves unchanged parts alone, with the focus and the scroll position in them.
function fill(id, data, children) {
  const key = JSON.stringify(data);
  if (drawn.get(id) === key) return;
  drawn.set(id, key);
  part(id).replaceChildren(...children());
}

async function request(path, options) {
  const number = ++latestRequest;
  clearTimeout(pollTimer);
  let response;
  try {
    response = await fetch(address(path), options);
  } catch {
    say("problem", STOPPED);
    return false;
  }
  if (!response.ok) {
    say("problem", await response.text());
    return false;
  }
  const found = await response.json();
  if (number === latestRequest) {
    state = found;
    draw();
    if (state.choosing || state.estimating) {
      pollTimer = setTimeout(() => request("/state"), POLL_MILLISECONDS);
    }
  }
  return true;
}

async function act(action, body = {}) {
  if (acting) return false;
  acting = true;
  say("saved", "");
  try {
    const headers = { "Content-Type": "application/json" };
    return await request(`/actions/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  } finally {
    acting = false;
  }
}

const assign = (label) => state?.current && act("label", { id: state.current.id, label });

function draw() {
  const { current } = state;
  say("problem", state.failure);
  say("table", state.table);
  say(
    "progress",
    state.audit
      ? `Audit: ${state.labels.toLocaleString("en")} of ${counted(state.audit, "image")}`
      : `${counted(state.labels, "label")} · ${counted(state.classes.length, "class", "classes")} · ` +
          counted(state.images, "image"),
  );
  part("near").hidden = part("estimating").hidden = Boolean(state.audit);
  drawImage(current);
  drawChoices(current);
  drawEstimate(state.estimates);
  drawTiles("neighbours", current?.neighbours ?? []);
  drawTiles("recent", state.recent);
  part("past").hidden = !state.recent.length;
  part("save").disabled = !state.can_save;
  part("undo").disabled = !state.can_undo;
  part("skip").disabled = part("new-class").disabled = !current;
  say("unskip", state.skipped && `Bring back ${state.skipped} skipped`);
}

function drawImage(current) {
  const picture = part("picture");
  picture.hidden = !current;
  const finished = state.audit
    ? "That was the last image of the audit. Save the model to get its figures."
    : "Every image is labelled or skipped.";
  say("empty", current ? "" : state.choosing ? "Choosing the next image…" : finished);
  say("name", current?.name);
  if (!current || picture.dataset.id === String(current.id)) return;
  picture.dataset.id = current.id;
  picture.classList.add("loading"); // or the last image would stand under the new name
  picture.src = address(`/images/${current.id}`);
  if (state.next !== null) new Image().src = address(`/images/${state.next}`);
}

function drawChoices(current) {
  const { classes } = state;
  const { guess, label } = current ?? {};
  say("question", label ? `Labelled ${label}. Change it?` : "What is this?");
  part("guess").hidden = !guess;
  if (guess) {
    const sure = percent(Math.min(current.confidence, 0.99)); // rounding must not promise
    fill("guess", [guess, sure], () => [
      element("kbd", {}, "Enter"),
      element("strong", {}, guess),
      element("span", { className: "muted small" }, `guess, ${sure} sure`),
    ]);
  }
  const hints = [
    "Type a name for this kind of image. It becomes your first class, with a key of its own.",
    "Guesses begin once there are two classes.",
  ];
  const audit = "A random sample, shown without guesses. Skipping the hard images would flatter it.";
  const hint = state.audit ? audit : (hints[classes.length] ?? "Choose a class, or add one.");
  say("hint", guess ? "" : hint);
  const shown = classes.map(({ name, labelled }) => [name, labelled]);
  fill("classes", [shown, label ?? guess], () =>
    classes.map(({ name, labelled }, at) =>
      element(
        "button",
        { className: name === (label ?? guess) ? "chosen" : "", onclick: () => assign(name) },
        at < CLASS_KEYS.length ? element("kbd", {}, CLASS_KEYS[at].toUpperCase()) : "",
        element("span", { className: "name" }, ...breakable(name)),
        element("span", { className: "muted small", title: counted(labelled, "label") }, labelled),
      ),
    ),
  );
  fill("class-names", shown, () => classes.map(({ name }) => element("option", { value: name })));
}

function drawTiles(id, images) {
  const caption = ({ label, guess, skipped }) =>
    label ? `✓ ${label}` : skipped ? "skipped" : guess ? `? ${guess}` : "";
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

function drawEstimate(estimates) {
  const last = estimates.at(-1);
  part("updating").hidden = !state.estimating;
  part("figures").hidden = !last;
  part("chart").toggleAttribute("hidden", !last);
  if (!last) {
    say("basis", "Too few labels to tell. It takes two or more classes, most of them with two labels.");
    return;
  }
  say("accuracy", percent(last.accuracy));
  say("interval", `95% interval ${percent(last.low)} to ${percent(last.high)}`);
  say(
    "basis",
    `From ${counted(last.tested, "label")}, each guessed without its own answer. ` +
      "Images chosen for labelling are no random sample, so the accuracy on the rest may differ.",
  );
  fill("chart", estimates, () => chart(estimates));
}

function chart(estimates) {
  const [left, right, top, bottom] = [38, 412, 8, 112];
  const [first, last] = [estimates[0], estimates.at(-1)];
  const end = Math.max(last.labels, first.labels + 5);
  const x = (labels) => left + 4 + ((right - left - 8) * (labels - first.labels)) / (end - first.labels);
  const floor = Math.min(Math.floor(5 * Math.min(...estimates.map(({ low }) => low))) / 5, 0.8);
  const y = (share) => bottom - ((bottom - top) * (share - floor)) / (1 - floor);
  const along = (name) => estimates.map((each) => `${x(each.labels)},${y(each[name])}`);
  return [
    ...[floor, (floor + 1) / 2, 1].flatMap((share) => [
      shape("line", { class: "grid", x1: left, x2: right, y1: y(share), y2: y(share) }),
      shape("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, percent(share)),
    ]),
    shape("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    shape("polyline", { class: "line", points: along("accuracy").join(" ") }),
    shape("circle", { cx: x(last.labels), cy: y(last.accuracy), r: 3.5 }),
    shape("text", { x: left, y: bottom + 16 }, first.labels),
    shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${end} labels`),
  ];
}

async function addClass(event) {
  event.preventDefault();
  const field = part("new-class");
  const typed = field.value.trim();
  const names = state.classes.map(({ name }) => name);
  const alike = (name) => name.toLowerCase() === typed.toLowerCase();
  if (typed && (await assign(names.includes(typed) ? typed : (names.find(alike) ?? typed)))) {
    field.value = "";
    field.blur();
  }
}

async function saveModel() {
  const button = part("save");
  button.disabled = true;
  button.textContent = "Saving…";
  if (await act("save")) say("saved", `The model, predictions and report are saved. ${state.verdict}`);
  button.disabled = !state.can_save;
  button.textContent = "Save model";
}

function pressKey(event) {
  if (!state || event.repeat || event.isComposing || event.altKey) return;
  if (event.target === part("new-class")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (key === "z") part("undo").click();
    return;
  }
  const named = key.length === 1 && state.classes[CLASS_KEYS.indexOf(key)];
  if (named) assign(named.name);
  else if (key === "enter" && event.target.tagName !== "BUTTON") part("guess").click();
  else if (key === "n") part("new-class").focus();
  else if (key === "s") part("skip").click();
  else if (key === "u") part("undo").click();
  else return;
  event.preventDefault();
}

part("picture").onload = (event) => event.target.classList.remove("loading");
part("guess").onclick = () => state.current?.guess && assign(state.current.guess);
part("skip").onclick = () => act("skip", { id: state.current.id });
part("undo").onclick = () => act("undo");
part("unskip").onclick = () => act("unskip");
part("save").onclick = saveModel;
part("adding").onsubmit = addClass;
document.addEventListener("keydown", pressKey);
// After a click with the mouse, Enter should take the guess rather than press that button again.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());

await request("/state");
if (state && !state.classes.length) part("new-class").focus();
