// How good it is, what it gets wrong and what to do next. The server spells every figure.

import { element, fill, part } from "./dom.js";
import { state } from "./link.js";

const SVG = "http://www.w3.org/2000/svg";

function shape(tag, attributes, text = "") {
  const made = document.createElementNS(SVG, tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.textContent = text;
  return made;
}

// The saved model's verdict stands until an answer changes, and then the running estimate does.
export function drawVerdict() {
  const { verdict, estimates, estimating } = state;
  const needed = state.tags ? "ten images" : "two or more classes, most of them with two labels";
  const estimate = estimates.at(-1)?.text ?? state.no_figure ?? `Too few labels to tell. It takes ${needed}.`;
  const next = state.can_save ? "Go on labelling, then choose Save model." : "Label a few images of each kind.";
  const parts = verdict ?? [[estimate], ["Save the model to see that."], [next]];
  part("estimating").hidden = Boolean(state.audit) && !verdict;
  part("updating").hidden = Boolean(verdict) || !estimating;
  ["quality", "wrong", "next"].forEach((id, at) => fill(id, parts[at], () => parts[at].map(paragraph)));
  part("stop-first").hidden = !verdict;
  const hasCourse = !verdict && estimates.length > 0;
  part("chart").toggleAttribute("hidden", !hasCourse);
  if (hasCourse) fill("chart", estimates, () => chart(estimates));
}

// A step's command follows its words, on a line of its own.
export function paragraph(text) {
  const [words, ...commands] = text.split("\n");
  return element("p", {}, words, ...commands.map((command) => element("code", {}, command)));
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
      shape("text", { x: left - 6, y: y(share) + 4, "text-anchor": "end" }, `${Math.round(100 * share)}%`),
    ]),
    shape("polygon", { class: "band", points: [...along("high"), ...along("low").reverse()].join(" ") }),
    shape("polyline", { class: "line", points: along("accuracy").join(" ") }),
    shape("circle", { cx: x(last.labels), cy: y(last.accuracy), r: 3.5 }),
    shape("text", { x: left, y: bottom + 16 }, first.labels),
    shape("text", { x: right, y: bottom + 16, "text-anchor": "end" }, `${end} labels`),
  ];
}
