// The list of routes, and one route with its gates and its indexes.

import { origin, traffic } from "./charts.js";
import { incidents } from "./clients.js";
import { tag } from "./dom.js";
import { NONE, count, latency, length, percent, ratio, requests, roughly, stopped, words } from "./format.js";
import { badges, card, meter, routeLink, routeName, state, table } from "./parts.js";

/** @import {Content} from "./dom.js" */
/** @import {Gate, Level, Match, View} from "./api.js" */

/** @type {Record<string, (gate: any) => string>} */
const PURPOSES = {
  list: () => "A list of addresses",
  rule: () => "A rule",
  id: (it) => `Checks the ID in ${it.from}`,
  index: (it) => `Asks the index “${it.index}” whether the ID exists`,
  remember: (it) => `Remembers a miss for ${length(it.lasts_ms)}`,
  empty: () => "Counts empty results",
  tag: (it) => `Tags for ${length(it.lasts_ms)} after ${count(it.after)} empty results in ${length(it.within_ms)}`,
  ban: (it) => `Bans for ${length(it.lasts_ms)} after ${count(it.after)} refusals in ${length(it.within_ms)}`,
  limit: ({ meter: { algorithm, limit, window_ms }, key, conditional }) => [
    `${count(limit)} ${algorithm === "concurrency" ? "at once" : `in ${length(window_ms)}`}`,
    key.length ? `by ${key.join(" and ")}` : "for all clients together",
    algorithm && `(${words(algorithm)})`,
    conditional && "where its condition holds",
  ].filter(Boolean).join(" "),
};
/** @type {Record<string, [Level, string]>} */
const INDEX_STATES = {
  whole: ["good", "Whole"],
  partial: ["watch", "Partly lost"],
  in_doubt: ["bad", "In doubt: load it again"],
  not_loaded: ["watch", "Not loaded"],
};

/** @param {View} view */
export function routeList(view) {
  const routes = Object.entries(view.routes).sort((a, b) => requests(b[1].totals) - requests(a[1].totals));
  const rows = routes.map(([name, { match, totals }]) => [
    [routeLink(name), tag("small", matchText(match))],
    count(requests(totals)),
    percent(ratio(stopped(totals), requests(totals))),
    meter(ratio(stopped(totals), requests(totals)) ?? 0, "refused"),
    totals.shadow ? count(totals.shadow) : NONE,
    percent(ratio(totals.empty, totals.passed)),
    latency(totals.p95_ms),
  ]);
  const columns = [
    "Route", "Requests.number", "Stopped.number", ".share.wide",
    "Caught in shadow.number.wide", "Empty.number.wide", "95th percentile.number.wide",
  ];
  return card("Routes", null, table(columns, rows, "No route is known yet."));
}

/** @type {(view: View, route: string, pointed: number | undefined) => Content} */
export function routePage(view, route, pointed) {
  const anomalies = view.anomalies
    .filter((it) => it.route === route)
    .map((it) => state("watch", `Unusual ${words(it.sign)}`));
  return [
    tag("div.heading", tag("h1", routeName(route)), anomalies, tag("code.soft", matchText(own(view.routes, route)?.match))),
    traffic(view, pointed),
    gates(view, route),
    indexes(view),
    origin(view),
    incidents(view),
  ];
}

/** @type {(view: View, route: string) => Element} */
function gates(view, route) {
  const outcomes = own(view.outcomes, route) ?? {};
  const listed = view.gates.map((gate) => [
    [
      tag("span.badges", tag("b", gate.name), traits(gate).map((it) => tag("span.badge.unknown", it))),
      tag("small", PURPOSES[gate.kind](gate)),
      gate.adaptive && presentSize(view, gate.inherited ? "-" : route, gate),
    ],
    badges(own(outcomes, gate.name) ?? {}),
  ]);
  // Such as an operator's ban, another route's tag, or a gate of an earlier policy.
  const others = Object.entries(outcomes).filter(([name]) => !view.gates.some((gate) => gate.name === name));
  const rows = [...listed, ...others.map(([name, counts]) => [tag("b", name), badges(counts)])];
  return card("Gates", null, table(["", ".number"], rows, "This route has no gate."));
}

/** @type {(gate: Gate) => string[]} */
const traits = (gate) =>
  [gate.mode, gate.action, gate.inherited ? "site-wide" : ""].filter((it) => !["enforce", "refuse", ""].includes(it)).map(words);

/** @type {(view: View, route: string, gate: Gate) => Element} */
function presentSize(view, route, { name, adaptive }) {
  const size = view.sizes.find((it) => it.route === route && it.gate === name)?.size;
  const now = size === undefined ? "Not in use lately" : tag("b", `Now ${count(size)}`);
  return tag("small", now, ` · adapts by ${adaptive?.by}, down to ${count(adaptive?.min ?? 0)}`);
}

/** @param {View} view */
function indexes(view) {
  const rows = view.gates.flatMap((gate) => gate.index ?? []).map((name) => {
    const index = own(view.indexes, name), [level, text] = INDEX_STATES[index?.state ?? "not_loaded"];
    const facts = index && index.state !== "not_loaded" && [
      `About ${count(index.ids)} IDs`,
      `${percent(index.fill)} of its capacity`,
      `${(index.bytes / 2 ** 20).toFixed(1)} MiB`,
      index.follower === "following" ? "following its table" : `complete up to ${roughly(view.now_ms - index.watermark_ms)} ago`,
    ].join(" · ");
    const caveat = index?.loading_ms ? "Loading" : level === "good" && Number(index?.fill) > 1 && "Overfull";
    const now = caveat ? state("watch", caveat) : state(level, text);
    return [[tag("b", name), tag("small", facts || "It refuses nothing until it is loaded.")], now];
  });
  return rows.length > 0 && card("Existence index", null, table(["", ".number"], rows));
}

/** @type {(match: Match | null | undefined) => string} */
function matchText(match) {
  const { methods = [], hosts = [], path, prefix, regex } = match ?? {};
  const place = path ?? (prefix && `${prefix}…`) ?? (regex && `~ ${regex}`);
  return [[methods].flat().join(", "), [hosts].flat().join(", "), place].filter(Boolean).join(" ");
}

/** A route or a gate may be named "constructor". @type {<T>(record: Record<string, T>, name: string) => T | undefined} */
const own = (record, name) => (Object.hasOwn(record, name) ? record[name] : undefined);
