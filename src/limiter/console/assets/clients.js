// Who sends most, who is refused most, and the latest refusals.

import { element, tag } from "./dom.js";
import { clock, count, percent, ratio, requests, stopped, words } from "./format.js";
import { card, clientLink, gateLabel, meter, table, toneOf } from "./parts.js";

/** @import {Rankings, View} from "./api.js" */
/** @import {Content} from "./dom.js" */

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

const REGIONS = new Intl.DisplayNames("en", { type: "region" });

/** @param {View} view */
export function clients(view) {
  const { networks, asns, countries, exempt } = view.groups;
  /** @type {(address: string) => Content} */
  const client = (address) =>
    tag("span.badges", clientLink(address), exempt.includes(address) && tag("span.badge.unknown", "exempt"));
  /** @type {(noun: string, column: string, ranked: Rankings, label: (name: string) => Content) => Element} */
  const pair = (noun, column, { heavy, refused }, label) => tag("div.columns",
    ranking(`Heaviest${noun}`, [column, "Requests"], heavy, requests(view.totals), "passed", label),
    ranking(`Most refused${noun}`, [column, "Refusals"], refused, stopped(view.totals), "refused", label),
  );
  return [
    pair("", "Address", view, client),
    pair(" networks", "Network", networks, clientLink),
    asns.heavy.length > 0 && pair(" autonomous systems", "ASN", asns, (name) => name),
    countries.heavy.length > 0 && pair(" countries", "Country", countries, country),
    incidents(view),
  ];
}

/** @type {(code: string) => string} */
const country = (code) => (/^[A-Z]{2}$/.test(code) && REGIONS.of(code)) || code;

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

/**
 * @type {(title: string, headings: [string, string], ranked: [string, number][], total: number, tone: string,
 *   label: (name: string) => Content) => Element}
 */
function ranking(title, [subject, unit], ranked, total, tone, label) {
  const rows = ranked.map(([name, number]) => [
    label(name),
    meter(number / ranked[0][1], tone),
    count(number),
    percent(ratio(number, total)),
  ]);
  const columns = [subject, ".share.wide", `${unit}.number`, "Share.number"];
  return card(title, "Lower bounds, from a sketch", steady(title, columns, rows, "Nobody yet."));
}

/** A table that holds still under the mouse. @type {(name: string, ...made: Parameters<typeof table>) => Element} */
const steady = (name, columns, rows, otherwise) =>
  element("div", { "data-steady": rows.length > 0 && name }, table(columns, rows, otherwise));
