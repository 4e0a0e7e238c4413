// One run: its graph and its timeline, beside what there is to read of it.

const MOST_REMEMBERED_RUNS = 60;
const STEP_DEFAULTS = { critical: 0, attempt: 1, seconds: null };
const STEP_LISTS = ["after", "segments", "facts", "attributes", "waits", "origins", "remarks"];
const DETAIL_LISTS = ["edges", "logs", "notes", "conversations", "madeUp", "advice"];

/** The run that is drawn: its `id`, the `found` answer, and the `show` of `drawRun`. */
let openRun = {};
const rememberedRuns = new Map();

/** A run, asked for again only if `rows` have changed: its own, and any that it may have called. */
async function askForRun(ask, id, rows) {
  const key = JSON.stringify([id, rows]);
  if (rememberedRuns.has(key)) return rememberedRuns.get(key);
  const found = await ask("run", { run: id });
  if (rememberedRuns.size >= MOST_REMEMBERED_RUNS) rememberedRuns.clear();
  if (rows.length && !rows.some((row) => row.partial)) rememberedRuns.set(key, found);
  return found;
}

/** A copy, with what was left out to save room put back. */
function withDefaults(detail) {
  const lists = (names) => Object.fromEntries(names.map((name) => [name, []]));
  const copy = { ...lists(DETAIL_LISTS), ...structuredClone(detail) };
  copy.steps = copy.steps.map((step) => ({ ...STEP_DEFAULTS, ...lists(STEP_LISTS), ...step }));
  return { ...copy, stepsById: new Map(copy.steps.map((step) => [step.id, step])) };
}

async function showRunView(address, ask) {
  const id = address.run;
  const isOther = openRun.id !== id;
  const trace = !isOther && source.isLive && openRun.found?.row.traceId;
  const { rows = [] } = trace ? await ask("runs", { filter: { where: [], trace } }) : {};
  const found = await askForRun(ask, id, rows);
  if (isOther) {
    openRun = { id, timeline: { folded: new Set() }, scoreForms: new Map() };
    fill(byId("run-answer"));
    fill(byId("session"));
  }
  if (found !== openRun.found || isRaw() !== openRun.isRaw)
    redraw(byId("run"), [id, found, isRaw()], () => drawRun(found, id));
  if (isOther) for (const pane of byId("reading").querySelectorAll(".pane")) pane.scrollTo(0, 0);
  Object.assign(openRun, { found, isRaw: isRaw() });
  const { before } = address;
  const isSecond = before !== undefined && before !== id && !address.after;
  fill(byId("compare-run"), isSecond ? "Compare with the first" : "Compare…");
  const tab = openRun.show?.(address);
  if (!tab || sessionOf(found.row) === undefined) return;
  if (tab === "session") await showSession(ask, found.row);
  if (tab === "conversation") await linkHistory(ask, found.row);
}

function drawRun(found, id) {
  const { row, detail } = found ?? {};
  document.title = `${row ? visible(row.name) : "No such run"} · GraphAgent`;
  byId("run-detail").hidden = !detail;
  byId("run-actions").hidden = !row;
  openRun.show = null;
  fill(byId("run-title"), row ? quoted(row.name) : "No such run");
  fill(byId("run-badges"), row && [outcomeBadges(row), labelChips({ ...row, scores: [] })]);
  fill(byId("run-scores"), row && scoreControls(row, "this run"));
  fill(byId("run-facts"), row && runFacts(row, detail));
  if (detail) openRun.show = drawDetail(row, withDefaults(detail));
  else if (row) fill(byId("run-notes"), summaryOnly(row));
  else {
    const place = source.isLive ? "in these sources; it will appear if it arrives" : "in this file";
    fill(byId("run-notes"), note("warning", "No run has the id ", quoted(id), ` ${place}.`));
  }
}

