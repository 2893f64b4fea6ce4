// What the reader must know before trusting the figures, and what to show when there are none.

import { urlAt } from "./api.js";
import { button, code, el, prose, section, snippet, soft } from "./dom.js";
import {
  asGlob,
  clock,
  listed,
  minute,
  modelName,
  plural,
  profilesFlag,
  scope,
  shellWord,
  storeFlag,
} from "./words.js";

const notice = (id, style, title, ...text) =>
  el("p", { id, class: `notice ${style}` }, el("b", {}, title), " ", text);

// `shown` is the latest answer, with the view that it was for. `trouble` is why none is newer.
export function notices(shown, view, trouble) {
  return [
    trouble && stale(shown, trouble),
    shown && aboutTheProxy(shown.stats),
    view.model !== null &&
      notice(
        "filter",
        "info",
        `Only ${modelName(view.model)}.`,
        button("all-models", "", "Show all models"),
      ),
  ];
}

function stale(shown, trouble) {
  if (!shown) return notice("stale", "bad", "There are no figures.", trouble);
  const age = `They are for ${scope(shown.view)}, as of ${clock(shown.stats.end)} UTC.`;
  return notice("stale", "bad", "These figures are stale.", `${trouble} ${age}`);
}

function aboutTheProxy(stats) {
  const elsewhere = [
    "Requests are not affected, and ",
    el("a", { href: "metrics" }, "the metrics"),
    " still count them.",
  ];
  return [
    !stats.storing &&
      notice(
        "store",
        "warn",
        "The store is off.",
        prose("With `--no-store` this page has no figures to show. "),
        elsewhere,
      ),
    stats.store_problem &&
      notice(
        "store",
        "bad",
        "The store cannot be written.",
        "New calls are missing from this page. ",
        code(stats.store),
        `: ${stats.store_problem}. `,
        elsewhere,
      ),
    stats.profiles_error &&
      notice(
        "profiles",
        "bad",
        "The profiles file has a mistake, so its last good version is in use.",
        stats.profiles_error,
      ),
    stats.profiles_missing &&
      notice(
        "profiles-missing",
        "warn",
        "The profiles file is gone.",
        "The settings that were last read from ",
        code(stats.profiles_file),
        " still apply, until the file is back or the proxy restarts.",
      ),
    stats.repairing && stats.observing.length && observing(stats),
    !stats.repairing &&
      notice(
        "relay",
        "warn",
        "Repair is off.",
        prose(
          "`TOOLMEND_REPAIR_DISABLE` or `repair: false` makes this a plain relay, which looks at no call.",
        ),
      ),
  ];
}

function observing({ observing, repairing_in: repairing }) {
  const where = `\`observe\` in: ${listed(observing)}.`;
  const [title, text] = repairing.length
    ? [
        "It only observes some models.",
        `Nothing is changed under ${where} Calls are still repaired in: ${listed(repairing)}.`,
      ]
    : ["It only observes, and changes nothing,", `under ${where}`];
  return notice("observing", "warn", title, prose(text));
}

const baseUrl = () => urlAt("../v1");

const TRIAL_BODY = `{
  "model": "MODEL",
  "messages": [{"role": "user", "content": "What is the weather in Oslo?"}],
  "tools": [{"type": "function", "function": {"name": "get_weather", "parameters":
    {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}}}]
}`;

function curl(stats) {
  const key = stats.needs_key ? " -H 'Authorization: Bearer KEY'" : "";
  const url = shellWord(`${baseUrl()}/chat/completions`);
  return `curl ${url}${key} \\\n  -H 'Content-Type: application/json' -d '${TRIAL_BODY}'`;
}

const count = (stats, kind) =>
  stats.troubles.reduce((sum, row) => sum + (row.kind === kind) * row.count, 0);

function emptiness(stats, view) {
  if (!stats.storing || stats.store_problem || !stats.repairing)
    return ["Nothing is being counted"];
  if (count(stats, "relayed") || count(stats, "error")) {
    const [relayed, failed] = [count(stats, "relayed"), count(stats, "error")];
    const reasons = [
      relayed && `${plural(relayed, "request")} only relayed, under \`repair: false\``,
      failed && `${plural(failed, "request")} failed`,
    ];
    const title = relayed >= failed ? "Requests are only being relayed" : "Requests are failing";
    return [
      title,
      prose(`No call was checked for ${scope(view)}: ${reasons.filter(Boolean).join(", and ")}.`),
    ];
  }
  if (stats.latest === null && view.model === null) {
    return [
      "Waiting for the first tool call",
      "A request counts once it declares tools and the model calls one.",
    ];
  }
  const latest = stats.latest !== null && `The latest was at ${minute(stats.latest)} UTC.`;
  return [`No tool calls for ${scope(view)}`, latest];
}

export function gettingStarted(stats, view) {
  const [title, remark] = emptiness(stats, view);
  const placeholders = stats.needs_key ? "`MODEL` and one of your keys for `KEY`" : "`MODEL`";
  return section(
    "start",
    title,
    remark && soft(remark),
    el(
      "ol",
      { class: "card steps" },
      el(
        "li",
        {},
        el("h3", {}, prose("Set your client's `base_url`")),
        snippet(baseUrl()),
        soft("Requests go on to ", backends(stats), "."),
      ),
      el(
        "li",
        {},
        el("h3", {}, "Or try one call now"),
        soft(prose(`Put in a model of your backend for ${placeholders}.`)),
        snippet(curl(stats)),
      ),
      el(
        "li",
        {},
        el("h3", {}, "Or see this page with made-up traffic"),
        snippet("toolmend demo --serve --port 0"),
      ),
    ),
  );
}

const backends = (stats) => stats.backends.map((url, index) => [index && ", ", code(url)]);

export function footer(stats, view) {
  const model = view.model === null ? "" : ` --model ${shellWord(asGlob(view.model))}`;
  return el(
    "footer",
    { class: "soft" },
    el("p", {}, code(baseUrl()), " goes on to ", backends(stats), "."),
    el(
      "p",
      { id: "in-use" },
      stats.profiles_missing
        ? ["The profiles file ", code(stats.profiles_file), " is gone."]
        : stats.profiles_file
          ? ["The profiles in use are ", code(stats.profiles_file), "."]
          : "No profiles file is in use.",
    ),
    stats.storing &&
      el(
        "p",
        {},
        code(
          `toolmend stats --since ${view.since}${model}${storeFlag(stats)}${profilesFlag(stats)}`,
        ),
        ` prints these figures. Shares are rounded down. The store keeps ${stats.retention_days} days.`,
      ),
  );
}
