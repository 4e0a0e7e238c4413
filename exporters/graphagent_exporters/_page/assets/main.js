// Starts the page, shows what the address names, and keeps a live page up to date.

const POLL_MS = 400;
const SLOW_ANSWER_MS = 5000;
const SILENCE_MS = 3000;
const VIEW_SHOWERS = {
  runs: showRunsView,
  flow: showFlowView,
  compare: showCompareView,
  trends: showTrendsView,
};

/** Thrown into a drawing that a later one has replaced, so that old answers are never shown. */
class Overtaken extends Error {}

/** Replaces the address. Throw what this gives, to end the drawing of the old one. */
function leaveFor(changes) {
  go(changes, { replace: true });
  return new Overtaken();
}

/** Gives `fallback` in place of a refused answer. */
const orElse = (fallback) => (error) => {
  if (error instanceof Overtaken) throw error;
  return fallback;
};

/** Says in `holder` why a question was refused, and leaves the rest of its view standing. */
const showRefusalIn = (holder) => (error) => {
  if (error instanceof Overtaken || error instanceof TypeError || error.isOffline) throw error;
  redraw(holder, error.message, () => fill(holder, note("quiet", paragraph(error.message))));
};

/**
 * `isRefresh` says that the address is the one on show, and only the runs may have changed.
 * `refusal` is why typed text was not taken, which stands until the address changes.
 */
const page = { drawings: 0, isBusy: false, isBehind: false, isRefresh: false, state: {} };
const answers = new Map();

/**
 * An answer stands until the runs change. One that `isSlow` to work out stands a little longer,
 * and the page then knows that it is behind.
 */
function remembered(name, question, { isSlow = false } = {}) {
  const key = JSON.stringify([name, question]);
  const known = answers.get(key);
  const isCurrent = known && known.version === page.state.version;
  if (isCurrent || (known && isSlow && Date.now() < known.until)) {
    page.isBehind ||= !isCurrent;
    return known.answer;
  }
  const entry = { answer: source.ask(name, question), version: page.state.version };
  entry.until = Date.now() + SLOW_ANSWER_MS;
  entry.answer.catch(() => answers.delete(key));
  if (answers.size > 100) answers.clear();
  answers.set(key, entry);
  return entry.answer;
}

function showProblem(error) {
  redraw(byId("problem"), error?.message ?? null, () =>
    fill(byId("problem"), error && note("failed", paragraph(error.message))),
  );
}

/** Until it is redrawn, each answer to the last address is dimmed. */
function markWork(isWorking) {
  document.body.classList.toggle("working", isWorking);
  for (const part of document.querySelectorAll("[data-answer]"))
    part.classList.toggle("stale", isWorking);
}

async function showPage({ isReturn = false } = {}) {
  const drawing = ++page.drawings;
  const ask = async (...question) => {
    const answer = await remembered(...question).catch((error) => error);
    if (drawing !== page.drawings) throw new Overtaken();
    if (answer instanceof Error) throw answer;
    return answer;
  };
  const [address, { hash }] = [readAddress(), location];
  Object.assign(page, { isBusy: true, isBehind: false, isRefresh: hash === page.hash, isReturn });
  document.body.ariaBusy = true;
  if (!page.isRefresh) page.hash = page.refusal = null;
  markWork(!page.isRefresh);
  try {
    showProblem(page.refusal ?? (page.state.fault && new Error(page.state.fault)));
    showChips(address);
    for (const anchor of document.querySelectorAll("nav a"))
      anchor.ariaCurrent = anchor.dataset.view === address.view ? "page" : null;
    await (address.run === undefined ? showView(address, ask) : showOneRun(address, ask));
    page.hash = hash;
  } catch (error) {
    if (error instanceof Overtaken) return;
    showProblem(error);
    // What is on show answers another address, unless the server has only gone away.
    if (!(error.isOffline && page.isRefresh)) enter(null);
    if (error instanceof TypeError) reportError(error);
  }
  markWork(false);
  page.isBusy = false;
  document.body.ariaBusy = false;
}

async function showOneRun(address, ask) {
  // The run is fetched before the view changes, so that the last one never shows in its place.
  if (openRun.id !== address.run) {
    const found = await ask("run", { run: address.run });
    const id = found?.row.id.toWellFormed() ?? address.run;
    if (id !== address.run) throw leaveFor({ run: id });
  }
  redraw(byId("notes"), null, () => fill(byId("notes")));
  const hasMoved = page.place !== `run ${address.run}`;
  enter("run", `run ${address.run}`);
  const shown = showRunView(address, ask);
  if (hasMoved) byId("run-title").focus({ preventScroll: true });
  await shown;
}

