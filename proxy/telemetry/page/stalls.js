// Runs that stall, and the requests that are open now.

import { code, el, section, soft, table } from "./dom.js";
import { modelName, number, plural, sentence } from "./words.js";

export const PHASES = {
  waiting: "Waiting for the backend",
  relaying: "Relaying",
  streaming: "Streaming text",
  holding: "Holding a call until it is whole",
  checking: "Checking the reply",
  "re-asking": "Asking again",
};

// A stream that is only relayed is never decoded, so its size is known only in bytes.
export const received = (request) =>
  plural(request.received, request.phase === "relaying" ? "byte" : "character");

// This section is always there and always has the same height. Requests open and close all the
// time, and must not move the rest of the page.
export function openRequests({ open, open_count: count, workers }) {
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
        received(request),
        request.held && el("small", {}, `${number(request.held)} held`),
      ),
    );
  return section(
    "open",
    "What is it doing now?",
    el(
      "div",
      { class: "card", tabindex: 0 },
      open.length
        ? table(["Request", "Phase", "For", "Received"], open.map(row))
        : el("p", {}, "No request is open."),
      count > open.length && soft(`These are the oldest ${open.length} of ${number(count)}.`),
    ),
    workers > 1 && soft(`These are the open requests of one of the ${workers} workers.`),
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
