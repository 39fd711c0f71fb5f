// The health of the Envoys, the limiters and Redis.

import { tag } from "./dom.js";
import { count, percent, plural, ratio, requests, roughly } from "./format.js";
import { card, state, table } from "./parts.js";

/** @import {Content} from "./dom.js" */
/** @import {Envoy, Limiter, Shards, View} from "./api.js" */

/** Of each kind. Those that need attention come first. */
const SHOWN = 12;
const BY_URGENCY = ["bad", "watch", "good", "unknown"];
const DIGEST_LETTERS = 8;

/** @typedef {{name: Content, note: Content, state: Element}} Member */

/** @param {View} view */
export function fleet(view) {
  const isLive = (/** @type {{seen_ms: number}} */ it) => view.now_ms - it.seen_ms < view.silence_ms;
  const silence = (/** @type {{seen_ms: number}} */ it) =>
    !isLive(it) && state("unknown", `Silent for ${roughly(view.now_ms - it.seen_ms)}`);
  /** @type {(it: Envoy) => Member} */
  const envoy = (it) => ({
    name: [`Envoy ${it.name} `, tag("span.soft", `#${it.id.slice(0, 4)}`)],
    note: [`${it.address} · v${it.version} · policy `, tag("code", it.policy.slice(0, DIGEST_LETTERS))],
    state: silence(it) ||
      (view.policy && it.policy !== view.policy ? state("watch", "Another policy") : state("good", "Reporting")),
  });
  /** @type {(it: Limiter, at: number) => Member} */
  const limiter = (it, at) => ({
    name: `Limiter ${it.name}`,
    note: `v${it.version}${at ? "" : " · serves this page"}`,
    state: silence(it) ||
      (it.draining ? state("watch", "Draining") : isWhole(it.shards) ? state("good", "Ready") : state("bad", "Lacks Redis")),
  });
  const rows = [view.envoys.map(envoy), view.limiters.map(limiter), [redis(view.limiters[0].shards)]].flatMap(listed);
  const [envoys, limiters] = [view.envoys, view.limiters].map((all) => all.filter(isLive).length);
  const unanswered = view.totals.no_verdict > 0 &&
    tag("p.empty", `${plural(view.totals.no_verdict, "request")} got no verdict from a limiter.`);
  const { waited, held } = view.totals;
  const waiting = requests(view.totals) > 0 && tag("p.empty",
    `${percent(ratio(waited, requests(view.totals)))} of requests waited for a limiter.`,
    held > 0 && ` ${count(held)} also waited for the other Envoys.`);
  const note = view.has_redis && `${plural(envoys, "Envoy")} · ${plural(limiters, "limiter")}`;
  return card("Fleet", note, table(["", ".number"], rows), waiting, unanswered);
}

/** @type {(shards: Shards) => boolean} */
const isWhole = ({ up, full, down }) => up + full > 0 && !down;

/** @type {(shards: Shards) => Member} */
function redis(shards) {
  const { up, full, down } = shards;
  const trouble = up + full ? (down ? `${plural(down, "shard")} down` : full && "Out of memory") : "Down";
  return {
    name: "Redis",
    note: plural(Math.max(1, up + full + down), "shard"),
    state: trouble ? state("bad", trouble) : state("good", "Up"),
  };
}

/** @type {(members: Member[]) => Content[][]} */
function listed(members) {
  const urgency = (/** @type {Member} */ it) => BY_URGENCY.findIndex((level) => it.state.classList.contains(level));
  const shown = members.sort((a, b) => urgency(a) - urgency(b)).slice(0, SHOWN);
  const rest = members.length > SHOWN ? [[tag("small", `and ${count(members.length - SHOWN)} more`), ""]] : [];
  return [...shown.map((it) => [[it.name, tag("small", it.note)], it.state]), ...rest];
}