async function showView(address, ask) {
  const { view } = address;
  // A file's figures are of all its runs, so only its list can be narrowed.
  const isFiltering = source.isLive || view === "runs";
  const hasFlows = source.isLive || view !== "trends";
  const filter = isFiltering ? filterOf(address) : { where: [], flow: address.flow };
  const counts = { filter, limit: 0, for_figures: view !== "compare" };
  const list = await ask("runs", view === "runs" ? listQuestion(address) : counts);
  if (list.isSearching) {
    answers.clear();
    page.isBehind = true;
  }
  const needsOneFlow = view === "flow" || view === "compare";
  const flow = address.flow ?? (needsOneFlow ? list.flows[0]?.[0] : undefined);
  showFlowChoice(list.flows, flow, !needsOneFlow);
  byId("flow-choice").hidden ||= !hasFlows;
  byId("filter-bar").classList.toggle("flows-only", !isFiltering);
  const isEmpty = !list.count && !list.isSearching;
  redraw(byId("notes"), [isEmpty && [filter, list.hints, page.state], list.notes], () =>
    fill(byId("notes"), isEmpty && note("quiet", whyEmpty(filter, list)), remarks(list.notes)),
  );
  document.title = `${view[0].toUpperCase()}${view.slice(1)} · GraphAgent`;
  const isShown = list.count > 0 || view === "runs";
  const place = JSON.stringify([view, isShown, filter, address.page]);
  const visit = enter(isShown ? view : null, place);
  if (!isShown) return;
  const shown = VIEW_SHOWERS[view](address, ask, { ...list, filter: { ...filter, flow } });
  if (visit) resume(visit);
  await shown;
  if (visit && document.activeElement === document.body) resume(visit);
  // Answers that were given while a search went on are already out of date.
  if (list.isSearching) answers.clear();
}

function whyEmpty(filter, { hints }) {
  const { progress, place, command } = page.state;
  if (isPresent(progress)) return "Reading the runs…";
  if (hints.length || isFiltered(filter) || filter.flow !== undefined)
    return paragraph(`${["No run matches", ...hints].join("; ")}.`);
  const empty = ["There are no runs yet in ", code(place ?? ""), "."];
  if (!command) return empty;
  const address = new URL(".", location).href.replace(/\/$/, "");
  return [
    empty,
    " They will appear here as you record them:",
    html(
      "pre",
      {},
      paragraph(command),
      " ",
      copyButton("Copy", () => command),
    ),
    html("p.remark", {}, "Or send OTLP to ", code(address), "."),
  ];
}

function showStatus(tone, text) {
  redraw(byId("status"), text, () => fill(byId("status"), badge(tone, text)));
}

/** Follows the server. While the pointer is down, nothing moves under it. */
async function poll() {
  const isHeld = () => document.querySelector("main:active") !== null;
  const silence = setTimeout(showStatus, SILENCE_MS, "warning", "Not answering");
  try {
    const state = await source.ask("state");
    const { progress } = state;
    showStatus("ok", progress === null ? "Live" : `Reading ${percent(progress)}`);
    const hasChanged = JSON.stringify(state) !== JSON.stringify(page.state);
    if ((hasChanged || page.isBehind) && !page.isBusy && !isHeld() && !document.hidden) {
      page.state = state;
      showPage();
    }
  } catch {
    showStatus("failed", "Offline");
    page.isBehind = true;
    answers.clear(); // a server that starts again counts its versions afresh
  }
  clearTimeout(silence);
  setTimeout(poll, POLL_MS);
}

function startTheme() {
  const { dataset } = document.documentElement;
  const remember = (theme) => {
    try {
      if (theme) localStorage.graphagentTheme = theme;
      return localStorage.graphagentTheme;
    } catch {
      return theme; // a browser may deny a file its storage
    }
  };
  if (remember()) dataset.theme = remember();
  byId("theme").addEventListener("click", () => {
    const systems = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    dataset.theme = remember((dataset.theme ?? systems) === "dark" ? "light" : "dark");
  });
}

for (const anchor of document.querySelectorAll("nav a"))
  pointTo(anchor, { view: anchor.dataset.view, ...OUT_OF_RUN });
pointTo(byId("back"), OUT_OF_RUN);
fill(byId("zone"), `Times are in ${READERS_ZONE}`);
startTheme();
startFilterBar();
startRunList();
startWhatIf();
startCompare();
startTrends();
startRunView();

addEventListener("popstate", () => showPage({ isReturn: true }));
addEventListener("keydown", async (event) => {
  if (event.ctrlKey || event.metaKey || event.target.matches("input:not([type=range]), select"))
    return;
  if (event.key === "Escape" && readAddress().run !== undefined) go(OUT_OF_RUN);
  if (event.key !== "/") return;
  event.preventDefault();
  if (readAddress().run !== undefined) await go(OUT_OF_RUN);
  byId("filter").focus();
});

if (source.isLive) page.state = await source.ask("state").catch(() => ({}));
else if (source.onlyRun !== null && !location.hash)
  history.replaceState(null, "", addressWith(toRun(source.onlyRun)));
// This draws the page for the first time too. Plots are drawn to their width.
onWidth(document.body, () => showPage());
if (source.isLive) poll();
