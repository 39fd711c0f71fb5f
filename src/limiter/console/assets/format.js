// Numbers and times, as people read them.

/** @import {Totals} from "./api.js" */

export const NONE = "–";

const WHOLE = new Intl.NumberFormat("en");
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const SHARE = new Intl.NumberFormat("en", { style: "percent", maximumFractionDigits: 1 });
/** @type {[number, string][]} */
const UNITS = [[86_400_000, "d"], [3_600_000, "h"], [60_000, "min"], [1000, "s"], [1, "ms"]];

export const count = WHOLE.format;
export const short = SHORT.format;

/** @type {(number: number, noun: string) => string} */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @type {(part: number, whole: number) => number | null} */
export const ratio = (part, whole) => (whole ? Math.min(part / whole, 1) : null);

/** @type {(share: number | null) => string} */
export const percent = (share) => (share === null ? NONE : share > 0 && share < 0.001 ? "<0.1%" : SHARE.format(share));

/** @type {(ms: number | null) => string} */
export function latency(ms) {
  if (ms === null) return NONE;
  return ms < 1 ? "<1 ms" : ms < 1000 ? `${Math.round(ms)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

/** A length from a policy, exactly. @type {(ms: number) => string} */
export function length(ms) {
  const [size, unit] = UNITS.find(([size]) => ms % size === 0) ?? [1, "ms"];
  return `${ms / size}\u00a0${unit}`;
}

/** @type {(ms: number) => string} */
export function roughly(ms) {
  const [size, unit] = UNITS.slice(0, -1).find(([size]) => ms >= 2 * size) ?? [1000, "s"];
  return `${Math.max(0, Math.round(ms / size))}\u00a0${unit}`;
}

/** In the browser's time zone. @type {(ms: number, withSeconds?: boolean) => string} */
export const clock = (ms, withSeconds = true) =>
  new Date(ms).toLocaleTimeString("en-GB", { timeStyle: withSeconds ? "medium" : "short" });

/** @type {(time: string) => string} */
export const moment = (time) => new Date(time).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "medium" });

/** An IPv6 subscriber is known by its /64. @type {(address: string) => string} */
export function client(address) {
  if (!address.includes(":") || address.includes("/")) return address;
  const [head, tail = []] = address.split("::").map((half) => half.split(":").filter(Boolean));
  const groups = [...head, ...Array(8 - head.length - tail.length).fill("0"), ...tail];
  return `${groups.slice(0, 4).join(":").replace(/(^|:)0(:0)*$/, "")}::/64`;
}

/** @type {(code: string) => string} */
export const words = (code) => code.replaceAll("_", " ");

/** @type {(totals: Totals) => number} */
export const stopped = (totals) => totals.refused + totals.challenged + totals.dropped;

/** @type {(totals: Totals) => number} */
export const requests = (totals) => totals.passed + stopped(totals);
