// What happened to one request: the latest that had a fault or an error, or the one that is sought.

import { button, code, el, prose, section, soft } from "./dom.js";
import { card } from "./examples.js";
import { folded } from "./lists.js";
import { PHASES, received } from "./stalls.js";
import { clock, day, modelName, number, plural, scope, sentence, toolName } from "./words.js";

const MOST_REQUESTS = 4;
const CLIENT_LEFT = 499;
const OUTCOMES = {
  reasked: "saved by a re-ask",
  observed: "only observed",
  clean: "delivered",
};
const REASK_RESULTS = {
  accepted: "was accepted",
  faulty: "had a fault too",
  unused: "brought valid calls that could not be used",
  words: "brought no call",
  failed: "failed: the backend gave no usable answer",
  abandoned: "was cut short: the client left",
};

// `found` has the `open` and finished `requests` and the `captures` for the id that is `sought`,
// or the `trouble` that kept them away.
export function requests(stats, sought, found) {
  const form = el(
    "form",
    { role: "search" },
    el("input", {
      type: "search",
      id: "sought",
      name: "id",
      "aria-label": "A request's id",
      placeholder: "X-Request-Id",
      value: sought ?? "",
    }),
    el("button", {}, "Find"),
    sought !== null && button("request", "", "Show the latest"),
  );
  return section(
    "requests",
    "What happened to my request?",
    form,
    sought === null ? latest(stats) : answer(stats, found),
  );
}

// The period's totals. They have a section of their own, since they are about no one request.
export function troubles(stats, view) {
  const rows = stats.troubles.map((row) =>
    el("li", {}, el("b", {}, number(row.count)), el("span", {}, prose(sentence(row.detail)))),
  );
  return (
    rows.length &&
    section(
      "troubles",
      "What failed, or was not checked?",
      el("ul", { class: "card tallies" }, rows),
      soft(`These are the totals for ${scope(view)}.`),
    )
  );
}

function latest(stats) {
  const isCut = stats.more_requests;
  const [shown, more] = folded("requests", stats.requests, MOST_REQUESTS, { isCut });
  const none = stats.storing
    ? "No request had a fault or an error in this period."
    : "The store is off, so only a recent request can be found, by its id.";
  const body = shown.length ? [list(shown.map(ended)), more] : el("p", {}, none);
  return el("div", { class: "card" }, body);
}

function answer(stats, { open, requests, more_requests: isCut, captures, trouble }) {
  if (!requests) return soft(trouble ?? "Loading…");
  const rows = [...open.map(stillOpen), ...requests.map(ended)];
  const none = [
    "No request with this id is on record. One that went well is remembered only for a while, ",
    "and not after a restart. ",
    stats.workers > 1 &&
      `If it went well or is still open, only one of the ${stats.workers} workers knows it. `,
    prose("`--access-log` logs every request."),
  ];
  return [
    el("div", { class: "card" }, rows.length ? list(rows) : el("p", {}, none)),
    isCut && soft(`Only the latest ${requests.length} requests with this id are shown.`),
    captures.map((capture) => card(capture, 0, stats, null)),
  ];
}

const list = (rows) => el("ol", { class: "rows" }, rows);

const who = (row) => [
  row.model ? modelName(row.model) : `${row.method} ${row.path}`,
  row.client && `client ${row.client}`,
  row.key_name && `key ${row.key_name}`,
];

const entry = (row, title, facts, ...story) =>
  el(
    "li",
    { class: "request", "data-key": `${row.request_id} ${row.time}` },
    el("h3", {}, title, " ", button("request", row.request_id, row.request_id)),
    soft(facts.filter(Boolean).join(", ")),
    story,
  );

function stillOpen(row) {
  const facts = [...who(row), `open for ${number(row.seconds)} s`, `${received(row)} received`];
  return entry(row, `Still open: ${PHASES[row.phase].toLowerCase()}`, facts);
}

function ended(row) {
  const facts = [
    `${day(row.time)} ${clock(row.time)} UTC`,
    ...who(row),
    `status ${row.status} after ${row.seconds} s`,
    row.reasks && `${row.reask_seconds} s of it for ${plural(row.reasks, "re-ask")}`,
    row.response_id && `the backend's id ${row.response_id}`,
  ];
  return entry(row, fate(row), facts, story(row));
}

function fate(row) {
  if (row.last_resort === "client-left") return "Refused, asked again, and the client left";
  if (row.error) return ["Failed with ", code(row.error)];
  if (row.status === CLIENT_LEFT) return "The client left";
  if (row.would_be) return `Would be ${row.would_be}`;
  return sentence(OUTCOMES[row.outcome] ?? (row.outcome || "relayed"));
}

// The steps of the first answer, then each re-ask with its steps and result, then the last resort.
function story(row) {
  const isObserved = row.outcome === "observed";
  const lines = [];
  for (let attempt = 0; attempt <= row.reasks; attempt++) {
    const steps = row.steps.filter((each) => each.attempt === attempt);
    const result = attempt && REASK_RESULTS[row.reask_results[attempt - 1]];
    lines.push(
      steps.map((each) => step(each, isObserved)),
      result && soft(`Re-ask ${attempt} ${result}.`),
    );
  }
  return [
    lines,
    row.steps_left_out && soft(`${plural(row.steps_left_out, "more step")} did not fit here.`),
    row.last_resort && soft(`Last resort: ${row.last_resort_detail}.`),
  ];
}

function step({ attempt, outcome, tool, rule, path }, isObserved) {
  const didNotHappen = isObserved && ["repaired", "refused"].includes(outcome);
  const what = didNotHappen ? `would be ${outcome}` : outcome;
  const where = outcome === "mended" ? "the request" : toolName(tool);
  return soft(
    attempt ? `Re-ask ${attempt}, ${what}: ` : `${sentence(what)}: `,
    code(rule),
    ` in ${where}`,
    path !== "$" && ` at ${path}`,
  );
}
