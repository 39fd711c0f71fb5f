// The pieces that several pages use.

import { element, tag } from "./dom.js";
import { client, count, words } from "./format.js";

/** @import {Content} from "./dom.js" */
/** @import {Level, Outcomes} from "./api.js" */

/** The outcomes that have a colour. @type {Map<string, string>} */
const TONES = new Map([
  ["refused", "refused"], ["dropped", "refused"], ["banned", "refused"], ["wrongly_absent", "refused"],
  ["challenged", "challenged"], ["tagged", "tagged"], ["cache_only", "tagged"], ["cache_only_miss", "tagged"],
]);
const SHADOW_VERBS = new Map([
  ["refused", "refuse"], ["dropped", "drop"], ["challenged", "challenge"], ["banned", "ban"], ["tagged", "tag"],
  ["flagged", "flag"], ["warned", "warn"], ["allowed", "allow"], ["exempt", "exempt"], ["cache_only", "keep to cache"],
]);
const NOUNS = new Map([["cache_only", "kept to cache"], ["cache_only_miss", "missed the cache"]]);
const ROUTE_NAMES = new Map([["-", "No route"], ["_other", "Other routes"]]);

/** @type {(title: string, note: Content, ...content: Content[]) => Element} */
export const card = (title, note, ...content) =>
  tag("section.card", tag("div.heading", tag("h2", title), tag("small", note)), content);

/**
 * @param {string[]} columns Each a heading and its classes, as in "Requests.number". With no heading there is no head.
 * @param {Content[][]} rows
 * @param {string} [otherwise] What it says when there is no row.
 */
export function table(columns, rows, otherwise = "") {
  if (!rows.length) return tag("p.empty", otherwise);
  const parts = columns.map((column) => column.split("."));
  /** @type {(cell: string, contents: Content[]) => Element} */
  const row = (cell, contents) => tag("tr", contents.map((it, at) => tag([cell, ...parts[at].slice(1)].join("."), it)));
  const headings = parts.map(([heading]) => heading);
  const head = headings.some(Boolean) && tag("thead", row("th", headings));
  return tag("table", head, tag("tbody", rows.map((it) => row("td", it))));
}

/** @type {(level: Level, text: string) => Element} */
export const state = (level, text) => tag(`span.state.${level}`, text);

/** @type {(level: Level, text: string) => Element} */
export const notice = (level, text) => tag(`p.notice.${level}`, withCode(text));

/** Sets what stands between back quotes as code. @type {(text: string) => Content} */
export const withCode = (text) => text.split("`").map((part, at) => (at % 2 ? tag("code", part) : part));

/** @type {(share: number, tone: string) => Element} */
export const meter = (share, tone) =>
  element(`svg.meter.${tone}`, { "aria-hidden": true }, element("rect", { width: `${100 * share}%`, height: 6, rx: 3 }));

/** @type {(outcome: string) => string} */
export const toneOf = (outcome) => TONES.get(outcome) ?? "unknown";

/** What one gate did, most first. @type {(outcomes: Outcomes) => Element} */
export function badges(outcomes) {
  const sorted = Object.entries(outcomes).sort((a, b) => b[1] - a[1]);
  return tag("span.badges", sorted.map(([outcome, number]) => {
    const verb = outcome.startsWith("shadow_") && SHADOW_VERBS.get(outcome.slice("shadow_".length));
    const text = verb ? `would ${verb} ${count(number)}` : `${count(number)} ${NOUNS.get(outcome) ?? words(outcome)}`;
    return tag(`span.badge.${toneOf(outcome)}`, text);
  }));
}

/** @type {(route: string) => string} */
export const routeName = (route) => ROUTE_NAMES.get(route) ?? route;

/** @type {(route: string) => Element} */
export const routeLink = (route) => element("a", { href: `#/routes/${encodeURIComponent(route)}` }, routeName(route));

/** @type {(route: string, gate: string) => Content} */
export const gateLabel = (route, gate) => [route !== "-" && [routeLink(route), tag("span.soft", " / ")], gate];

/** @type {(address: string) => Element} */
export const clientLink = (address) => element("a", { href: `#/clients/${encodeURIComponent(address)}` }, client(address));
