// The page's state, and what changes it: the reader, and an answer every few seconds.

import { asksTheSame, currentView, load, urlOf } from "./api.js";
import { el, show } from "./dom.js";
import { examples } from "./examples.js";
import { actions, advice, faults } from "./faults.js";
import { helping } from "./helping.js";
import { toggleList } from "./lists.js";
import { footer, gettingStarted, notices } from "./notices.js";
import { requests, troubles } from "./requests.js";
import { openRequests, stalls } from "./stalls.js";
import { clock } from "./words.js";

const REFRESH_MS = 5000;
const PATIENCE_MS = 3000;
const MAX_SLOWNESS_MS = 5000;
const COPIED_MS = 1500;
const byId = (id) => document.getElementById(id);
const dialog = byId("examples");

let shown = null; // the latest stats, with the view that they answer
let trouble = null; // why no newer stats could be loaded
let isPaused = false;
let asked = null; // the view for which stats were last requested
let slowness = 0; // how long the last answer took; a slow store is asked less often
let soughtId = null; // the id of the request in the URL
let sought = {}; // what was found for that id
let timer;

function figures({ stats, view }) {
  const body = stats.total.turns
    ? [helping(stats, view), el("div", { class: "pair" }, faults(stats), advice(stats))]
    : gettingStarted(stats, view);
  const hasActions = stats.total.turns || stats.total.reasks || stats.actions.length;
  return [
    body,
    stalls(stats),
    hasActions && actions(stats),
    troubles(stats, view),
    openRequests(stats),
    requests(stats, currentView().request, sought),
    footer(stats, view),
  ];
}

function draw() {
  const view = currentView();
  const isBehind = Boolean(shown) && !asksTheSame(shown.view, view);
  for (const input of byId("since").elements) input.checked = input.value === view.since;
  byId("pause").textContent = isPaused ? "Resume" : "Pause";
  const updated = shown && `${isPaused ? "Paused at" : "Updated"} ${clock(shown.stats.end)} UTC`;
  show(byId("updated"), (isBehind || !shown) && !trouble ? "Loading…" : updated);
  show(byId("notices"), notices(shown, view, trouble));
  show(byId("figures"), shown && figures(shown));
  byId("figures").classList.toggle("stale", isBehind || Boolean(trouble));
}

async function refresh() {
  const view = (asked = currentView());
  const started = performance.now();
  clearTimeout(timer);
  // A suspended proxy accepts the connection but never answers. The page says so, and keeps waiting.
  timer = setTimeout(() => {
    trouble = "The proxy is not answering.";
    draw();
  }, PATIENCE_MS + slowness);
  const answer = await load("stats", { since: view.since, model: view.model }).catch(
    (error) => error,
  );
  if (view !== asked) return;
  clearTimeout(timer);
  slowness = Math.min(performance.now() - started, MAX_SLOWNESS_MS);
  timer = setTimeout(refreshIfWatched, Math.max(REFRESH_MS, 10 * slowness));
  if (answer instanceof Error) trouble = answer.message;
  else [shown, trouble] = [{ stats: answer, view }, null];
  draw();
  followRequest();
}

function refreshIfWatched() {
  if (!isPaused && !document.hidden) refresh();
}

// Opens or closes the examples, as the URL says.
async function followFault() {
  const { fault } = currentView();
  if (fault === null || !shown) return dialog.close();
  const snapshot = shown;
  const { since, model } = snapshot.view;
  if (!dialog.open) {
    dialog.replaceChildren();
    show(dialog, examples(fault, snapshot, {}));
    dialog.showModal();
  }
  const found = await load("captures", { since, model, rule: fault }).catch((error) => ({
    trouble: error.message,
  }));
  if (currentView().fault === fault) show(dialog, examples(fault, snapshot, found));
}

// Looks up the request in the URL. Each refresh does so again, since the request may be open.
async function followRequest() {
  const { request } = currentView();
  if (request === null) return;
  const answers = await Promise.all([
    load("requests", { id: request }),
    load("captures", { request }),
  ]).catch((error) => [{ trouble: error.message }]);
  if (currentView().request !== request) return;
  sought = Object.assign({}, ...answers);
  draw();
}

async function followUrl() {
  const { request } = currentView();
  const isAnotherRequest = request !== soughtId;
  if (isAnotherRequest) [soughtId, sought] = [request, {}];
  draw();
  // Once the reader has typed in a box, its `value` attribute no longer changes what it shows.
  if (isAnotherRequest && byId("sought")) byId("sought").value = request ?? "";
  if (!asked || !asksTheSame(asked, currentView())) await refresh();
  else followRequest();
  followFault();
}

function go(changes) {
  history.pushState(null, "", urlOf({ ...currentView(), ...changes }));
  followUrl();
}

// The button that was pressed may disappear with its list, so the focus goes to the search box.
function find(id) {
  go({ request: id || null });
  byId("sought").focus();
}

async function copy(button) {
  button.textContent = await navigator.clipboard.writeText(button.value).then(
    () => "Copied",
    () => "Not allowed",
  );
  setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
}

const ACTIONS = {
  model: ({ value }) => go({ model: value }),
  "all-models": () => go({ model: null }),
  fault: ({ value }) => go({ fault: value }),
  request: ({ value }) => find(value),
  close: () => dialog.close(),
  reload: followFault,
  copy,
  list: ({ value }) => {
    toggleList(value);
    draw();
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action]");
  if (button) ACTIONS[button.dataset.action](button);
});
document.addEventListener("submit", (event) => {
  event.preventDefault();
  find(byId("sought").value.trim());
});
dialog.addEventListener("close", () => {
  if (!dialog.open) history.replaceState(null, "", urlOf({ ...currentView(), fault: null }));
});
byId("since").addEventListener("change", ({ target }) => go({ since: target.value }));
byId("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  draw();
  refreshIfWatched();
});
document.addEventListener("visibilitychange", refreshIfWatched);
window.addEventListener("popstate", followUrl);
followUrl();
