// The searchable list of runs.

const PAGE_SIZE = 10;
const OUTCOMES = {
  ok: { label: "OK", tone: "ok" },
  recovered: { label: "Recovered", tone: "warning" },
  failed: { label: "Failed", tone: "failed" },
  cancelled: { label: "Cancelled", tone: "quiet" },
  unfinished: { label: "Unfinished", tone: "quiet" },
};

/** What runs may share is kept once: rows, and shared lists, refer to it by position. */
function readRuns({ rows, shared }) {
  shared.forEach((value, at) => {
    if (Array.isArray(value)) shared[at] = value.map((ref) => shared[ref]);
  });
  const lowered = shared.map((value) => [value].flat(2).join("\n").toLowerCase());
  return rows.map(([id, traceId, start, seconds, steps, partial, detail, ...refs], at) => {
    const [outcome, reason, name, tags, nodes, causes] = refs.map((ref) => shared[ref]);
    const words = [`${id}\n${traceId}`.toLowerCase(), ...refs.slice(2).map((ref) => lowered[ref])];
    const { tone } = OUTCOMES[outcome];
    return {
      at,
      id,
      traceId,
      start,
      seconds,
      steps,
      outcome,
      tone,
      partial,
      detail,
      reason,
      name,
      tags,
      nodes,
      causes,
      words,
    };
  });
}

function outcomeBadges(run) {
  const { tone, label } = OUTCOMES[run.outcome];
  return [badge(tone, label), run.partial && badge("quiet", "Partial")];
}

/** Returns `narrow(label, test)`, which lists only the runs that pass, and `mark(run)`. */
function showRuns(runs, onChoose) {
  byId("runs").hidden = byId("runs-link").hidden = runs.length === 1;
  const table = byId("run-table");
  const body = table.createTBody();
  const [search, outcome, detailed] = ["search", "outcome", "detailed"].map(byId);
  const columns = [
    { label: "Trace", key: (run) => run.traceId },
    { label: "Flow", key: (run) => run.name },
    { label: "Outcome", key: (run) => run.outcome },
    { label: "Duration", key: (run) => run.seconds, number: true },
    { label: "Steps", key: (run) => run.steps, number: true },
    { label: "Started", key: (run) => run.start, number: true },
    { label: "Errors and tags" },
  ];
  const sort = sortableHead(table, columns, columns[3], () => {
    sorted = sort(runs);
    update();
  });
  const universalTags = runs[0].tags.filter((tag) => runs.every((run) => run.tags.includes(tag)));
  let sorted = sort(runs);
  let matching = [];
  let page = 0;
  let narrowing = null;
  let chosen = null;

  function update() {
    const terms = [...search.value.toLowerCase().matchAll(/"([^"]+)"|\S+/g)].map(
      (found) => found[1] ?? found[0],
    );
    matching = sorted.filter(
      (run) =>
        (!outcome.value || run.outcome === outcome.value) &&
        (!detailed.checked || run.detail !== null) &&
        (!narrowing || narrowing(run)) &&
        terms.every((term) => run.words.some((text) => text.includes(term))),
    );
    turnTo(0);
    drawPlots(matching, onChoose);
  }

  function turnTo(wanted) {
    const last = Math.max(0, Math.ceil(matching.length / PAGE_SIZE) - 1);
    page = Math.max(0, Math.min(last, wanted));
    const first = page * PAGE_SIZE;
    const shown = matching.slice(first, first + PAGE_SIZE);
    fill(body, shown.map(row));
    const range = `${whole(first + 1)}–${whole(first + shown.length)}`;
    fill(
      byId("matches"),
      shown.length ? `${range} of ${counted(matching.length, "run")}` : "No run matches.",
    );
    byId("previous").ariaDisabled = page === 0;
    byId("next").ariaDisabled = page === last;
  }

  function row(run) {
    const cause = run.causes[0];
    return html(
      "tr",
      { onclick: () => onChoose(run), "aria-current": run === chosen && "true" },
      html(
        "th.trace",
        { scope: "row" },
        html("button.link", { type: "button" }, quoted(run.traceId)),
        run.detail === null &&
          html("small", { title: "This run's steps are not in the report" }, "summary"),
      ),
      html("td.text", {}, quoted(run.name)),
      html("td", {}, outcomeBadges(run)),
      html("td.number", {}, duration(run.seconds)),
      html("td.number", {}, whole(run.steps)),
      html("td.number.muted", {}, moment(run.start)),
      html(
        "td.rest",
        {},
        cause &&
          html("span.cause", { "data-tone": run.tone }, quoted(`${cause[1]} in ${cause[0]}`)),
        run.tags.filter((tag) => !universalTags.includes(tag)).map(tagChip),
      ),
    );
  }

  body.addEventListener("keydown", (event) => {
    const from = page * PAGE_SIZE + event.target.closest("tr").sectionRowIndex;
    const to = moved(event.key, from, matching.length);
    if (to === undefined) return;
    event.preventDefault();
    turnTo(Math.floor(to / PAGE_SIZE));
    body.rows[to % PAGE_SIZE].querySelector("button").focus();
  });
  search.addEventListener("keydown", (event) => {
    if (!matching.length || event.isComposing || !["Enter", "ArrowDown"].includes(event.key))
      return;
    event.preventDefault();
    body.querySelector("button").focus();
  });
  for (const [value, group] of Map.groupBy(runs, (run) => run.outcome)) {
    outcome.append(html("option", { value }, `${OUTCOMES[value].label} (${whole(group.length)})`));
  }
  for (const control of [search, outcome, detailed]) control.addEventListener("input", update);
  byId("previous").addEventListener("click", () => turnTo(page - 1));
  byId("next").addEventListener("click", () => turnTo(page + 1));
  byId("narrowing").addEventListener("click", () => narrow("", null));
  onWidth(byId("plots"), () => drawPlots(matching, onChoose));
  update();

  function narrow(label, test) {
    if (runs.length === 1) return onChoose(runs[0]);
    narrowing = test;
    if (test) [search.value, outcome.value, detailed.checked] = ["", "", false];
    byId("narrowing").hidden = !test;
    fill(byId("narrowing-label"), quoted(label));
    update();
    byId("runs").scrollIntoView();
    search.focus({ preventScroll: true });
  }

  function mark(run) {
    chosen = run;
    turnTo(page);
  }

  return { narrow, mark };
}

const tagChip = (tag) => html("span.tag", {}, quoted(tag));
