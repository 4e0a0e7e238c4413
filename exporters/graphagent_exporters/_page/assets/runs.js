// The Runs view: totals, the list, the commonest errors and the plots.

const PAGE_SIZE = 15;
const MOST_LISTED_TAGS = 4;
const LONGEST_LISTED_LABEL = 28;
const MOST_GIST_STEPS = 2000;

/** What was last asked and answered in a run, by `gistKey`. The index holds no content. */
const gists = new Map();
const gistKey = (run) => `${run.steps} ${run.outcome} ${run.id}`;

let listShown = { rows: [], count: 0, page: 0 };
/** A column that has been shown stays, whatever the present rows hold. */
const shownColumns = new Set();

/** New runs must not move what the reader is about to click or is reading. */
const holdsStill = (element) => page.isRefresh && element?.matches(":hover, :focus-within");

function listQuestion(address) {
  const filter = filterOf(address);
  if (Number(address.until) > 0) filter.until = Number(address.until);
  const page = Math.min(1e9, Math.max(1, parseInt(address.page) || 1)) - 1;
  const order = { field: address.sort ?? null, descending: address.order !== "ascending" };
  return { filter, ...order, offset: page * PAGE_SIZE, limit: PAGE_SIZE };
}

async function showRunsView(address, ask, list) {
  const { filter, flows } = list;
  const question = listQuestion(address);
  const isHeld = !list.isSearching && !listShown.isSearching && holdsStill(runRows());
  if (!isHeld) listShown = { ...list, page: question.offset / PAGE_SIZE };
  const drawList = () => {
    const { rows } = listShown;
    const said = rows.map((run) => gists.get(gistKey(run))?.join("") ?? "");
    const shown = [rows, said, question, listShown.flows.length > 1];
    redraw(byId("run-table"), shown, () => drawRunTable(listShown, question));
  };
  drawList();
  showPager(listShown, question);
  showNewRuns(list.count - listShown.count);
  page.isBehind ||= JSON.stringify(list.rows) !== JSON.stringify(listShown.rows);
  if (!list.count) for (const id of ["errors", "plots"]) byId(id).hidden = true;

  const [{ stats, errors }] = await Promise.all([
    ask("totals", { filter }),
    askForGists(ask, listShown.rows).then(drawList),
  ]);
  const isOfAll = !source.isLive && isFiltered(filter);
  const scope = [isOfAll && wholeFileNote(stats), stats.replays > 0 && replaysNote(stats)];
  fill(byId("totals-scope"), remarks(scope.filter(Boolean)));
  redraw(byId("totals"), [stats, errors[0]], () => drawTotals(stats, errors[0], flows.length > 1));
  byId("errors").hidden = !errors.length;
  if (holdsStill(byId("error-rows"))) page.isBehind = true;
  else
    redraw(byId("error-rows"), [errors, flows.length > 1], () =>
      drawErrors(errors, flows.length > 1),
    );
  const points = await ask("points", { filter });
  byId("plots").hidden = false;
  drawPlots(points, isOfAll ? 0 : stats.runs);
}

const runRows = () => byId("run-table").tBodies[0];

const wholeFileNote = ({ runs }) =>
  `Only the list and its plots are narrowed. The totals and errors are of all ${whole(runs)} ` +
  "runs. For those of a filter, give it to `graphagent report`.";

const replaysNote = ({ replays }) =>
  `The list holds ${counted(replays, "replay")}, which the figures leave out.`;

function showNewRuns(count) {
  byId("new-runs").hidden = count <= 0;
  fill(byId("new-runs"), `Show ${counted(count, "new run")}`);
}

async function askForGists(ask, rows) {
  if (gists.size > 5000) gists.clear();
  const wanted = rows.filter((run) => run.steps <= MOST_GIST_STEPS && !gists.has(gistKey(run)));
  const found = wanted.length ? await ask("gists", { runs: wanted.map((run) => run.id) }) : [];
  wanted.forEach((run, at) => gists.set(gistKey(run), found[at]));
}

function gistView(run) {
  const [asked, answered] = gists.get(gistKey(run)) ?? [];
  const line = (role, text) => text && html("p.gist", { "data-role": role }, quoted(text));
  return [line("user", asked), line("assistant", answered)].filter(Boolean);
}

