// The desk at which support looks a client up, and bans, unbans or resets it.

import { fetchClient, isReadOnly } from "./api.js";
import { byId, show, tag } from "./dom.js";
import { moment } from "./format.js";
import { gateLabel, notice, state, table } from "./parts.js";

/** @import {OperatorAction, ClientResponse} from "./api.js" */

const HINT = "Put commas between up to three names of one customer.";
const [lookup, actions, result] = ["lookup", "deeds", "dossier"].map(byId);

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
  clearDesk();
}

export function clearDesk() {
  calls += 1;
  actions.hidden = true;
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
  actions.inert = true;
  const answer = await fetchClient({ ...shown, deed: action, reason: actions.elements.reason.value }).catch((error) => error);
  actions.inert = false;
  if (call !== calls) return;
  if (answer instanceof Error) return show(result, action && tag("b", shown.names.join(", ")), notice("bad", answer.message));
  actions.hidden = isReadOnly();
  actions.elements.reason.value = "";
  show(result, report(answer));
}

/** @param {ClientResponse} answer */
function report({ names, outcome, needs_reset, blocked, until, findings, unchecked }) {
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
    rows.length > 0 && table(["", ".number"], rows),
    unchecked.length > 0 && tag("small", `Not checked, as they need another name or a request: ${unchecked.join(", ")}`),
  ];
}
