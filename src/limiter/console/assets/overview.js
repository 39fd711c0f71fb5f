// The first page: three answers, and then their evidence.

import { origin, traffic } from "./charts.js";
import { tag } from "./dom.js";
import { fleet } from "./fleet.js";
import { words } from "./format.js";
import { badges, card, gateLabel, meter, routeLink, state, table, toneOf, withCode } from "./parts.js";

/** @import {View} from "./api.js" */

const SHOWN_GATES = 15;
const CATCHES = /^(shadow_)?(refused|challenged|dropped|cache_only|tagged|banned)$/;

/** @type {(view: View, pointed: number | undefined) => Element[]} */
export function overview(view, pointed) {
  const answers = view.answers.map(({ question, level, headline, detail }) =>
    tag(`section.card.answer.${level}`, tag("h2", question), tag("strong", headline), tag("p", withCode(detail))));
  if (!view.has_redis) return [fleet(view)];
  return [
    tag("div.columns", answers),
    traffic(view, pointed),
    origin(view),
    tag("div.split", tag("div.stack", catches(view), anomalies(view)), fleet(view)),
  ];
}

/** @param {View} view */
function catches(view) {
  const gates = Object.entries(view.outcomes).flatMap(([route, gates]) =>
    Object.entries(gates).map(([gate, outcomes]) => {
      const caught = Object.entries(outcomes).filter(([outcome]) => CATCHES.test(outcome)).sort((a, b) => b[1] - a[1]);
      return { route, gate, caught, total: caught.reduce((sum, [, number]) => sum + number, 0) };
    }));
  const busy = gates.filter((it) => it.total).sort((a, b) => b.total - a.total);
  const rows = busy.slice(0, SHOWN_GATES).map(({ route, gate, caught, total }) => [
    gateLabel(route, gate),
    meter(total / busy[0].total, toneOf(caught[0][0])),
    badges(Object.fromEntries(caught)),
  ]);
  const note = busy.length > rows.length && `The busiest ${rows.length} of ${busy.length}`;
  return card("Which gate stopped what", note, table(["", ".share.wide", ".number"], rows, "No gate has stopped anything."));
}

/** @param {View} view */
function anomalies(view) {
  const rows = view.anomalies.map(({ route, sign }) => [routeLink(route), state("watch", `Unusual ${words(sign)}`)]);
  const otherwise = "None. Each route takes three days to learn what is usual.";
  return card("Anomalies", "Now", table(["", ".number"], rows, otherwise));
}
