// Compares two texts token by token, and folds away long stretches that did not change.

const TOKEN = /\\u[0-9a-f]{4}|\\[^]|[\p{L}\p{N}_]+|[^\S\n]+|[^]/giu;
const MAX_EDITS = 2000; // the search keeps the square of this in memory
const CONTEXT = 160; // characters on each side of a change
const CONTEXT_LINES = 2;
const MIN_FOLD = 200;

const tokens = (text) => text.match(TOKEN) ?? [];
const isSpace = (token) => /^[^\S\n]+$/.test(token);
export const isLineEnd = (token) => token === "\n" || token === "\\n";

// Myers' greedy search. Row `d` has how far in `a` each diagonal gets with `d` edits.
function search(a, b) {
  const rows = [];
  for (let d = 0; d <= MAX_EDITS; d++) {
    const row = new Int32Array(d + 1);
    rows.push(row);
    for (let slot = 0; slot <= d; slot++) {
      const diagonal = 2 * slot - d;
      let x = d && (isInsertion(rows[d - 1], slot) ? rows[d - 1][slot] : rows[d - 1][slot - 1] + 1);
      while (x < a.length && a[x] === b[x - diagonal]) x++;
      row[slot] = x;
      if (x >= a.length && x - diagonal >= b.length) return { rows, slot };
    }
  }
  return null;
}

const isInsertion = (previous, slot) =>
  slot === 0 || (slot < previous.length && previous[slot - 1] < previous[slot]);

// The indices of the tokens that only `a` has, and of those that only `b` has.
function edits(a, b) {
  const found = search(a, b);
  if (!found) return null;
  const [removed, added] = [new Set(), new Set()];
  for (let d = found.rows.length - 1, slot = found.slot; d > 0; d--) {
    const previous = found.rows[d - 1];
    if (isInsertion(previous, slot)) added.add(previous[slot] - (2 * slot - (d - 1)));
    else removed.add(previous[--slot]);
  }
  return [removed, added];
}

// The pieces in order: {kind: "same" | "removed" | "added", tokens}. Null for too many changes.
export function compared(before, after) {
  const [a, b] = [tokens(before), tokens(after)];
  const [removed, added] = edits(a, b) ?? [];
  if (!removed) return null;
  const pieces = [];
  const push = (kind, token) => {
    if (pieces.at(-1)?.kind !== kind) pieces.push({ kind, tokens: [] });
    pieces.at(-1).tokens.push(token);
  };
  for (let i = 0, j = 0; i < a.length || j < b.length;) {
    if (removed.has(i)) push("removed", a[i++]);
    else if (added.has(j)) push("added", b[j++]);
    else {
      push("same", a[i++]);
      j++;
    }
  }
  // A repair also drops the spaces between members. Those are marked only if nothing else changed.
  const isQuiet = (piece) => piece.tokens.every(isSpace);
  const hasMore = pieces.some((piece) => piece.kind !== "same" && !isQuiet(piece));
  return pieces.map((piece) => ({ ...piece, quiet: hasMore && isQuiet(piece) }));
}

export const whole = (text) => [{ kind: "same", tokens: tokens(text) }];

// How many tokens, from the start, are worth showing beside a change.
function context(tokens) {
  let [count, characters, lines] = [0, 0, 0];
  while (count < tokens.length && characters < CONTEXT && lines < CONTEXT_LINES) {
    characters += tokens[count].length;
    lines += isLineEnd(tokens[count++]);
  }
  return count;
}

// Both sides fold at the same places, so each shows where the other changed.
export function foldedPieces(pieces) {
  return pieces.flatMap((piece) => {
    if (piece.kind !== "same") return piece;
    const head = context(piece.tokens);
    let tail = piece.tokens.length - context(piece.tokens.toReversed());
    if (isLineEnd(piece.tokens[tail])) tail++; // it ends the last folded line
    const middle = piece.tokens.slice(head, tail);
    if (middle.join("").length < MIN_FOLD) return piece;
    return [
      { kind: "same", tokens: piece.tokens.slice(0, head) },
      { kind: "fold", tokens: middle },
      { kind: "same", tokens: piece.tokens.slice(tail) },
    ];
  });
}
