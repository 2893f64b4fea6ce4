// Bars and columns. Each one repeats figures that the page also gives in words.

import { el } from "./dom.js";
import { described, fatesIn, number, startOf } from "./words.js";

const STEPS = { minute: 60, hour: 3600, day: 86400 };
const share = (part, whole) => `${((100 * part) / whole).toFixed(3)}%`;

// Gives each fate the sum of the counts before it, which is where its part of a bar starts.
function stacked(fates) {
  let sum = 0;
  return fates.map((fate) => ({ ...fate, below: (sum += fate.count) - fate.count }));
}

export function bar(fates, whole) {
  const parts = stacked(fates).map(({ call, below, count }) =>
    el("rect", { class: call, x: share(below, whole), width: share(count, whole), height: "100%" }),
  );
  return el("svg", { class: "bar", "aria-hidden": "true" }, parts);
}

export function legend(fates) {
  return el(
    "ul",
    { class: "legend" },
    fates.map((fate) =>
      el("li", { class: fate.call }, el("b", {}, number(fate.count)), ` ${fate.label}`),
    ),
  );
}

// The whole period is drawn, so a quiet stretch shows as a gap.
export function columns({ timeline, period, start, end }) {
  const step = STEPS[period];
  const first = start - (start % step);
  const slots = Math.floor((end - first) / step) + 1;
  const most = Math.max(...timeline.map((row) => row.turns));
  const column = (row) => {
    const fates = fatesIn(row, "turn");
    const x = share((row.start - first) / step + 0.1, slots);
    const parts = stacked(fates).map(({ call, below, count }) => {
      const [y, height] = [share(most - below - count, most), share(count, most)];
      return el("rect", { class: call, x, y, width: share(0.8, slots), height });
    });
    return el(
      "g",
      {},
      el("title", {}, `${startOf(row.start, period)}: ${described(fates)}`),
      parts,
    );
  };
  return el(
    "figure",
    { class: "columns" },
    el(
      "figcaption",
      {},
      el("span", {}, `Turns by ${period}`),
      el("span", {}, `at most ${number(most)}`),
    ),
    el(
      "svg",
      { role: "img", "aria-label": `Turns by ${period}. A table follows.` },
      timeline.map(column),
    ),
    el(
      "div",
      { class: "axis" },
      el("span", {}, startOf(first, period)),
      el("span", {}, `${startOf(end - (end % step), period)} UTC`),
    ),
  );
}
