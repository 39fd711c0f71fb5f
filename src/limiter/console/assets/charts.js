// Traffic and the origin's health over time, for the site or for one route.

import { element, tag } from "./dom.js";
import { clock, count, latency, percent, plural, ratio, requests, short } from "./format.js";
import { card } from "./parts.js";

/** @import {Totals, View} from "./api.js" */

const HEIGHT = 100;
const MANY_EMPTY = 0.02;
const MANY_ERRORS = 0.05;
/** From the bottom of a bar up. @type {[string, (totals: Totals) => number][]} */
const STACK = [
  ["passed", (it) => it.passed],
  ["challenged", (it) => it.challenged],
  ["refused", (it) => it.refused + it.dropped],
];

/**
 * @param {View} view
 * @param {number | undefined} pointed The step under the pointer.
 */
export function traffic(view, pointed) {
  const { totals } = view;
  const share = (/** @type {number} */ part) => percent(ratio(part, requests(totals)));
  /** @type {(name: "passed" | "refused" | "challenged" | "tagged", label: string, note: string) => Element} */
  const figure = (name, label, note) =>
    tag("div", tag(`span.key.${name}`, label), element("span.figure", { id: name }, count(totals[name])), tag("small", note));
  const figures = tag("div.figures",
    figure("passed", "Passed", share(totals.passed)),
    figure("refused", "Refused", [
      share(totals.refused),
      totals.dropped && `${count(totals.dropped)} more dropped`,
      totals.banned && plural(totals.banned, "ban"),
    ].filter(Boolean).join(" · ")),
    figure("challenged", "Challenged", share(totals.challenged)),
    figure("tagged", "Clients tagged", `${count(totals.cache_only)} kept to the cache`),
  );
  const note = pointed === undefined || !view.points[pointed] ? plural(requests(totals), "request") : readout(view, pointed);
  return card("Traffic", note, figures, bars(view, pointed));
}

/** @type {(view: View, step: number) => string} */
function readout(view, step) {
  const point = view.points[step];
  const amounts = [...STACK.map(([name, amount]) => `${count(amount(point))} ${name}`), `${count(point.tagged)} tagged`];
  return `${timeOf(view, step)} to ${timeOf(view, step + 1)}: ${amounts.join(" · ")}`;
}

/** @param {View} view */
export function origin({ totals, points }) {
  const empty = (/** @type {Totals} */ it) => ratio(it.empty, it.passed);
  const errors = (/** @type {Totals} */ it) => ratio(it.errors, it.timed);
  /** @type {(title: string, figure: string, tone: string, trend: Element, note: string) => Element} */
  const gauge = (title, figure, tone, trend, note) =>
    tag("section.card.gauge", tag("h2", title), tag(`span.figure.${tone}`, figure), trend, tag("small", note));
  return tag("div.columns",
    gauge("Empty results", percent(empty(totals)), Number(empty(totals)) > MANY_EMPTY ? "watch" : "",
      spark(points.map(empty), MANY_EMPTY), `${count(totals.empty)} of the requests that passed`),
    gauge("Origin latency", latency(totals.p95_ms), "",
      spark(points.map((it) => it.p95_ms), 10), `95th percentile · median ${latency(totals.median_ms)}`),
    gauge("Origin errors", percent(errors(totals)), Number(errors(totals)) > MANY_ERRORS ? "bad" : "",
      spark(points.map(errors), MANY_ERRORS), `5xx in a sample of ${plural(totals.timed, "request")}`),
  );
}

/** @type {(view: View, pointed: number | undefined) => Element} */
function bars(view, pointed) {
  const { points } = view, seconds = view.step_ms / 1000;
  const top = roundUp(Math.max(...points.map(requests)) / seconds || 1);
  const columns = points.map((point, at) => {
    let y = HEIGHT;
    const pieces = STACK.map(([tone, amount]) => {
      const height = amount(point) && Math.max(0.6, (HEIGHT * amount(point)) / seconds / top);
      return element(`rect.${tone}`, { x: at + 0.12, width: 0.76, y: (y -= height), height });
    });
    const column = { x: at, width: 1, height: HEIGHT, "data-step": at };
    return tag("g", pieces, element(at === pointed ? "rect.column.pointed" : "rect.column", column));
  });
  const rules = [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${points.length}`).join("");
  const tags = points.map((point, at) => (point.tagged ? `M${at + 0.5} -5h0` : "")).join("");
  return tag("div.chart",
    tag("div.scale", [top, top / 2, 0].map((rate) => tag("span", rate ? `${short(rate)}/s` : "0"))),
    plot("svg", points.length, { role: "img", "aria-label": "Requests a second" },
      element("path.rule", { d: rules }), element("path.dots", { d: tags }), columns),
    tag("div.times", [0, 1, 2].map((third) => tag("span", timeOf(view, (third * points.length) / 3))), tag("span", "now")),
  );
}

/** `least` keeps noise from filling the height. @type {(values: (number | null)[], least: number) => Element} */
function spark(values, least) {
  const top = Math.max(least, ...values.map(Number));
  const steps = values.map((value, at) =>
    value === null ? "" : `${(values[at - 1] ?? null) === null ? "M" : "L"}${at} ${HEIGHT * (1 - value / top)}h0`);
  return plot("svg.spark.passed", values.length - 1, { "aria-hidden": true },
    element("path.rule", { d: `M0 ${HEIGHT}H${values.length - 1}` }), element("path.trace", { d: steps.join("") }));
}

/** @type {(selector: string, width: number, attributes: object, ...content: (Element | Element[])[]) => Element} */
const plot = (selector, width, attributes, ...content) =>
  element(selector, { viewBox: `0 0 ${width} ${HEIGHT}`, preserveAspectRatio: "none", ...attributes }, content);

/** @type {(view: View, step: number) => string} */
const timeOf = (view, step) => clock(view.start_ms + step * view.step_ms, view.step_ms < 60_000);

/** To a number whose half is round too. @type {(number: number) => number} */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return power * ([1, 2, 3, 4, 6, 8].find((factor) => factor * power >= number) ?? 10);
}
