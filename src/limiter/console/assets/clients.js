// Who sends most, who is refused most, and the latest refusals.

import { element, tag } from "./dom.js";
import { clock, count, percent, ratio, requests, stopped, words } from "./format.js";
import { card, clientLink, gateLabel, meter, table, toneOf } from "./parts.js";

/** @import {View} from "./api.js" */

const REASONS = new Map([
  ["limit", "Over its limit"],
  ["listed", "On the deny list"],
  ["rule", "Caught by a rule"],
  ["tagged", "Tagged after empty results"],
  ["banned", "Banned"],
  ["id_malformed", "The ID is malformed"],
  ["id_future", "The ID is from the future"],
  ["id_too_old", "The ID is too old"],
  ["id_field", "The ID has an unlisted field"],
  ["id_absent", "The index lacks the ID"],
  ["remembered_miss", "A remembered miss"],
  ["no_verdict", "The limiter gave no verdict"],
]);

/** @param {View} view */
export const clients = (view) => [
  tag("div.columns",
    ranking("Heaviest", "Requests", view.heavy, requests(view.totals), "passed"),
    ranking("Most refused", "Refusals", view.refused, stopped(view.totals), "refused"),
  ),
  incidents(view),
];

/** @param {View} view */
export function incidents(view) {
  const rows = view.incidents.map(({ seen_ms, address, route, gate, reason, outcome }) => [
    clock(seen_ms),
    [clientLink(address), tag("small.narrow", clock(seen_ms))],
    gateLabel(route, gate),
    [REASONS.get(reason) ?? words(reason), tag("small.narrow", gateLabel(route, gate))],
    tag(`span.badge.${toneOf(outcome)}`, outcome),
  ]);
  const columns = ["Time.time.wide", "Address", "Gate.wide", "Reason", ".number.wide"];
  const list = steady("incidents", columns, rows, "Nobody has been refused.");
  return card("Recent refusals", "A sample, with each client’s latest", list);
}

/** @type {(title: string, unit: string, ranked: [string, number][], total: number, tone: string) => Element} */
function ranking(title, unit, ranked, total, tone) {
  const rows = ranked.map(([address, number]) => [
    clientLink(address),
    meter(number / ranked[0][1], tone),
    count(number),
    percent(ratio(number, total)),
  ]);
  const columns = ["Address", ".share.wide", `${unit}.number`, "Share.number"];
  return card(title, "Lower bounds, from a sketch", steady(title, columns, rows, "Nobody yet."));
}

/** A table that holds still under the mouse. @type {(name: string, ...made: Parameters<typeof table>) => Element} */
const steady = (name, columns, rows, otherwise) =>
  element("div", { "data-steady": rows.length > 0 && name }, table(columns, rows, otherwise));
