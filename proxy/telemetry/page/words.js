// Figures, times and outcomes in words. Times are UTC, as in `toolmend stats`.

export const number = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${share}%`;
export const sentence = (text) => text[0].toUpperCase() + text.slice(1);
export const modelName = (name) => name || "(no model)";
export const toolName = (name) => name || "(whole reply)";

const iso = (seconds) => new Date(seconds * 1000).toISOString();
export const day = (seconds) => iso(seconds).slice(0, 10);
export const clock = (seconds) => iso(seconds).slice(11, 19);
export const minute = (seconds) => `${day(seconds)} ${clock(seconds).slice(0, 5)}`;
export const startOf = (seconds, period) => (period === "day" ? day(seconds) : minute(seconds));

const UNITS = { m: "minute", h: "hour", d: "day", w: "week" };

export function lastSpan(since) {
  const [count, unit] = [parseInt(since), UNITS[since.at(-1)]];
  return `the last ${count === 1 ? unit : plural(count, unit)}`;
}

export const scope = ({ since, model }) =>
  model === null ? lastSpan(since) : `${modelName(model)} in ${lastSpan(since)}`;

export const shellWord = (text) =>
  /^[\w/:.-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`;
export const storeFlag = (stats) =>
  stats.store_is_default ? "" : ` --store ${shellWord(stats.store)}`;
export const profilesFlag = (stats) =>
  stats.profiles_file && !stats.profiles_missing
    ? ` --profiles ${shellWord(stats.profiles_file)}`
    : "";
export const asGlob = (name) => name.replace(/[*?[]/g, "[$&]");

export function listed(names, most = 3) {
  const more = names.length > most + 1 ? ` and ${number(names.length - most)} more` : "";
  return (more ? names.slice(0, most) : names).join(", ") + more;
}

// What can become of a turn or a call, best first: its field in each, and its label.
export const FATES = [
  { turn: "ok_direct", call: "clean", label: "valid as sent" },
  { turn: "ok_repaired", call: "repaired", label: "repaired" },
  { turn: "ok_reasked", call: "reasked", label: "saved by a re-ask" },
  { turn: "let_through", call: "let_through", label: "invalid, and let through by the profile" },
  { turn: "would_repair", call: "would_repair", label: "would be repaired" },
  { turn: "would_refuse", call: "would_refuse", label: "would be refused" },
  { turn: "failed", call: "refused", label: "refused" },
];

// The fates that occur in a row of turns or of calls, each with its count.
export const fatesIn = (row, unit) =>
  FATES.map((fate) => ({ ...fate, count: row[fate[unit]] })).filter((fate) => fate.count);

export const described = (fates) =>
  fates.map((fate) => `${number(fate.count)} ${fate.label}`).join(", ");
