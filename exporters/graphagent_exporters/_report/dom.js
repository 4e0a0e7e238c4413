// Building elements and wording values. Traces' text reaches the page only as text nodes and
// attribute values, never as markup.

const byId = (id) => document.getElementById(id);

/** `html("td.number", {title}, child, ...)`. What is null or false is left out. */
const html = (...parts) => build("http://www.w3.org/1999/xhtml", ...parts);
const svg = (...parts) => build("http://www.w3.org/2000/svg", ...parts);

function build(namespace, selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (!isPresent(value)) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else element.setAttribute(name, value);
  }
  if (classes.length) element.classList.add(...classes);
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(isPresent));
  return element;
}

const isPresent = (value) => value !== null && value !== undefined && value !== false;

/** Spells out characters that are invisible, or that would reorder the text around them. */
function visible(text, keep = "") {
  const hidden = /[\p{Cc}\p{Cs}\u200b\u2028-\u202e\u2066-\u2069\ufeff]/gu;
  const spell = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replace(hidden, (character) =>
    keep.includes(character) ? character : spell(character),
  );
}

const EMPTY = "(empty)";

/** A trace's own text, on one line. */
const quoted = (text) =>
  html("bdi", { title: text.length > 16 && visible(text) }, visible(text) || EMPTY);
const paragraph = (text) => html("bdi.lines", {}, visible(text, "\t\r\n"));
const action = (label, onclick) => html("button.link", { type: "button", onclick }, label);
const badge = (tone, label) => html("span.badge", { "data-tone": tone }, label);

const whole = new Intl.NumberFormat("en-US").format;
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
const threeDigits = (value) => Number(value.toPrecision(3));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const dollars = (value) => (value >= 0.1 ? cents(value) : `$${threeDigits(value)}`);

function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${Number((share * 100).toFixed(share < 0.1 || share > 0.99 ? 1 : 0))}%`;
}

function duration(seconds) {
  if (seconds === null) return "–";
  if (seconds === 0) return "0";
  const units = [
    ["µs", 1e-6],
    ["ms", 1e-3],
    ["s", 1],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) / size < 999.5) ?? ["h", 3600];
  return `${threeDigits(seconds / size)} ${unit}`;
}

/** Local time, as 2026-03-01 09:00:00. */
const moment = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" }).format;

/** Calls `draw(width)` now, if the element is shown, and whenever its width changes. */
function onWidth(element, draw) {
  let drawnAt = 0;
  const check = () => {
    const width = element.clientWidth;
    if (width && width !== drawnAt) draw((drawnAt = width));
  };
  new ResizeObserver(() => requestAnimationFrame(check)).observe(element);
  check();
}

/** Scrolls `pane`, and not the page, until `element` shows. */
function reveal(element, pane, headroom = 8) {
  const inner = element.getBoundingClientRect();
  const outer = pane.getBoundingClientRect();
  const shift = (before, after) => (before < 0 ? before : Math.max(0, Math.min(after, before)));
  pane.scrollBy(
    shift(inner.left - outer.left, inner.right - outer.left - pane.clientWidth),
    shift(inner.top - outer.top - headroom, inner.bottom - outer.top - pane.clientHeight),
  );
}

/** The position to which a key moves in a list, or undefined if it is not a key that moves. */
function moved(key, at, length) {
  const moves = {
    ArrowDown: 1,
    ArrowUp: -1,
    PageDown: 10,
    PageUp: -10,
    End: length,
    Home: -length,
  };
  return key in moves ? Math.max(0, Math.min(length - 1, at + moves[key])) : undefined;
}

/**
 * Gives `table` a head whose buttons sort it. A column is `{label, key, number, hint}`. Calls
 * `onSort()` after a change, and returns a function that sorts rows in the chosen order.
 */
function sortableHead(table, columns, chosen, onSort) {
  let direction = -1;
  const mark = () => {
    const order = direction > 0 ? "ascending" : "descending";
    columns.forEach((column, at) => (cells[at].ariaSort = column === chosen ? order : null));
  };
  const cells = columns.map((column) => {
    const onclick = () => {
      direction = column === chosen ? -direction : column.number ? -1 : 1;
      chosen = column;
      mark();
      onSort();
    };
    const label = column.key
      ? html("button", { type: "button", onclick }, column.label)
      : column.label;
    return html(
      "th",
      { scope: "col", class: column.number && "number", title: column.hint },
      label,
    );
  });
  mark();
  fill(table.createTHead(), html("tr", {}, cells));
  return (rows) =>
    rows.toSorted((a, b) => {
      const [first, second] = [chosen.key(a) ?? -1, chosen.key(b) ?? -1];
      return direction * (first < second ? -1 : first > second ? 1 : 0);
    });
}
