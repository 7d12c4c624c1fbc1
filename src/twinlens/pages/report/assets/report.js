"use strict";
// The page reads without this script. It adds previews, the viewer, controls and Copy buttons.

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const tip = document.getElementById("tip");
const marks = JSON.parse(document.getElementById("marks")?.textContent ?? "[]").map(
  ([kind, note, name, picture]) => ({ kind, note, name, picture }),
);
const legend = all(".legend button");
const kindNames = new Map(legend.map((button) => [+button.dataset.kind, button.textContent]));
const maps = all(".plane > svg").map((svg) => {
  const shapes = all(".marks use", svg);
  const places = shapes.map((shape) => [+shape.getAttribute("x"), +shape.getAttribute("y")]);
  return { svg, shapes, places, box: svg.viewBox.baseVal, pointer: svg.querySelector(".pointer") };
});
const CELL = 20; // the side of a picture on the map, in the map's units
let chosenKind = null;
let showsPictures = false;

const isShown = (index) => chosenKind === null || marks[index].kind === chosenKind;

function showTip({ picture, title = "", note = "", name }, x, y) {
  tip.querySelector("img").src = picture;
  tip.querySelector("strong").textContent = title;
  tip.querySelector("span").textContent = note;
  tip.querySelector("code").textContent = name;
  tip.hidden = false;
  const beside = (at, size, room) =>
    Math.max(4, Math.min(at + 18 + size < room ? at + 18 : at - 18 - size, room - size - 4));
  tip.style.left = `${beside(x, tip.offsetWidth, document.documentElement.clientWidth)}px`;
  tip.style.top = `${beside(y, tip.offsetHeight, innerHeight)}px`;
}

function hideTip() {
  tip.hidden = true;
  for (const map of maps) map.pointer.setAttribute("visibility", "hidden");
}

// The image is ringed on every map, which shows where training moved it.
function pointAt(map, index) {
  for (const { pointer, places } of maps) {
    pointer.setAttribute("cx", places[index][0]);
    pointer.setAttribute("cy", places[index][1]);
    pointer.setAttribute("visibility", "visible");
  }
  const frame = map.svg.getBoundingClientRect();
  const [x, y] = map.places[index].map((value) => (value * frame.width) / map.box.width);
  const mark = marks[index];
  showTip({ ...mark, title: kindNames.get(mark.kind) }, frame.left + x, frame.top + y);
}

const cellOf = (map, [x, y]) =>
  Math.floor(y / CELL) * (map.box.width / CELL) + Math.floor(x / CELL);

function markUnder(map, event) {
  const frame = map.svg.getBoundingClientRect();
  const scale = map.box.width / frame.width;
  const [x, y] = [(event.clientX - frame.left) * scale, (event.clientY - frame.top) * scale];
  if (showsPictures) return map.cells.get(cellOf(map, [x, y]));
  let [best, reach] = [undefined, 22];
  map.places.forEach(([u, v], index) => {
    const distance = Math.hypot(u - x, v - y);
    if (distance <= reach && isShown(index)) [best, reach] = [index, distance];
  });
  return best;
}

// Each cell of a grid shows the first image that falls in it.
function drawMosaic(map) {
  const [across, down] = [map.box.width / CELL, map.box.height / CELL];
  const mosaic = Object.assign(document.createElement("div"), { className: "mosaic" });
  mosaic.style.gridTemplate = `repeat(${down}, minmax(0, 1fr)) / repeat(${across}, minmax(0, 1fr))`;
  map.cells = new Map();
  map.places.forEach((place, index) => {
    const cell = cellOf(map, place);
    if (map.cells.has(cell) || !isShown(index)) return;
    map.cells.set(cell, index);
    const image = Object.assign(new Image(), { src: marks[index].picture, alt: "" });
    image.style.gridArea = `${Math.floor(cell / across) + 1} / ${(cell % across) + 1}`;
    mosaic.append(image);
  });
  map.svg.parentNode.querySelector(".mosaic")?.remove();
  map.svg.before(mosaic);
}

function redraw() {
  for (const button of legend) button.ariaPressed = +button.dataset.kind === chosenKind;
  for (const button of all(".switch button")) {
    button.ariaPressed = (button.dataset.show === "pictures") === showsPictures;
  }
  for (const map of maps) {
    map.svg.parentNode.classList.toggle("pictures", showsPictures);
    map.shapes.forEach((shape, index) => shape.classList.toggle("faded", !isShown(index)));
    for (const part of all("[data-kind]", map.svg)) {
      part.classList.toggle("faded", chosenKind !== null && +part.dataset.kind !== chosenKind);
    }
    if (showsPictures) drawMosaic(map);
  }
}

function preview(event) {
  const target = event.target;
  const map = maps.find(({ svg }) => svg.contains(target));
  const index = map && markUnder(map, event);
  if (index !== undefined) return pointAt(map, index);
  hideTip();
  if (target.matches("img[role=button]:not(.layered *)")) {
    const shown = { picture: target.src, ...target.dataset, name: target.alt };
    showTip(shown, event.clientX, event.clientY);
  }
}

