// A long list shows only its first rows, with a button that says how many there are.

import { button } from "./dom.js";
import { number } from "./words.js";

const unfolded = new Set();

export function toggleList(name) {
  if (!unfolded.delete(name)) unfolded.add(name);
}

// Returns the rows to show, and a button for the rest if there are any. A row that `matters` is
// always shown. `isCut` means that the proxy has more rows than it sent.
export function folded(name, rows, most, { matters = () => false, isCut = false } = {}) {
  const head = rows.filter((row, index) => index < most || matters(row));
  if (head.length === rows.length) return [rows, null];
  const isOpen = unfolded.has(name);
  const count = `${number(rows.length)} ${name}`;
  const more = isCut ? `Show ${count} (there are more)` : `Show all ${count}`;
  const toggle = button("list", name, isOpen ? "Show fewer" : more);
  toggle.setAttribute("aria-expanded", isOpen);
  toggle.className = "more";
  return [isOpen ? rows : head, toggle];
}