function drawTotals(stats, error, hasFlows) {
  const tile = (label, value, aside, tone) =>
    html(
      "div",
      { "data-tone": tone },
      html("dt", {}, label),
      html("dd", {}, html("b", {}, value), html("small", {}, aside)),
    );
  const { runs, latency, failed_runs: failed, input_tokens: read, output_tokens: written } = stats;
  const scoreTile = ({ name, count, mean, texts }) => {
    const label = link({ view: "trends", by: `score.${name}` }, quoted(name));
    const value = mean === null ? quoted(Object.keys(texts)[0]) : String(threeDigits(mean));
    return tile(
      label,
      value,
      `${mean === null ? "commonest" : "mean"} of ${counted(count, "run")}`,
    );
  };
  byId("totals").hidden = !runs;
  fill(byId("totals-notes"), remarks(stats.notes));
  if (!runs) return;
  const failures = failed ? narrowingLink("failed=true", counted(failed, "run")) : "none";
  fill(
    byId("totals"),
    tile("Runs", whole(runs), counted(stats.steps, "step")),
    tile("Failed", percent(failed / runs), failures, failed > 0 && "failed"),
    error &&
      tile(
        "Commonest error",
        link(toCause(error, hasFlows && error.flow), quoted(errorName(error.type))),
        [`${whole(error.count)} in `, quoted(error.node)],
      ),
    latency && tile("Median latency", duration(latency.p50), `mean ${duration(latency.mean)}`),
    latency && tile("95th percentile", duration(latency.p95), `p99 ${duration(latency.p99)}`),
    (read + written > 0 || stats.unreported_models.length > 0) &&
      tile("Tokens", spentTokens(stats), `${short(read)} in, ${short(written)} out`),
    stats.cost_usd > 0 && tile("Cost", spendInWords(stats), `${spendInWords(stats, runs)} a run`),
    stats.scores.slice(0, 3).map(scoreTile),
  );
}

function outcomeBadges({ outcome, partial }) {
  const { tone, label } = OUTCOMES[outcome];
  return [badge(tone, label), partial && outcome !== "unfinished" && badge("quiet", "Partial")];
}

/** A run's scores and tags, each of which lists the runs that share it. */
function labelChips({ scores, tags }, longest = Infinity) {
  const chip = (prefix, [key, value], tone) => {
    const brief = String(value).replace(/^([\da-f]{4})[\da-f-]{8,}([\da-f]{4})$/, "$1…$2");
    const label = quoted(withoutMiddle(`${key}=${brief}`, longest));
    const element = narrowingLink(equalTo(prefix + key, value), label);
    element.firstChild.title = visible(`${key}=${value}`);
    element.className = tone ? "badge" : "tag";
    if (tone) element.dataset.tone = tone;
    return element;
  };
  const toneOf = (value) => (value === true ? "ok" : value === false ? "failed" : "score");
  return [
    scores.map((score) => chip("score.", score, toneOf(score[1]))),
    tags.map((tag) => chip("tag.", tag)),
  ];
}

/** A row has room for a few tags. The run's own view has them all. */
function listedLabels({ scores, tags, chosenTags }) {
  const shown = tags.slice(0, Math.min(chosenTags, MOST_LISTED_TAGS));
  const more = chosenTags - shown.length;
  const chips = labelChips({ scores, tags: shown }, LONGEST_LISTED_LABEL);
  return [chips, more > 0 && html("small", {}, `+${more}`)];
}

const toCause = ({ key }, flow) => toList({ cause: JSON.stringify(key), flow });

