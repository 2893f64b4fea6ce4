// Is it helping? For all the traffic, over time, and for each model.

import { bar, columns, legend } from "./charts.js";
import { button, el, prose, section, soft, table } from "./dom.js";
import { folded } from "./lists.js";
import { described, fatesIn, modelName, number, percent, plural, scope, startOf } from "./words.js";

const MOST_MODELS = 6;

export function helping(stats, view) {
  return section(
    "helping",
    "Is it helping?",
    el("div", { class: "card split" }, headline(stats, view), overTime(stats)),
    models(stats, view),
  );
}

// Each model's current mode comes from the profiles and not from its turns, which may be older
// than the latest change to the profiles.
function verdict({ total, models }) {
  const observed = total.would_repair + total.would_refuse;
  const [tried, saved] = [total.faulty - observed, total.ok_proxied - total.ok_direct];
  const ofFaulty = (count, all) => `${number(count)} of ${plural(all, "faulty turn")}`;
  const did = `saved ${ofFaulty(saved, tried)}`;
  const would = `would have repaired ${ofFaulty(total.would_repair, observed)}`;
  const allAre = (mode) => models.every((row) => row.mode === mode);
  const before = tried ? ` While it repaired, it ${did}.` : "";
  if (allAre("relaying")) return `Repair is off now.${before}`;
  if (allAre("observing"))
    return `It is only observing now.${observed ? ` It ${would}.` : ""}${before}`;
  if (!total.faulty) {
    const why = total.let_through
      ? "no call had a fault that the profile minds"
      : "every call was valid as sent";
    return `It has not been needed: ${why}.`;
  }
  const now = tried ? `${answer(saved, tried)}. It ${did}.` : "It has had no fault to repair yet.";
  if (!observed) return now;
  const isOver = !models.some((row) => row.mode === "observing");
  return isOver
    ? `Repair is on now. ${now} While it only observed, it ${would}.`
    : `${now} Where it only observes, it ${would}.`;
}

function answer(saved, tried) {
  if (!saved) return "No";
  return 2 * saved >= tried ? "Yes" : "Somewhat";
}

function headline(stats, view) {
  const { total } = stats;
  const figure = (style, share, label) =>
    el("div", { class: style }, el("dt", {}, label), el("dd", {}, percent(share)));
  const fates = fatesIn(total, "turn");
  return el(
    "div",
    {},
    el("p", { id: "verdict" }, verdict(stats)),
    el(
      "dl",
      { id: "shares" },
      figure("without", total.percent_direct, "Valid without toolmend"),
      figure(
        total.ok_proxied > total.ok_direct ? "with" : "",
        total.percent_proxied,
        "Valid with it",
      ),
      total.would_repair && figure("would", total.percent_possible, "Would be valid"),
    ),
    bar(fates, total.turns),
    legend(fates),
    el(
      "p",
      { class: "soft", id: "basis" },
      `Of ${plural(total.turns, "turn")} with tool calls, for ${scope(view)}. `,
      "A valid call fits its tool's schema; its values can still be wrong.",
    ),
    (total.would_repair || total.would_refuse) &&
      soft(prose("Under `observe` the client gets each fault as it came.")),
  );
}

function overTime(stats) {
  const rows = stats.timeline.map((row) =>
    el(
      "tr",
      { "data-key": row.start },
      el("th", { scope: "row" }, startOf(row.start, stats.period)),
      [number(row.turns), percent(row.percent_direct), percent(row.percent_proxied)].map((text) =>
        el("td", {}, text),
      ),
    ),
  );
  return el(
    "div",
    {},
    columns(stats),
    el(
      "details",
      { id: "timeline" },
      el("summary", {}, "As a table"),
      el("div", { class: "scroll", tabindex: 0 }, table(["UTC", "Turns", "Without", "With"], rows)),
    ),
  );
}

function models(stats, view) {
  const worstFirst = stats.models.toSorted((a, b) => a.rank - b.rank);
  const isCut = stats.truncated.includes("models");
  const [shown, more] = folded("models", worstFirst, MOST_MODELS, { isCut });
  const heads = ["Model", "Outcomes", "Turns", "Without", "With", "Re-asks"];
  return el(
    "div",
    { class: "card", id: "models" },
    table(
      heads,
      shown.map((row) => modelRow(row, stats.events, view)),
    ),
    more,
    stats.models.length > 1 &&
      soft(
        "Ranked by the share of turns that were faulty and not saved, and then by the share that were faulty.",
      ),
    isCut && soft(`Only the ${number(stats.models.length)} busiest are listed.`),
  );
}

function modelRow(row, events, view) {
  const cell = (label, text, note) =>
    el("td", { "data-label": label }, el("b", {}, text), note && el("small", {}, note));
  const fates = fatesIn(row, "turn");
  const would = row.would_repair ? `, ${number(row.would_repair)} would be repaired` : "";
  const counts = `${number(row.faulty)} faulty, ${number(row.unsaved)} not saved${would}`;
  const filter = button(
    view.model === null ? "model" : "all-models",
    row.model,
    modelName(row.model),
  );
  filter.title = view.model === null ? "Show only this model" : "Show all models";
  return el(
    "tr",
    { "data-key": row.model },
    el(
      "th",
      { scope: "row" },
      filter,
      el("small", {}, recognised(row.model, events)),
      row.mode !== "repairing" && el("small", {}, `only ${row.mode} now`),
    ),
    el(
      "td",
      {},
      bar(fates, row.turns),
      el("span", { class: "unseen" }, described(fates)),
      el("small", { class: "counts" }, counts),
    ),
    cell("Turns", number(row.turns)),
    cell("Without", percent(row.percent_direct)),
    cell("With", percent(row.percent_proxied)),
    cell("Re-asks", number(row.reasks), row.reask_tokens && plural(row.reask_tokens, "token")),
  );
}

// Names the clients and servers seen with a model. A store of version 1 recorded neither.
function recognised(model, events) {
  const names = (kind) =>
    events
      .filter((event) => event.model === model && event.kind === kind)
      .map((event) => (event.name === "unknown" ? `unknown ${kind}` : event.name))
      .join(", ");
  return names("client") && `${names("client")} → ${names("server")}`;
}