function runFacts(row, detail) {
  const { steps, tokens, unreported, cost, estimated, unpriced } = detail?.whole ?? row;
  const original = originalOf(row);
  const compare = { view: "compare", ...OUT_OF_RUN, before: original, after: row.id };
  return facts([
    ["Took", duration(row.seconds)],
    ["Steps", [whole(steps), steps > row.steps && html("small", {}, " with the runs it called")]],
    (tokens > 0 || unreported) && ["Tokens", tokensInWords(tokens, unreported, whole)],
    (cost || unpriced) && ["Cost", costInWords(cost, estimated, unpriced)],
    ["Started", moment(row.start)],
    ["Trace", code(row.traceId)],
    ["Run", code(row.id)],
    detail?.caller && ["Called from", link(toRun(...detail.caller), code(detail.caller[0]))],
    original && [
      "A replay of",
      [link(toRun(original), code(original)), " · ", link(compare, "What differs")],
    ],
  ]);
}

function summaryOnly(row) {
  return [
    row.causes.map(({ node, type, message }) =>
      note("failed", paragraph(`${errorName(type)} in ${node}${message && `: ${message}`}`)),
    ),
    note(
      "quiet",
      "To stay small, this file holds only a summary of this run. For its steps, run ",
      code(`graphagent report SOURCE --run ${shellWord(row.id, "ID")} -o run.html`),
    ),
  ];
}

/** Returns `show(address)`, which marks its step, opens its tab, and returns that tab's name. */
function drawDetail(row, detail) {
  const { steps, stepsById } = detail;
  const reader = {
    request: (step) => source.ask("request", { run: row.id, step }),
    stepLink(id, name) {
      if (!stepsById.has(id)) return `step ${id} (not shown)`;
      return link({ step: id, tab: "step" }, quoted(name ?? nameOf(stepsById.get(id))));
    },
    async showOrigin({ turn, stepId, value }) {
      await go(turn ? { tab: "conversation" } : { tab: "step", step: stepId });
      pointOut(turn?.element ?? byId("step").querySelector(".output") ?? byId("step"), value);
    },
  };
  const writers = stateWriters(detail);
  const tabs = {
    conversation: detail.conversations.length > 0 && "Conversation",
    step: "Step",
    state: writers.length > 0 && "State",
    logs: detail.logs.length > 0 && `Logs (${whole(detail.logs.length)})`,
    session: sessionOf(row) !== undefined && "Session",
    tips: detail.advice.length > 0 && `Advice (${detail.advice.length})`,
  };
  const origin = stepsById.get(detail.origin);
  const longestWait = steps.reduce((most, step) => (step.critical > most.critical ? step : most));
  const lastError = steps.findLast((step) => step.error);
  let [chosen, tab] = [null, null];

  /** A step that has a place in what is being read is shown there. */
  const placeOf = (step) => byId(tab).querySelector(`[data-step="${step.id}"]`);
  function choose(step, { isPassing = false } = {}) {
    const stays = ["conversation", "state"].includes(tab) && placeOf(step);
    const changes = { step: step.id, tab: stays ? tab : "step" };
    show(changes);
    go(changes, { replace: true });
    if (!isPassing) bringReadingIntoView();
  }

  const markVertex = drawRunGraph(row, detail, choose);
  const timeline = drawTimeline(byId("timeline"), detail, openRun.timeline, choose);
  byId("zoom-step").onclick = timeline.zoom;
  drawRunNotes(row, detail, reader);
  drawTabs(tabs);
  fill(
    byId("conversation"),
    detail.conversations.map((each) => conversationView(each, detail, reader)),
  );
  drawState(detail, reader);
  fill(byId("logs"), logList(detail.logs, reader));
  fill(
    byId("tips"),
    detail.advice.map((advice) => adviceCard(advice, null)),
  );

  function show(address) {
    const asked = address.step === undefined ? null : stepsById.get(Number(address.step));
    if (asked === undefined) showProblem(new Error(`This run shows no step ${address.step}.`));
    const usual = origin || !tabs.conversation ? "step" : "conversation";
    tab = Object.hasOwn(tabs, address.tab) && tabs[address.tab] ? address.tab : usual;
    markTab(tab);
    // A running run's longest step changes, but the reader's must not.
    const step =
      asked ??
      origin ??
      stepsById.get((openRun.usual ??= (lastError ?? longestWait).id)) ??
      steps[0];
    if (step === chosen) return tab;
    const isOther = openRun.stepId !== step.id;
    [chosen, openRun.stepId] = [step, step.id];
    timeline.mark(step);
    markVertex(step.vertex);
    drawStep(step, detail, reader);
    if (isOther) byId("step").scrollTo(0, 0);
    for (const turn of byId("reading").querySelectorAll("[data-step]"))
      turn.classList.toggle("chosen", asked?.id === Number(turn.dataset.step));
    if (isOther && asked && tab !== "step" && placeOf(step)) reveal(placeOf(step), byId(tab));
    return tab;
  }
  show(readAddress());
  return show;
}

