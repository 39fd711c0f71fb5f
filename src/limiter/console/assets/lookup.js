// The desk at which support looks a client up, and bans it, frees it or gives it a limit of its own.

import { fetchClient, isReadOnly } from "./api.js";
import { byId, element, show, tag } from "./dom.js";
import { count, moment, percent, plural, ratio } from "./format.js";
import { gateLabel, notice, state, table } from "./parts.js";

/** @import {OperatorAction, ClientResponse} from "./api.js" */

const HINT = "Put commas between up to three names of one customer.";
const [lookup, actions, override, result] = ["lookup", "deeds", "override", "dossier"].map(byId);

/** An action applies to the client that is shown, whatever has been typed since. */
let shown = { site: "", names: /** @type {string[]} */ ([]) };
/** Only the latest call's answer is shown. */
let calls = 0;

/** @param {() => string} site */
export function openDesk(site) {
  lookup.addEventListener("submit", (/** @type {Event} */ event) => {
    event.preventDefault();
    lookUp(site(), lookup.elements.who.value);
  });
  // Enter in the reason must not pick an action.
  actions.addEventListener("submit", (/** @type {Event} */ event) => event.preventDefault());
  const { unban, reset, ban, lasts } = actions.elements;
  unban.addEventListener("click", () => consult("unban"));
  reset.addEventListener("click", () => consult("reset"));
  ban.addEventListener("click", () => consult({ ban: lasts.value }));
  override.addEventListener("submit", (/** @type {any} */ event) => {
    event.preventDefault();
    const { limit, size, period } = Object.fromEntries(new FormData(override));
    const isEnded = event.submitter?.name === "end";
    consult({ override: { limit: String(limit), size: isEnded ? null : Number(size), lasts: String(period) || null } });
  });
  clearDesk();
}

export function clearDesk() {
  calls += 1;
  actions.hidden = override.hidden = true;
  lookup.elements.who.value = actions.elements.reason.value = "";
  show(result, tag("small", HINT));
}

/** @type {(site: string, who: string) => Promise<void>} */
export function lookUp(site, who) {
  clearDesk();
  lookup.elements.who.value = who;
  shown = { site, names: who.split(",").map((name) => name.trim()).filter(Boolean) };
  show(result, tag("small", "Looking…"));
  return consult();
}

/** @param {OperatorAction} [action] */
async function consult(action) {
  const call = ++calls;
  actions.inert = override.inert = true;
  const answer = await fetchClient({ ...shown, deed: action, reason: actions.elements.reason.value }).catch((error) => error);
  actions.inert = override.inert = false;
  if (call !== calls) return;
  if (answer instanceof Error) return show(result, action && tag("b", shown.names.join(", ")), notice("bad", answer.message));
  /** @type {ClientResponse} */
  const { limits, passing } = answer;
  actions.hidden = isReadOnly();
  actions.elements.reset.hidden = Boolean(passing);
  override.hidden = isReadOnly() || limits.length === 0;
  show(override.elements.limit, limits.map((limit) => element("option", { value: limit }, limit.replace(/^-\//, ""))));
  actions.elements.reason.value = "";
  show(result, report(answer));
}

/** @param {ClientResponse} answer */
function report({ names, outcome, needs_reset, blocked, until, findings, unchecked, passing }) {
  const rows = findings.map((it) => [
    [
      tag("b", gateLabel(it.route, it.gate)),
      tag("div", it.detail),
      it.until && tag("small", `until ${moment(it.until)}`),
    ],
    it.blocks ? state("bad", "Blocks") : it.shadow && state("unknown", "In shadow"),
  ]);
  const [tone, link, verdict] = blocked ? ["bad", " is ", "blocked"]
    : unchecked.length > 0 ? ["unknown", ": ", "no block found"]
    : ["good", " is ", "not blocked"];
  return [
    tag(`p.verdict.${tone}`,
      tag("b", names.join(", ")), link, tag("strong", verdict), until && ` until ${moment(until)}`,
      needs_reset && tag("div", "Unban does not lift a limit. Use “Reset counts”."),
      outcome && tag("div.soft", `${needs_reset ? "Written" : "Done, and written"} to the audit log: ${outcome}.`)),
    passing && !blocked && notice("watch",
      `A ban would have refused at least ${count(passing.from_network)} of the ${plural(passing.total, "request")} ` +
      `that passed in the last hour (${percent(ratio(passing.from_network, passing.total) ?? 0)}).`),
    rows.length > 0 && table(["", ".number"], rows),
    unchecked.length > 0 && tag("small", `Not checked, as they need another name or a request: ${unchecked.join(", ")}`),
  ];
}