document.addEventListener("pointermove", (event) => event.pointerType === "touch" || preview(event));
document.addEventListener("scroll", hideTip);
document.addEventListener("keydown", (event) => event.key === "Escape" && hideTip());

const viewer = document.getElementById("viewer");
const STRIDES = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 };
let stepViewer;

// `describe` gives the pictures and the words for a place among `count` images.
function view(at, count, describe) {
  const { pictures, title = "", note = "", name, aids = [] } = describe(at);
  if (!viewer.open) viewer.querySelector(".aids").replaceChildren(...aids);
  viewer.querySelector(".shown").replaceChildren(...pictures);
  viewer.querySelector("strong").textContent = title;
  viewer.querySelector("p span").textContent = note;
  viewer.querySelector("code").textContent = name;
  stepViewer = (stride) => view((at + stride + count) % count, count, describe);
  hideTip();
  if (viewer.open) return;
  viewer.showModal();
  viewer.querySelector(".copy").focus();
  history.pushState("viewer", ""); // so that Back closes it
}

addEventListener("popstate", () => history.state === "viewer" || viewer.close());
viewer.addEventListener("close", () => history.state === "viewer" && !viewer.open && history.back());

viewer.addEventListener("keydown", ({ key, target }) => {
  if (key in STRIDES && !target.matches("input")) stepViewer(STRIDES[key]);
});
viewer.addEventListener("click", ({ target, offsetX, offsetY }) => {
  const inside = offsetX >= 0 && offsetX <= viewer.clientWidth && offsetY >= 0 && offsetY <= viewer.clientHeight;
  if (target.dataset.stride) stepViewer(+target.dataset.stride);
  else if (target === viewer && !inside) viewer.close();
});

// A gallery is one stop for Tab, and the arrow keys move within it.
for (const gallery of all(".class, .suspects, .overlays, .prototypes, .beside:not(.views)")) {
  const images = all("img:not(.layer)", gallery);
  const describe = (at) => {
    const { src, alt, dataset } = images[at];
    const layered = images[at].closest(".layered")?.cloneNode(true);
    for (const name of ["role", "tabindex"]) layered?.firstChild.removeAttribute(name);
    const picture = layered ?? Object.assign(new Image(), { src, alt });
    // A map comes with its section's key and slider.
    const aids = layered && all(".key, .slider", gallery.closest("section")).map((each) => each.cloneNode(true));
    return { pictures: [picture], name: alt, ...dataset, aids };
  };
  images.forEach((image, at) => {
    Object.assign(image, { role: "button", tabIndex: at ? -1 : 0 });
    image.addEventListener("click", () => view(at, images.length, describe));
    image.addEventListener("focus", () => images.forEach((each) => (each.tabIndex = each === image ? 0 : -1)));
    image.addEventListener("keydown", (event) => {
      if (event.key in STRIDES) images[at + STRIDES[event.key]]?.focus();
      else if (event.key === "Enter" || event.key === " ") image.click();
      else return;
      event.preventDefault();
    });
  });
}

for (const map of maps) {
  let step = -1;
  const fromLeft = () =>
    [...marks.keys()].filter(isShown).sort((a, b) => map.places[a][0] - map.places[b][0]);
  const enlarge = (order, at) =>
    view(at, order.length, (place) => {
      const { picture, name, note, kind } = marks[order[place]];
      const pictures = [Object.assign(new Image(), { src: picture, alt: name })];
      return { pictures, name, note, title: kindNames.get(kind) };
    });
  map.svg.addEventListener("click", (event) => {
    const [order, index] = [fromLeft(), markUnder(map, event)];
    if (index !== undefined) enlarge(order, order.indexOf(index));
  });
  map.svg.addEventListener("keydown", (event) => {
    const [order, stride] = [fromLeft(), { ArrowRight: 1, ArrowLeft: -1 }[event.key]];
    if (!stride && event.key !== "Enter") return;
    event.preventDefault();
    step = Math.max(step + (stride ?? 0) + order.length, order.length * !stride) % order.length;
    if (stride) pointAt(map, order[step]);
    else enlarge(order, step);
  });
  map.svg.addEventListener("blur", hideTip);
}

for (const button of legend) {
  button.addEventListener("click", () => {
    chosenKind = chosenKind === +button.dataset.kind ? null : +button.dataset.kind;
    redraw();
  });
}

for (const button of all(".switch button")) {
  button.parentNode.hidden = false;
  if (button.ariaPressed === "true") showsPictures = button.dataset.show === "pictures";
  button.addEventListener("click", () => {
    showsPictures = button.dataset.show === "pictures";
    redraw();
  });
}
redraw();

for (const button of all(".copy")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(code); // the browser keeps its clipboard to itself
      button.textContent = "Selected";
    }
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const slider of all(".slider")) slider.hidden = false;
document.addEventListener("input", ({ target }) => {
  for (const slider of all(".slider input")) slider.value = target.value;
  document.documentElement.style.setProperty("--map-opacity", target.value / 100);
});
