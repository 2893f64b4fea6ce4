// The reader's choices, which are kept in the URL, and loading data from the proxy.

import { asGlob } from "./words.js";

const DEFAULT_SINCE = "7d"; // as for `toolmend stats`
const SPAN = /^[1-9][0-9]{0,5}[mhdw]$/;
const GIVE_UP_MS = 60_000;

export function currentView() {
  const query = new URLSearchParams(location.search);
  const since = SPAN.test(query.get("since")) ? query.get("since") : DEFAULT_SINCE;
  return {
    since,
    model: query.get("model"),
    fault: query.get("fault"),
    request: query.get("request") || null,
  };
}

const queryOf = (fields) =>
  new URLSearchParams(
    Object.entries(fields).filter(([, value]) => value !== null && value !== undefined),
  );

export const urlOf = (view) => `?${queryOf(view)}`;
export const asksTheSame = (a, b) => a.since === b.since && a.model === b.model;

// Builds a URL from the page's own address, so that it works behind a port mapping or a path
// prefix. Any user name and password are left out, because fetch refuses a URL that has them.
export const urlAt = (path) => new URL(path, location.origin + location.pathname).href;

// Returns a route's JSON, or throws an error whose message can be shown to the reader.
export async function load(route, { model, ...fields }) {
  const url = urlAt(`${route}?${queryOf({ ...fields, model: model && asGlob(model) })}`);
  const response = await fetch(url, { signal: AbortSignal.timeout(GIVE_UP_MS) }).catch((error) => {
    const isSilent = error.name === "TimeoutError";
    throw new Error(
      isSilent ? "The proxy is not answering." : "The proxy cannot be reached. Has it stopped?",
    );
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw new Error(
    body?.error?.message ?? `The answer, with status ${response.status}, was not the proxy's.`,
  );
}
