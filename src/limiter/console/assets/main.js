// Signs in, follows the address bar, and keeps the page fresh.

import { fetchView, isSignedIn, signIn, signOut } from "./api.js";
import { clients } from "./clients.js";
import { byId, element, show, tag } from "./dom.js";
import { clock } from "./format.js";
import { clearDesk, lookUp, openDesk } from "./lookup.js";
import { overview } from "./overview.js";
import { notice, state } from "./parts.js";
import { routeList, routePage } from "./routes.js";

/** @import {Content} from "./dom.js" */
/** @import {View} from "./api.js" */

/** Filters report once a second, and the two together stay under two. */
const REFRESH_MS = 600;
const PAGES = [["", "Overview"], ["routes", "Routes"], ["clients", "Clients"]];
const SPANS = [["5m", "5 min"], ["1h", "1 hour"], ["1d", "1 day"]];

/** @type {{site?: string, span: string}} */
const choice = { site: sessionStorage.getItem("site") ?? undefined, span: sessionStorage.getItem("span") ?? "5m" };
/** The last view, and the page that it was fetched for. @type {{view: View, page: string, subject?: string} | undefined} */
let latest;
/** Why the last refresh failed. */
let trouble = "";
/** The chart's step under the pointer. @type {number | undefined} */
let pointed;
/** A refresh that is overtaken is dropped. */
let refreshes = 0;
let timer = 0;

/** The page, and its route or address. */
function place() {
  const [, page = "", subject] = location.hash.split("/");
  try {
    return { page, subject: subject ? decodeURIComponent(subject) : undefined };
  } catch {
    return { page };
  }
}

async function refresh() {
  clearTimeout(timer);
  const turn = ++refreshes, { page, subject } = place();
  if (!isSignedIn()) return render();
  const view = await fetchView({ ...choice, route: page === "routes" ? subject : undefined }).catch((error) => error);
  if (turn !== refreshes) return;
  trouble = view instanceof Error ? view.message : "";
  if (!trouble) {
    const isNewClient = page === "clients" && (latest?.page !== page || latest.subject !== subject);
    if (isNewClient && subject) lookUp(view.site, subject);
    latest = { view, page, subject };
    // A namespace that appears later must not take this one's place.
    if (view.sites.length) choice.site = view.site;
  }
  if (!document.hidden) timer = setTimeout(refresh, REFRESH_MS);
  render();
}

function render() {
  byId("sign-in").hidden = isSignedIn();
  byId("console").hidden = !isSignedIn();
  if (!isSignedIn()) {
    latest = undefined;
    clearDesk();
  }
  const view = latest?.view, { page } = latest ?? place();
  document.title = [view?.answers[0].level === "bad" && "Under attack", view?.site, "nilgate"].filter(Boolean).join(" · ");
  document.body.classList.toggle("stale", Boolean(trouble));
  byId("desk").hidden = page !== "clients" || !view?.has_redis || Boolean(view.obstacle);
  show(byId("tabs"), PAGES.map(([name, label]) =>
    element("a", { href: `#/${name}`, "aria-current": name === page && "page" }, label)));
  show(byId("controls"), controls(view));
  show(byId("notices"), notices(view, page));
  show(byId("page"), latest && content(latest));
}

/** @type {(shown: {view: View, page: string, subject?: string}) => Content} */
function content({ view, page, subject }) {
  if (view.has_redis && page === "clients") return clients(view);
  if (view.has_redis && page === "routes") return subject ? routePage(view, subject, pointed) : routeList(view);
  return overview(view, pointed);
}

/** @type {(view: View | undefined) => Content} */
function controls(view) {
  const sites = [...new Set(view ? [...view.sites, view.site] : [])];
  return [
    trouble ? state("bad", "Offline") : view ? state("good", "Live") : state("unknown", "Loading"),
    sites.length > 1 && element("select", { name: "site", "aria-label": "Site" },
      sites.map((site) => element("option", { selected: site === view?.site }, site))),
    tag("span.joined", SPANS.map(([span, label]) =>
      element("button.soft", { name: "span", value: span, "aria-pressed": String(span === choice.span) }, label))),
  ];
}

/** @type {(view: View | undefined, page: string) => Content} */
function notices(view, page) {
  if (trouble) return notice("bad", view ? `${trouble} These figures are from ${clock(view.now_ms)}.` : trouble);
  if (!view) return null;
  if (!view.has_redis) {
    return notice("bad", "Redis does not answer this limiter, so there are no figures. " +
      "Envoys that get no verdict apply `on_failure`, and report their counts once Redis is back.");
  }
  if (!view.envoys.length) {
    return notice("unknown", "No Envoy has announced itself. " +
      "One does so within seconds, once its policy has a `limiter` and a `mode` other than off.");
  }
  return page === "clients" && view.obstacle && notice("watch", `Clients cannot be looked up. ${view.obstacle}`);
}

/** @type {(name: "site" | "span", value: string) => void} */
function choose(name, value) {
  sessionStorage.setItem(name, (choice[name] = value));
  if (name === "site") clearDesk();
  pointed = undefined;
  refresh();
}

/** @type {(token: string, operator: string) => Promise<void>} */
async function enter(token, operator) {
  show(byId("sign-in-error"), await signIn(token, operator).then(() => "", (error) => error.message));
  refresh();
}

function navigate() {
  // The link that the demo prints. A fragment reaches no server, and this takes it out of the tab's history.
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) history.replaceState(null, "", "#/");
  pointed = undefined;
  scrollTo(0, 0);
  return token ? enter(token, "") : refresh();
}

/** @param {any} event */
function point({ target }) {
  const step = target.dataset?.step && Number(target.dataset.step);
  if (step === pointed) return;
  pointed = step;
  render();
}

byId("sign-in").addEventListener("submit", (/** @type {any} */ event) => {
  event.preventDefault();
  const { token, operator } = event.target.elements;
  enter(token.value.trim(), operator.value.trim());
  token.value = "";
});
byId("sign-out").addEventListener("click", () => {
  signOut();
  refresh();
});
byId("controls").addEventListener("click", (/** @type {any} */ { target }) => {
  if (target.name === "span") choose("span", target.value);
});
byId("controls").addEventListener("change", (/** @type {any} */ { target }) => choose("site", target.value));
document.addEventListener("pointerover", point);
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", navigate);
openDesk(() => latest?.view.site ?? "");
navigate();
