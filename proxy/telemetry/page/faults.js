// What goes wrong most, what to do about it, and what else the proxy did.

import { bar, legend } from "./charts.js";
import { button, code, el, prose, section, snippet, soft } from "./dom.js";
import { folded } from "./lists.js";
import { fatesIn, listed, modelName, number, sentence, toolName } from "./words.js";

const MOST_FAULTS = 6;
const MOST_ADVICE = 4;

export function faults(stats) {
  const [shown, more] = folded("faults", stats.rules, MOST_FAULTS, {
    matters: (rule) => rule.refused,
  });
  const list = el(
    "ol",
    { class: "rows" },
    shown.map((rule) => fault(rule, stats.rules[0].count)),
  );
  return section(
    "faults",
    "What goes wrong most?",
    el(
      "div",
      { class: "card" },
      shown.length ? [list, more] : el("p", {}, "Nothing in this period."),
    ),
    shown.length &&
      soft("Each fault goes by the rule that deals with it. A call with two counts for each."),
  );
}

function fault(rule, most) {
  const fates = fatesIn(rule, "call");
  const names = (rows, name) => listed(rows.map((row) => name(row.name)));
  const open = button("fault", rule.rule, rule.examples ? "Examples" : "Details");
  open.setAttribute("aria-label", `${open.textContent} of ${rule.rule}`);
  return el(
    "li",
    { class: "fault", "data-key": rule.rule },
    el("b", { class: "count" }, number(rule.count)),
    el("h3", {}, sentence(rule.title), " ", code(rule.rule)),
    open,
    el(
      "div",
      {},
      bar(fates, most),
      legend(fates),
      soft(`In ${names(rule.tools, toolName)}, from ${names(rule.models, modelName)}`),
    ),
  );
}

export function advice(stats) {
  const [shown, more] = folded("suggestions", stats.advice, MOST_ADVICE);
  const list = el(
    "ul",
    { class: "rows" },
    shown.map((each) =>
      el(
        "li",
        { "data-key": `${each.id} ${each.model}` },
        el("h3", {}, each.title, " ", el("span", { class: "soft" }, modelName(each.model))),
        el("p", {}, prose(each.text)),
        each.scope && el("p", { class: "soft scope" }, each.scope),
        [each.profile, each.command].filter(Boolean).map(snippet),
      ),
    ),
  );
  return section(
    "advice",
    "What can I do about it?",
    el(
      "div",
      { class: "card" },
      shown.length ? [list, more] : el("p", {}, "Nothing recurs that a setting would help with."),
    ),
    shown.some((each) => each.profile) &&
      soft(
        "Add the lines that you agree with to the end of ",
        stats.profiles_file
          ? code(stats.profiles_file)
          : prose("a new `profiles.yaml` in the proxy's folder"),
        stats.profiles_missing
          ? ", once you have put that file back."
          : ". They apply within a second.",
      ),
  );
}

export function actions(stats) {
  const card = (kind, title, about) => {
    const rows = stats.actions
      .filter((action) => action.kind === kind)
      .map((action) => tally(action.count, sentence(action.detail), " ", code(action.name)));
    return panel(kind, title, about, rows);
  };
  return section(
    "actions",
    "What else did it do?",
    el(
      "div",
      { class: "panels" },
      panel(
        "reasks",
        "Re-asks",
        "For a call that it cannot repair, it asks the model again.",
        reasks(stats.total),
      ),
      card(
        "last-resort",
        "Last resorts",
        "With no valid call, the client gets coaching: what was wrong.",
      ),
      card("request", "Mended requests", "Changed so that the server would take them."),
      card("reply", "Mended replies", "Changed outside their calls' arguments."),
    ),
  );
}

const tally = (count, ...words) => el("li", {}, el("b", {}, number(count)), el("span", {}, words));

function panel(id, title, about, rows) {
  return el(
    "div",
    { class: "card", id },
    el("h3", {}, title),
    soft(about),
    rows.length ? el("ul", { class: "tallies" }, rows) : el("p", {}, "None in this period."),
  );
}

function reasks({ reasks, reask_tokens: tokens, ok_reasked: saved }) {
  if (!reasks) return [];
  const cost = `Tokens in and out, ${number(Math.round(tokens / reasks))} a time`;
  return [
    tally(reasks, "Extra generations"),
    tally(saved, "Turns that they saved"),
    tokens ? tally(tokens, cost) : el("li", {}, "The server reported no tokens."),
  ];
}
