// The dialog with one fault and its examples. It is not refreshed, so new traffic never moves
// what is being read.

import { legend } from "./charts.js";
import { compared, foldedPieces, isLineEnd, whole } from "./diff.js";
import { button, code, el, prose, soft } from "./dom.js";
import {
  FATES,
  clock,
  day,
  fatesIn,
  modelName,
  number,
  plural,
  scope,
  sentence,
  storeFlag,
  toolName,
} from "./words.js";

const LAST_RESORTS = {
  tool: "the client got this, as a call to toolmend_error",
  call: "the client got this, in place of the arguments",
  message: "the client got this, as text",
  error: "the client got an error, and no call",
  pass: "the client got the faulty reply, and not this",
};

// `found` has the `captures`, or the `trouble` that kept them away, or neither while they load.
export function examples(id, { stats, view }, found) {
  const rule = stats.rules.find((row) => row.rule === id);
  const head = el(
    "header",
    {},
    el("h2", { id: "examples-title" }, rule && `${sentence(rule.title)} `, code(id)),
    button("close", "", "Close"),
  );
  if (!rule) return [head, el("p", {}, `No call had this fault for ${scope(view)}.`)];
  return [
    head,
    el("p", {}, prose(rule.reason)),
    legend(fatesIn(rule, "call")),
    el(
      "dl",
      { class: "places" },
      places("Models", rule.models, modelName),
      places("Tools", rule.tools, toolName),
    ),
    found.captures ? cards(rule, found.captures, stats, view) : waiting(found.trouble),
  ];
}

const lead = (text, action) =>
  el("div", { class: "lead" }, soft(text), action && button("reload", "", action));
const waiting = (trouble) => (trouble ? lead(trouble, "Try again") : lead("Loading…"));

const places = (title, rows, name) => [
  el("dt", {}, title),
  el("dd", {}, rows.map((row) => `${name(row.name)} (${number(row.count)})`).join(", ")),
];

function cards(rule, captures, stats, view) {
  if (!captures.length) {
    const why = stats.capturing
      ? `None is kept for ${scope(view)}. These calls came before \`--capture\`, or were too large.`
      : "Start toolmend with `--capture` to keep faulty calls, with their values, and see them here.";
    const notice = el(
      "p",
      { class: "notice info" },
      el("b", {}, "No examples from your traffic. "),
      prose(why),
    );
    return [notice, rule.example && madeUp(rule.example)];
  }
  const kept = Math.max(rule.examples, captures.length);
  const count = `${number(captures.length)} of the ${plural(kept, "call")}`;
  const alike = Map.groupBy(captures, (capture) =>
    JSON.stringify([capture.model, fateOf(capture), came(capture), capture.after]),
  );
  return [
    lead(`${count} kept for ${scope(view)}, the latest first.`, "Look for newer"),
    [...alike.values()].map(([latest, ...others]) => card(latest, others.length, stats, rule)),
  ];
}

function madeUp({ before, after }) {
  return el(
    "article",
    { class: "card" },
    el("h3", {}, "A made-up example"),
    after ? contrasted(before, after, "a faulty call", "as repaired") : el("pre", {}, before),
  );
}

function fateOf({ outcome, observed }) {
  const would = outcome === "repaired" ? "would_repair" : "would_refuse";
  return FATES.find((fate) => fate.call === (observed ? would : outcome));
}

const written = (call) => `${call.name} ${call.arguments}`;
const came = (capture) => (capture.leaked ? capture.arguments : written(capture));

// `opened` is the rule whose examples are being shown, or null under one request's story.
export function card(capture, repeats, stats, opened) {
  const fate = fateOf(capture);
  const others = opened ? capture.shape.split("+").filter((id) => id !== opened.rule) : [];
  const time = new Date(capture.time * 1000).toISOString();
  return el(
    "article",
    { class: "card example", "data-key": capture.id },
    el(
      "h3",
      {},
      el("span", { class: `chip ${fate.call}` }, sentence(fate.label)),
      " ",
      toolName(capture.tool),
    ),
    soft(
      el("time", { datetime: time }, `${day(capture.time)} ${clock(capture.time)} UTC`),
      `, from ${modelName(capture.model)}`,
      capture.reasks && `, with ${plural(capture.reasks, "re-ask")}`,
      capture.request_id && [", in the request ", code(capture.request_id)],
      repeats && `. ${number(repeats)} more just like it`,
    ),
    beforeAndAfter(capture),
    capture.outcome === "reasked" &&
      capture.coaching &&
      el(
        "details",
        {},
        el("summary", {}, "What the model was told"),
        el("pre", {}, capture.coaching),
      ),
    others.length && soft("Its other faults: ", others.map((id, n) => [n && ", ", code(id)])),
    capture.name &&
      el(
        "p",
        { class: "soft replay" },
        "Replay it: ",
        code(`toolmend check --capture ${capture.id}${storeFlag(stats)}`),
      ),
    soft(
      "If this was wrong, report it: ",
      code(`toolmend report ${capture.id}${storeFlag(stats)}`),
    ),
  );
}

function afterLabel({ outcome, observed, last_resort: resort }) {
  if (outcome === "reasked") return "delivered, after asking again";
  if (outcome === "repaired") return observed ? "what would be delivered" : "as repaired";
  return observed ? "what the model would be told" : (LAST_RESORTS[resort] ?? "the coaching");
}

function beforeAndAfter(capture) {
  const before = came(capture) || "(an empty reply)";
  const about = capture.observed ? "as the client got it" : "as it came";
  if (capture.delivered.length) {
    return contrasted(
      before,
      capture.delivered.map(written).join("\n"),
      about,
      afterLabel(capture),
    );
  }
  return el(
    "div",
    { class: "sides" },
    side("Before", about, foldedPieces(whole(before))),
    side("After", afterLabel(capture), whole(capture.coaching)),
  );
}

function contrasted(before, after, aboutBefore, aboutAfter) {
  const changes = compared(before, after);
  const pieces = (text, omitted) =>
    foldedPieces(changes ?? whole(text)).filter(({ kind }) => kind !== omitted);
  return [
    el(
      "div",
      { class: "sides" },
      side("Before", aboutBefore, pieces(before, "added")),
      side("After", aboutAfter, pieces(after, "removed")),
    ),
    !changes && soft("There are too many changes to mark."),
  ];
}

const side = (title, about, pieces) =>
  el(
    "figure",
    { class: title.toLowerCase() },
    el("figcaption", {}, el("b", {}, `${title}:`), ` ${about}`),
    el("pre", { tabindex: 0 }, pieces.map(drawn)),
  );

function drawn({ kind, tokens, quiet }) {
  if (kind === "fold") {
    const lines = tokens.filter(isLineEnd).length;
    const size = lines > 1 ? plural(lines, "line") : plural(tokens.join("").length, "character");
    return el("details", { class: "fold" }, el("summary", {}, `${size} more`), text(tokens));
  }
  if (kind === "same" || quiet) return text(tokens);
  return el(kind === "removed" ? "del" : "ins", {}, text(tokens));
}

// An escaped line break is shown and followed by a real one, so that a file's lines can be read.
function text(tokens) {
  const parts = [""];
  for (const token of tokens) {
    if (token === "\\n") parts.push(el("span", { class: "break" }, token), "");
    else parts[parts.length - 1] += token;
  }
  return parts;
}
