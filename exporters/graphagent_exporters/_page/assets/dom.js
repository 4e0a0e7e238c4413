// Building and redrawing elements. Traces' text reaches the page only as text nodes and attribute
// values, never as markup.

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

const sum = (items, value) => items.reduce((total, item) => total + value(item), 0);
const largest = (items, value) => items.reduce((most, item) => Math.max(most, value(item)), 0);
const compared = (a, b) => (a < b ? -1 : a > b ? 1 : 0);

const EMPTY = "(empty)";

/** A trace's own text, on one line. */
const quoted = (text) =>
  html("bdi", { title: text.length > 16 && visible(text) }, visible(text) || EMPTY);
const paragraph = (text) => html("bdi.lines", {}, visible(text, "\t\r\n"));
const code = (text) => html("code", {}, paragraph(text));
const action = (label, onclick) => html("button.link", { type: "button", onclick }, label);
const badge = (tone, label) => html("span.badge", { "data-tone": tone }, label);
const note = (tone, ...children) => html("div.note", { "data-tone": tone }, children);
const remarks = (texts) => texts.map((text) => html("p.remark", {}, paragraph(text)));
const nothing = (...children) => html("p.empty", {}, children);
const listed = (items, between = ", ") => items.map((item, at) => [at > 0 && between, item]);
const option = (value, label = value) => html("option", { value }, visible(label));

/** Where there is no room, its middle gives way, since ids often differ only at one end. */
function idView(id) {
  const letters = [...visible(id)];
  if (letters.length <= 12) return quoted(id);
  const parts = [letters.slice(0, -6), letters.slice(-6)];
  const spans = parts.map((part) => html("span", {}, part.join("")));
  return html("bdi.id", { title: visible(id) }, spans);
}

/** Copies what `getText()` gives or promises. `navigator.clipboard` would need HTTPS. */
function copyButton(label, getText) {
  async function copy({ currentTarget: button }) {
    try {
      const text = await getText();
      const supply = (event) => {
        event.clipboardData.setData("text/plain", text);
        event.preventDefault();
      };
      document.addEventListener("copy", supply);
      const isCopied = document.execCommand("copy");
      document.removeEventListener("copy", supply);
      fill(button, isCopied ? "Copied" : "Not copied: try again");
    } catch (error) {
      fill(button, paragraph(`Not copied. ${error.message}`));
    }
  }
  const onblur = ({ target }) => fill(target, label);
  return html("button.link.copy", { type: "button", onclick: copy, onblur }, label);
}

function facts(pairs) {
  return pairs
    .filter(Boolean)
    .map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value)));
}

const drawnFrom = new WeakMap();

/** Calls `draw()` unless `holder` already shows `data`, and leaves the reader where they were. */
function redraw(holder, data, draw) {
  holder.closest(".stale")?.classList.remove("stale");
  const text = JSON.stringify(data);
  if (drawnFrom.get(holder) === text) return;
  drawnFrom.set(holder, text);
  const focused = holder.contains(document.activeElement) && finder(document.activeElement, holder);
  const opened = [...holder.querySelectorAll("details[open]")].map((each) => finder(each, holder));
  const scrolled = [holder, ...holder.querySelectorAll(".pane")]
    .filter((pane) => pane.scrollLeft || pane.scrollTop)
    .map((pane) => [finder(pane, holder), pane.scrollLeft, pane.scrollTop]);
  const pageAt = scrollY;
  draw();
  for (const find of opened) find()?.setAttribute("open", "");
  for (const [find, left, top] of scrolled) find()?.scrollTo(left, top);
  if (focused) focused()?.focus({ preventScroll: true });
  if (scrollY !== pageAt) scrollTo(scrollX, pageAt);
}

/** A function that finds `element` again, or else what has taken its `data-key` or its place. */
function finder(element, holder) {
  if (element === holder) return () => holder;
  const findParent = finder(element.parentElement, holder);
  const { key } = element.dataset;
  const at = [...element.parentElement.children].indexOf(element);
  return () => {
    if (element.isConnected) return element;
    const siblings = [...(findParent()?.children ?? [])];
    const keyed = key !== undefined && siblings.find((each) => each.dataset.key === key);
    return keyed || siblings[at];
  };
}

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
 * Fills `table`. A column is `{label, cell, number, hint, sort}`. Where it has a `sort`, its head
 * is a button that calls `order.onSort(column)`. `order` also has `by` and `descending`.
 */
function drawTable(table, columns, rows, { order, rowAttributes = () => ({}) } = {}) {
  columns = columns.filter(Boolean);
  const classOf = (column) => (column.number ? "number" : column.class);
  const head = (column) => {
    const isSorted = order && column.sort !== undefined && column.sort === order.by;
    const sorted = isSorted && (order.descending ? "descending" : "ascending");
    const attributes = { scope: "col", class: classOf(column), title: column.hint };
    const label =
      column.sort === undefined
        ? column.label
        : html("button", { type: "button", onclick: () => order.onSort(column) }, column.label);
    return html("th", { ...attributes, "aria-sort": sorted, "data-key": column.label }, label);
  };
  const cell = (row, column, at) => {
    const attributes = { class: classOf(column), scope: at === 0 && "row" };
    return html(at ? "td" : "th", attributes, column.cell(row));
  };
  const line = (row) =>
    html(
      "tr",
      rowAttributes(row),
      columns.map((column, at) => cell(row, column, at)),
    );
  fill(
    table,
    html("thead", {}, html("tr", {}, columns.map(head))),
    html("tbody", {}, rows.map(line)),
  );
}

/** Sorts `rows` by the `key(row)` of the column that `order` names, and fills `table` with them. */
function drawSortableTable(table, columns, rows, order, rowAttributes) {
  columns = columns.filter(Boolean).map((each) => ({ ...each, sort: each.key && each.label }));
  const onSort = (column) => {
    order.descending = column.sort === order.by ? !order.descending : Boolean(column.number);
    order.by = column.sort;
    showPage();
  };
  drawTable(table, columns, inOrder(rows, columns, order), {
    order: { ...order, onSort },
    rowAttributes,
  });
}

/** Rows with no value count as the least. */
function inOrder(rows, columns, { by, descending }) {
  const { key = () => 0 } = columns.find((column) => column?.label === by) ?? {};
  const natural = new Intl.Collator("en", { numeric: true }).compare;
  const compare = (a, b) =>
    typeof a === "string" ? natural(a, b) : compared(a ?? -Infinity, b ?? -Infinity);
  return rows.toSorted((a, b) => (descending ? -1 : 1) * compare(key(a), key(b)));
}