function drawRunTable({ rows, flows }, { field, descending }) {
  const hasFlows = flows.length > 1;
  const trace = (run) => [
    pointTo(
      html("a.link", { "aria-label": visible(run.traceId) }, idView(run.traceId)),
      toRun(run.id),
    ),
    run.detail === null && html("small", { title: "Its steps are not in this file" }, " summary"),
  ];
  const labels = ({ causes: [cause], ...run }) => [
    cause &&
      html(
        "span.cause",
        { "data-tone": OUTCOMES[run.outcome].tone, title: visible(cause.message) },
        link(
          toCause(cause, hasFlows && run.name),
          quoted(`${errorName(cause.type)} in ${cause.node}`),
        ),
      ),
    run.caller && [link(toRun(run.caller), "called by another run"), " "],
    listedLabels(run),
  ];
  const figure = (label, sort, cell) => ({ label, sort, cell, number: true });
  const amount = (kind, text) => html("span", { class: text === "–" ? "none" : kind }, text);
  const has = (column, isIn) => {
    if (column === field || rows.some(isIn)) shownColumns.add(column);
    return shownColumns.has(column);
  };
  const columns = [
    { label: "Trace", class: "trace", cell: trace },
    has("said", (run) => gistView(run).length) && {
      label: "Last question and answer",
      class: "said",
      cell: gistView,
    },
    { label: "Flow", class: "text", sort: "name", cell: (run) => quoted(run.name) },
    { label: "Outcome", sort: "failed", cell: outcomeBadges },
    figure("Duration", "duration", (run) => duration(run.seconds)),
    { label: "Steps", class: "number extra", cell: (run) => whole(run.steps) },
    has("tokens", (run) => run.tokens || run.unreported) &&
      figure("Tokens", "tokens", (run) =>
        amount("tokens", tokensInWords(run.tokens, run.unreported)),
      ),
    has("cost", (run) => run.cost || run.unpriced) &&
      figure("Cost", "cost", (run) =>
        amount("cost", costInWords(run.cost, run.estimated, run.unpriced)),
      ),
    figure("Started", null, (run) => html("span.muted", {}, moment(run.start))),
    { label: "Errors, scores and tags", class: "rest", cell: labels },
  ];
  const onSort = ({ sort }) =>
    go({ sort, order: sort === field && descending && "ascending", ...FIRST_PAGE });
  drawTable(byId("run-table"), columns, rows, {
    order: { by: field, descending, onSort },
    rowAttributes: (run) => ({ "data-key": run.id, onclick: () => go(toRun(run.id)) }),
  });
  byId("run-table").hidden = !rows.length;
  stopTabsAt(runRows().rows[0]);
}

/** Tab passes through one row of the list. The arrow keys choose which. */
function stopTabsAt(row) {
  for (const anchor of runRows().querySelectorAll("a"))
    anchor.tabIndex = row.contains(anchor) ? 0 : -1;
}

function showPager({ count, rows, isSearching }, { offset }) {
  const range = `${whole(offset + 1)}–${whole(offset + rows.length)} of ${counted(count, "run")}`;
  const none = count ? `Past the last of ${counted(count, "run")}` : "No runs";
  const found = rows.length ? range : none;
  const text = isSearching ? `${found} so far. Searching…` : found;
  if (byId("matches").textContent !== text) fill(byId("matches"), text);
  byId("previous").ariaDisabled = offset === 0;
  byId("next").ariaDisabled = offset + PAGE_SIZE >= count;
}

/** Past the first page, later runs are left out, or each would push the rows along. */
function turnPage(by) {
  const page = Math.min(listShown.page + by, Math.ceil(listShown.count / PAGE_SIZE) - 1);
  if (page <= 0) return go(FIRST_PAGE);
  const { until, sort, order } = readAddress();
  const isLatestFirst = sort === undefined && order === undefined && listShown.page === 0;
  const latest = isLatestFirst ? listShown.rows[0].start + 0.001 : null;
  return go({ page: page + 1, until: until ?? (source.isLive ? latest : null) });
}

function startRunList() {
  byId("previous").addEventListener("click", () => turnPage(-1));
  byId("next").addEventListener("click", () => turnPage(1));
  byId("new-runs").addEventListener("click", async () => {
    await showPage();
    runRows().querySelector("a")?.focus();
  });
  byId("run-table").addEventListener("focusin", ({ target }) => {
    if (runRows().contains(target)) stopTabsAt(target.closest("tr"));
  });
  byId("run-table").addEventListener("keydown", async (event) => {
    const row = event.target.closest("tbody tr");
    if (!row) return;
    const from = listShown.page * PAGE_SIZE + row.sectionRowIndex;
    const to = moved(event.key, from, listShown.count);
    if (to === undefined) return;
    event.preventDefault();
    const pages = Math.floor(to / PAGE_SIZE) - listShown.page;
    if (pages) await turnPage(pages);
    runRows().rows[to % PAGE_SIZE]?.querySelector("a").focus();
  });
}

function drawErrors(errors, hasFlows) {
  const row = (error) =>
    html(
      "li",
      { "data-key": JSON.stringify([error.flow, error.key]) },
      html("b.number", {}, whole(error.count)),
      html(
        "div",
        {},
        html("span.failing", {}, quoted(errorName(error.type))),
        " in ",
        quoted(error.node),
        hasFlows && error.flow !== error.node && html("span.muted", {}, " of ", quoted(error.flow)),
        html("p.message", {}, paragraph(error.message)),
      ),
      link(toCause(error, hasFlows && error.flow), "List"),
      link(toRun(error.run, error.step), "Open one"),
    );
  fill(byId("error-rows"), errors.map(row));
}
