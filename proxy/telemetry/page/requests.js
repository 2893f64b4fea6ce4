// What happened to one request: the latest that had a fault or an error, or the one that is sought.

import { button, code, el, prose, section, soft } from "./dom.js";
import { card } from "./examples.js";
import { folded } from "./lists.js";
import { clock, day, modelName, number, plural, sentence, toolName } from "./words.js";

const MOST_REQUESTS = 4;
const OUTCOMES = { reasked: "saved by a re-ask", observed: "only observed", clean: "delivered" };

// `found` has the `requests` and `captures` for the id that is `sought`, or the `trouble`.
export function requests(stats, sought, found) {
  const form = el(
    "form",
    { role: "search" },
    el("input", {
      type: "search",
      name: "id",
      "aria-label": "A request's id",
      placeholder: "X-Request-Id",
      value: sought ?? "",
    }),
    el("button", {}, "Find"),
    sought !== null && button("request", "", "Show the latest"),
  );
  const troubles = stats.troubles.map((row) =>
    el("li", {}, el("b", {}, number(row.count)), el("span", {}, prose(sentence(row.detail)))),
  );
  return section(
    "requests",
    "What happened to my request?",
    form,
    sought === null ? latest(stats) : answer(stats, found),
    troubles.length && el("ul", { class: "card tallies", id: "troubles" }, troubles),
  );
}

function latest(stats) {
  const [shown, more] = folded("requests", stats.requests, MOST_REQUESTS);
  const none = el("p", {}, "No request had a fault or an error in this period.");
  return el("div", { class: "card" }, shown.length ? [list(shown), more] : none);
}

function answer(stats, { requests, captures, trouble }) {
  if (!requests) return soft(trouble ?? "Loading…");
  const none =
    "No request with this id had a fault or an error. Others are only in the access log.";
  return [
    el("div", { class: "card" }, requests.length ? list(requests) : el("p", {}, none)),
    captures.map((capture) => card(capture, 0, stats, null)),
  ];
}

const list = (rows) => el("ol", { class: "rows" }, rows.map(request));

function request(row) {
  const fate = row.error
    ? ["Failed with ", code(row.error)]
    : sentence(OUTCOMES[row.outcome] ?? (row.outcome || "relayed"));
  const facts = [
    `${day(row.time)} ${clock(row.time)} UTC`,
    modelName(row.model),
    row.client && `client ${row.client}`,
    row.key_name && `key ${row.key_name}`,
    `status ${row.status} after ${row.seconds} s`,
    row.reasks && `${row.reask_seconds} s of it for ${plural(row.reasks, "re-ask")}`,
    row.response_id && `the backend's id ${row.response_id}`,
  ];
  return el(
    "li",
    { class: "request", "data-key": `${row.request_id} ${row.time}` },
    el("h3", {}, fate, " ", button("request", row.request_id, row.request_id)),
    soft(facts.filter(Boolean).join(", ")),
    row.steps.map(step),
  );
}

function step({ attempt, outcome, tool, rule, path }) {
  const where = [toolName(tool), path !== "$" && ` at ${path}`];
  return soft(
    attempt ? `Re-ask ${attempt}, ${outcome}: ` : `${sentence(outcome)}: `,
    code(rule),
    " in ",
    where,
  );
}
