// The address holds all that the page shows, so that a link, Back and a reload each bring it back.

const VIEWS = ["runs", "flow", "compare", "trends"];
const FILTER_KEYS = ["find", "search", "flow", "cause", "trace", "id"];

/** `where` is a list. Every other value is text, or undefined. */
function readAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const view = VIEWS.includes(given.get("view")) ? given.get("view") : "runs";
  return { ...Object.fromEntries(given), view, where: given.getAll("where") };
}

/** The present address with some values changed. Null removes one. */
function addressWith(changes) {
  const pairs = Object.entries({ ...readAddress(), ...changes }).flatMap(([key, value]) =>
    [value].flat().flatMap((each) => (isPresent(each) ? [[key, each]] : [])),
  );
  return `#${new URLSearchParams(pairs)}`;
}

/** With `replace`, Back does not stop at the present address. */
function go(changes, { replace = false } = {}) {
  const next = addressWith(changes);
  if (next !== location.hash) history[replace ? "replaceState" : "pushState"](null, "", next);
  return showPage();
}

/** Its address is made afresh when it is used, since the rest of the page's may have changed. */
function pointTo(anchor, changes) {
  const update = () => (anchor.href = addressWith(changes));
  anchor.onpointerenter = anchor.onfocus = anchor.oncontextmenu = update;
  anchor.onclick = (event) => {
    event.stopPropagation();
    if (event.ctrlKey || event.metaKey || event.shiftKey) return void update();
    event.preventDefault();
    go(changes);
  };
  update();
  return anchor;
}

const link = (changes, ...children) => pointTo(html("a.link", {}, children), changes);

const OUT_OF_RUN = { run: null, step: null, tab: null };
const FIRST_PAGE = { page: null, until: null };
const toRun = (run, step = null) => ({ run, step, tab: step !== null && "step" });
const toList = (changes) => ({ view: "runs", ...OUT_OF_RUN, ...FIRST_PAGE, ...changes });
const andWhere = (...conditions) => [...new Set([...readAddress().where, ...conditions])];

/** A link to the runs that match the filter and also a condition, if the source can list them. */
function narrowingLink(condition, ...children) {
  if (!source.canList(condition)) return html("span", {}, children);
  const changes = {
    ...toList(),
    get where() {
      return andWhere(condition);
    },
  };
  return link(changes, children);
}

/** `FIELD=VALUE`, with quotes round a value that would otherwise be misread. */
const equalTo = (field, value) =>
  /^[\s"'=<>]|\s$/.test(value) ? `${field}="${value}"` : `${field}=${value}`;

/** What a source takes as a filter. */
function filterOf(address) {
  const filter = { where: address.where };
  for (const key of FILTER_KEYS) if (address[key] !== undefined) filter[key] = address[key];
  if (filter.cause !== undefined) filter.cause = causeIn(filter.cause);
  return filter;
}

/** An error's `[node, service, type, message]`. */
function causeIn(text) {
  try {
    const [node, service, type, message] = JSON.parse(text);
    if ([node, type, message].every((each) => each.at)) return [node, service, type, message];
  } catch {
    // Said below.
  }
  throw new Error("the address is cut short in the error that it names");
}

const isFiltered = (filter) =>
  filter.where.length > 0 || FILTER_KEYS.some((key) => key !== "flow" && key in filter);
