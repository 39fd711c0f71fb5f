// Builds elements. A string only ever becomes a text node or an attribute's value, so it cannot become markup.

/** @typedef {Node | string | false | null | undefined | Content[]} Content */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

const HAS_MOUSE = matchMedia("(hover: hover)");
const SVG_TAGS = new Set(["svg", "g", "rect", "path"]);

/**
 * @param {string} selector A tag and its classes, as in "p.soft".
 * @param {Attributes} attributes Those that are false or undefined are left out.
 * @param {...Content} content
 * @returns {Element}
 */
export function element(selector, attributes, ...content) {
  const [tag, ...classes] = selector.split(".");
  const made = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  made.classList.add(...classes.filter(Boolean));
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) made.setAttribute(name, String(value));
  }
  made.append(...nodes(content));
  return made;
}

/** @type {(selector: string, ...content: Content[]) => Element} */
export const tag = (selector, ...content) => element(selector, {}, ...content);

/** @type {(id: string) => any} */
export const byId = (id) => document.getElementById(id);

/**
 * Gives `parent` this content. It changes only what differs, so that a refresh keeps focus, selection and clicks.
 * @param {Node} parent
 * @param {...Content} content
 */
export function show(parent, ...content) {
  const wanted = nodes(content);
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
  wanted.forEach((next, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.appendChild(next);
    else if (old.nodeName !== next.nodeName) old.replaceWith(next);
    else if (old instanceof Element && next instanceof Element) update(old, next);
    else if (old.nodeValue !== next.nodeValue) old.nodeValue = next.nodeValue;
  });
}

/** @type {(old: Element, next: Element) => void} */
function update(old, next) {
  // A list that moves under the mouse cannot be read or clicked.
  const list = old.getAttribute("data-steady");
  if (list && list === next.getAttribute("data-steady") && old.matches(":hover") && HAS_MOUSE.matches) return;
  for (const name of old.getAttributeNames()) {
    if (!next.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  show(old, ...next.childNodes);
}

/** @type {(content: Content) => Node[]} */
function nodes(content) {
  if (Array.isArray(content)) return content.flatMap(nodes);
  if (!content) return [];
  return [content instanceof Node ? content : document.createTextNode(content)];
}
