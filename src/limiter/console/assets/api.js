// The limiter's calls, and the session. It lasts as long as the tab, and the token itself is never kept.

/**
 * @typedef {object} Totals
 * @property {number} passed
 * @property {number} refused
 * @property {number} challenged
 * @property {number} dropped
 * @property {number} tagged
 * @property {number} banned
 * @property {number} cache_only
 * @property {number} empty
 * @property {number} shadow
 * @property {number} waited
 * @property {number} held
 * @property {number} no_verdict
 * @property {number} timed
 * @property {number} errors
 * @property {number | null} median_ms
 * @property {number | null} p95_ms
 */
/** @typedef {"good" | "watch" | "bad" | "unknown"} Level */
/** @typedef {Record<string, number>} Outcomes */
/** @typedef {{methods?: string | string[], hosts?: string | string[], path?: string, prefix?: string, regex?: string}} Match */
/** @typedef {{address: string, route: string, gate: string, outcome: string, reason: string, seen_ms: number}} Incident */
/** @typedef {{id: string, name: string, address: string, policy: string, version: string, seen_ms: number}} Envoy */
/** @typedef {{heavy: [string, number][], refused: [string, number][]}} Rankings */
/** @typedef {{up: number, full: number, down: number}} Shards */
/** @typedef {{name: string, version: string, draining: boolean, shards: Shards, seen_ms: number}} Limiter */
/** @typedef {{state: string, ids: number, bytes: number, fill: number, watermark_ms: number, follower: string, loading_ms: number | null}} Index */
/**
 * @typedef {object} Gate Each `kind` has its own few of the optional fields.
 * @property {string} name
 * @property {string} kind
 * @property {string} mode
 * @property {string} action
 * @property {boolean} inherited
 * @property {string} [from]
 * @property {string} [index]
 * @property {number} [after]
 * @property {number} [within_ms]
 * @property {number} [lasts_ms]
 * @property {string[]} [key]
 * @property {{algorithm?: string, limit: number, window_ms: number}} [meter]
 * @property {boolean} [conditional]
 * @property {{by: string, min: number} | null} [adaptive]
 */
/**
 * @typedef {object} View
 * @property {number} now_ms
 * @property {string} site
 * @property {string[]} sites
 * @property {boolean} has_redis
 * @property {number} silence_ms
 * @property {Envoy[]} envoys
 * @property {Limiter[]} limiters
 * @property {Record<string, Index>} indexes
 * @property {string | null} policy
 * @property {string | null} obstacle
 * @property {{question: string, level: Level, headline: string, detail: string}[]} answers
 * @property {number} start_ms
 * @property {number} step_ms
 * @property {Totals} totals
 * @property {Totals[]} points
 * @property {Record<string, Record<string, Outcomes>>} outcomes
 * @property {Record<string, {match: Match | null, totals: Totals}>} routes
 * @property {Gate[]} gates
 * @property {{route: string, gate: string, size: number}[]} sizes
 * @property {{route: string, sign: string}[]} anomalies
 * @property {[string, number][]} heavy
 * @property {[string, number][]} refused
 * @property {{networks: Rankings, asns: Rankings, countries: Rankings, exempt: string[]}} groups
 * @property {Incident[]} incidents
 */
/** @typedef {{route: string, gate: string, blocks: boolean, shadow: boolean, detail: string, until: string | null}} Observation */
/**
 * @typedef {object} ClientResponse
 * @property {string[]} names
 * @property {string | null} outcome
 * @property {boolean} needs_reset
 * @property {string[]} limits
 * @property {{from_network: number, total: number} | null} passing
 * @property {boolean} blocked
 * @property {string | null} until
 * @property {Observation[]} findings
 * @property {string[]} unchecked
 */
/** @typedef {"unban" | "reset" | {ban: string} | {override: {limit: string, size: number | null, lasts: string | null}}} OperatorAction */

const VIEW_PATIENCE_MS = 10_000;
const CLIENT_PATIENCE_MS = 60_000;

export const isSignedIn = () => sessionStorage.getItem("session") !== null;
export const isReadOnly = () => sessionStorage.getItem("read-only") === "true";

/** @type {(token: string, operator: string) => Promise<void>} */
export async function signIn(token, operator) {
  // A header holds bytes, and a token is UTF-8.
  const bytes = String.fromCharCode(...new TextEncoder().encode(token));
  const { session, read_only } = await call("session", {}, VIEW_PATIENCE_MS, bytes);
  sessionStorage.setItem("session", session);
  sessionStorage.setItem("read-only", String(read_only));
  sessionStorage.setItem("operator", operator);
}

export const signOut = () => sessionStorage.clear();

/** @type {(query: {site?: string, span: string, route?: string}) => Promise<View>} */
export const fetchView = (query) => call("view", query, VIEW_PATIENCE_MS);

/** @type {(request: {site: string, names: string[], deed?: OperatorAction, reason?: string}) => Promise<ClientResponse>} */
export const fetchClient = (request) =>
  call("client", { ...request, operator: sessionStorage.getItem("operator") ?? "" }, CLIENT_PATIENCE_MS);

/** @type {(name: string, message: object, patienceMs: number, bearer?: string | null) => Promise<any>} */
async function call(name, message, patienceMs, bearer = sessionStorage.getItem("session")) {
  const response = await fetch(`v1/console/${name}`, {
    method: "POST",
    headers: { authorization: `Bearer ${bearer}`, "content-type": "application/json" },
    body: JSON.stringify(message),
    signal: AbortSignal.timeout(patienceMs),
  }).catch(() => Promise.reject(new Error("The limiter does not answer.")));
  if (response.status === 401) signOut();
  if (response.ok) return response.json();
  const cause = (await response.text()).trim() || `the limiter answers ${response.status}`;
  throw new Error(cause[0].toUpperCase() + cause.slice(1) + (cause.endsWith(".") ? "" : "."));
}
