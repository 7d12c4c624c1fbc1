// The server holds the labels. This fetches their state, and sends the answers.

import { say } from "./dom.js";

const POLL_MILLISECONDS = 250;
const STOPPED =
  "twinlens label is not running, so that was not saved. Earlier answers are safe. " +
  "Start it again and open the address that it prints.";
const STALE =
  "The labels had changed in another tab or in the table, so that was not saved. " +
  "This page has now caught up.";

const token = new URLSearchParams(location.search).get("token");
export const address = (path, query = {}) => `${path}?${new URLSearchParams({ ...query, token })}`;

export let state = null;
let draw;
let acting = null; // the action that is on its way
let latestRequest = 0;
let pollTimer;

// A label is one class, or tags joined by semicolons. A lone semicolon says that none applies.
export const namesIn = (label) => (state.tags ? (label ?? "").split(";") : [label]).filter(Boolean);
export const labelOf = (names) => [...names].sort().join(";") || ";";
export const spelled = (label) => namesIn(label).join(", ") || "no tag";
export const isClass = (name) => state.classes.some((each) => each.name === name);
export const redraw = () => state && draw();
export const settled = () => acting;

export async function fetched(url, options) {
  const response = await fetch(url, options).catch(() => null);
  if (response?.ok) return response.json();
  say("problem", response ? await response.text() : STOPPED);
  return null;
}

async function update(path, options) {
  const number = ++latestRequest;
  clearTimeout(pollTimer);
  const found = await fetched(address(path), options);
  if (found && state && found.question !== state.question) location.reload(); // another tab chose it
  else if (found && number === latestRequest) {
    // A refusal stays in sight until the next answer.
    if (options || found.failure || state?.failure) say("problem", found.stale ? STALE : found.failure);
    if (found.told) say("saved", found.told);
    state = found;
    draw();
    if (state.choosing || state.estimating) pollTimer = setTimeout(refresh, POLL_MILLISECONDS);
  }
  return Boolean(found) && !found.stale;
}

export const refresh = () => acting || update("/state");

export async function act(action, body = {}) {
  if (acting) return false;
  say("saved", "");
  try {
    acting = update(`/actions/${action}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ revision: state.revision, ...body }),
    });
    return await acting;
  } finally {
    acting = null;
  }
}

export function connect(drawPage) {
  draw = drawPage;
  window.addEventListener("focus", refresh);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  return refresh();
}
