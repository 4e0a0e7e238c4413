// Captured text and data, laid out for reading. Long parts are folded. Nothing in them can become
// markup, a link or an image.

const LONG_TEXT = { characters: 700, lines: 10 };
const MANY_MEMBERS = 12;

const isContainer = (value) => typeof value === "object" && value !== null;

/** Two stars next to a letter or a space, as in `2**3`, are no bold type. */
const MARKUP =
  /(`[^`\n]{1,500}`|(?<![\w*)\]])\*\*(?!\s)[^*\n]{1,500}(?<![\s,])\*\*(?![\w*(])|^#{1,6} .*)/m;

/** Whether the reader has asked for text as it was written, with no Markdown or JSON laid out. */
const isRaw = () => byId("raw").checked;

/** A model's Markdown: code, bold type and headings are styled, and the rest stays as written. */
function markdown(text) {
  const inline = (piece, at) => {
    if (at % 2 === 0) return paragraph(piece);
    if (piece.startsWith("`")) return html("code", {}, paragraph(piece.slice(1, -1)));
    return html("b", {}, paragraph(piece.replace(/^#+ |^\*\*|\*\*$/g, "")));
  };
  return text
    .split(/^```[^\n`]*\n?/m)
    .map((block, at) =>
      at % 2 ? html("pre", {}, paragraph(block.trimEnd())) : block.split(MARKUP).map(inline),
    );
}

function foldedText(text, draw = paragraph) {
  const start = text.slice(0, LONG_TEXT.characters).split("\n", LONG_TEXT.lines).join("\n");
  if (text.length - start.length < 100) return draw(text);
  const more = html("span.more", {}, `Show all ${whole(text.length)} characters`);
  const preview = html("span.preview", {}, paragraph(`${start.toWellFormed()}… `), more);
  const summary = html("summary", {}, preview, html("span.less", {}, "Show less"));
  return html("details.fold", {}, summary, draw(text));
}

const foldedPart = (label, ...children) =>
  html("details", {}, html("summary", {}, label), children);

/** JSON text as data. A number that would be rounded is kept as its digits. */
function opened(value) {
  if (typeof value !== "string" || isRaw() || !/^\s*[[{]/.test(value)) return value;
  const exact = (_, member, written) =>
    typeof member === "number" && written.source.length > 15 ? written.source : member;
  try {
    return JSON.parse(value, /[\d.]{16}/.test(value) ? exact : undefined);
  } catch {
    return value;
  }
}

/** `aside(pointer, value)` may give something to put beside a text or a number. */
function valueView(value, aside = () => null, pointer = "", depth = 0) {
  if (!isContainer(value)) {
    const isText = typeof value === "string" && value !== "";
    const shown = isText
      ? foldedText(value)
      : html("span.literal", {}, JSON.stringify(value ?? null));
    return [shown, aside(pointer, value)];
  }
  const members = Object.entries(value);
  if (!members.length || depth > 30) return paragraph(JSON.stringify(value));
  const row = ([key, member]) => {
    const inner = `${pointer}/${key.replaceAll("~", "~0").replaceAll("/", "~1")}`;
    return [quoted(key), valueView(member, aside, inner, depth + 1)];
  };
  const rows = (some) => html("dl.data", {}, facts(some.map(row)));
  const [first, rest] = [members.slice(0, MANY_MEMBERS), members.slice(MANY_MEMBERS)];
  const speaker = value.role ?? value.type;
  if (depth > 0 && typeof speaker === "string" && ("content" in value || "parts" in value))
    return foldedPart([html("b", {}, quoted(speaker)), " ", gistOf(value)], rows(members));
  if (rest.length < 4) return rows(members);
  return [rows(first), foldedPart(`${whole(rest.length)} more`, rows(rest))];
}

/** A line that stands for a message within a node's state. */
function gistOf({ content, parts, tool_calls: calls }) {
  const called = Array.isArray(calls) && calls.map((call) => call?.name ?? call?.function?.name);
  const said = content || parts || (called?.length ? `calls ${called.join(", ")}` : "");
  const text = typeof said === "string" ? said : JSON.stringify(said);
  return paragraph(text.length > 200 ? `${text.slice(0, 200).toWellFormed()}…` : text);
}

/** Unfolds `element`, marks it and where `value` stands in it, and brings it into view. */
function pointOut(element, value) {
  for (const other of document.querySelectorAll(".pointed")) other.classList.remove("pointed");
  element.classList.add("pointed");
  const wanted = String(value).toLowerCase();
  const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  const ranges = [];
  while (texts.nextNode()) {
    const node = texts.currentNode;
    const at = node.data.toLowerCase().indexOf(wanted);
    if (at < 0 || at + wanted.length > node.length || node.parentElement.closest("a, h4")) continue;
    const range = new Range();
    range.setStart(node, at);
    range.setEnd(node, at + wanted.length);
    ranges.push(range);
    for (let around = node.parentElement; around !== element; around = around.parentElement)
      if (around.matches("details")) around.open = true;
  }
  CSS.highlights?.set("origin", new Highlight(...ranges));
  element.tabIndex = -1;
  element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "nearest" });
}
