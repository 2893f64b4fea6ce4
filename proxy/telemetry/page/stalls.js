// Runs that stall, and the requests that are open now.

import { code, el, section, soft, table } from "./dom.js";
import { modelName, number, sentence } from "./words.js";

const PHASES = {
  waiting: "Waiting for the backend",
  relaying: "Relaying",
  streaming: "Streaming text",
  holding: "Holding a call until it is whole",
  checking: "Checking the reply",
  "re-asking": "Asking again",
};

export function openRequests({ open, workers }) {
  const row = (request) =>
    el(
      "tr",
      { "data-key": request.request_id },
      el(
        "th",
        { scope: "row" },
        request.model ? modelName(request.model) : request.path,
        el("small", {}, request.request_id),
      ),
      el("td", {}, PHASES[request.phase]),
      el("td", {}, `${number(request.seconds)} s`),
      el(
        "td",
        {},
        number(request.received),
        request.held && el("small", {}, `${number(request.held)} held`),
      ),
    );
  return (
    open.length &&
    section(
      "open",
      "What is it doing now?",
      el("div", { class: "card" }, table(["Request", "Phase", "For", "Characters"], open.map(row))),
      workers > 1 && soft(`These are the open requests of one of the ${workers} workers.`),
    )
  );
}

export function stalls(stats) {
  const row = (stall) =>
    el(
      "li",
      { class: "stall", "data-key": stall.rule },
      el("b", { class: "count" }, number(stall.seen)),
      el(
        "div",
        {},
        el("h3", {}, sentence(stall.detail), " ", code(stall.rule)),
        soft(stall.result),
      ),
    );
  return (
    stats.stalls.length &&
    section("stalls", "What stalled?", el("ul", { class: "card rows" }, stats.stalls.map(row)))
  );
}