/** On a narrow screen, what there is to read lies above or below the pictures. */
function bringReadingIntoView() {
  const [reading, pictures] = [byId("reading"), byId("pictures")];
  if (reading.offsetLeft === pictures.offsetLeft) reading.scrollIntoView({ block: "start" });
}

function failureNote(origin, { stepLink }) {
  const began = origin.status === "CANCELLED" ? "It was cancelled in " : "The failure began in ";
  return note("failed", began, stepLink(origin.id), " — ", foldedText(failureOf(origin)));
}

function recoveryNote({ causes }, { steps }, { stepLink }) {
  const [{ node }, count] = [causes[0], sum(causes, (cause) => cause.count)];
  const first = steps.find((step) => step.node === node && statusOf(step).tone === "failed");
  const errors = count > 1 ? `${whole(count)} errors, the first` : "an error";
  const lead = `It recovered from ${errors} in `;
  return first && note("warning", lead, stepLink(first.id), " — ", foldedText(failureOf(first)));
}

/** Where a run's failure began, or what it recovered from. */
function outcomeNote(row, detail, reader) {
  const origin = detail.stepsById.get(detail.origin);
  if (origin) return failureNote(origin, reader);
  return row.outcome === "recovered" && recoveryNote(row, detail, reader);
}

function drawRunNotes(row, detail, { stepLink }) {
  const madeUp = ({ step, value }) =>
    note(
      "warning",
      stepLink(step),
      " was called with ",
      html("code", {}, quoted(value)),
      ", an id that nothing earlier in the run held.",
    );
  fill(
    byId("run-notes"),
    outcomeNote(row, detail, { stepLink }),
    detail.madeUp.slice(0, 3).map(madeUp),
    remarks(detail.notes),
  );
}

function drawTabs(tabs) {
  const button = ([tab, label]) => {
    const attributes = { type: "button", role: "tab", "aria-controls": tab, "data-key": tab };
    return html("button", { ...attributes, onclick: () => go({ tab }, { replace: true }) }, label);
  };
  const offered = Object.entries(tabs).filter(([, label]) => label);
  fill(byId("tabs"), offered.map(button));
}

function markTab(tab) {
  for (const panel of byId("reading").querySelectorAll("[role=tabpanel]")) {
    if (panel.id !== tab && panel.contains(document.activeElement)) queueMicrotask(focusPanel);
    panel.hidden = panel.id !== tab;
  }
  for (const button of byId("tabs").children) {
    button.ariaSelected = button.dataset.key === tab;
    button.tabIndex = button.dataset.key === tab ? 0 : -1;
  }
}

const focusPanel = () =>
  byId("reading").querySelector("[role=tabpanel]:not([hidden])").focus({ preventScroll: true });

function startRunView() {
  byId("tabs").addEventListener("keydown", ({ key, target }) => {
    const next = { ArrowRight: target.nextSibling, ArrowLeft: target.previousSibling }[key];
    next?.focus();
    next?.click();
  });
  byId("compare-run").addEventListener("click", async () => {
    const { run, before, after } = readAddress();
    if (before !== undefined && before !== run && !after)
      return go({ view: "compare", ...OUT_OF_RUN, after: run });
    await go({ before: run, after: "" }, { replace: true });
    const list = link(toList(), "another run");
    const text = ["This run is the first side. Open ", list, ", and compare it with this one."];
    fill(byId("run-answer"), note("quiet", text));
  });
  byId("raw").addEventListener("change", () => showPage());
  byId("download").addEventListener("click", () =>
    downloadRun(openRun.id).catch((error) =>
      fill(byId("run-answer"), note("failed", paragraph(error.message))),
    ),
  );
}

async function downloadRun(id) {
  const text = await source.ask("download", { run: id });
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  html("a", { href, download: `run-${shellWord(id, "1")}.json` }).click();
  URL.revokeObjectURL(href);
}
