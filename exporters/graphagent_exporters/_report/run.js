// One run: its graph beside its timeline, and the facts of the chosen step.

function showRun(run, isSelective) {
  const detail = run.detail === null ? null : JSON.parse(byId(`detail-${run.detail}`).textContent);
  fill(byId("run-title"), quoted(run.name));
  fill(byId("run-badges"), outcomeBadges(run), run.tags.map(tagChip));
  fill(
    byId("run-facts"),
    facts([
      ["Took", duration(run.seconds)],
      ["Steps", whole(run.steps)],
      ["Started", moment(run.start)],
      ["Trace", html("code", {}, quoted(run.traceId))],
      ["Run", html("code", {}, quoted(run.id))],
      detail?.caller && ["Called from", html("code", {}, quoted(detail.caller))],
      detail && isSelective && ["Kept as", run.reason],
    ]),
  );
  byId("run-detail").hidden = !detail;
  if (detail) showDetail(detail);
  else fill(byId("run-notes"), summaryOnly(run));
}

function facts(pairs) {
  return pairs
    .filter(Boolean)
    .map(([term, value]) => html("div", {}, html("dt", {}, term), html("dd", {}, value)));
}

const note = (tone, ...children) => html("p.note", { "data-tone": tone }, children);

function summaryOnly(run) {
  // An id is shown in a command only if no shell could read it as anything else.
  const id = /^\w[\w.-]*$/.test(run.id) ? run.id : "ID";
  return [
    run.causes.map(([node, type, message]) =>
      note("failed", quoted(`${type} in ${node}${message && `: ${message}`}`)),
    ),
    note(
      "quiet",
      "To stay small, this report holds only a summary of this run. For its steps, run ",
      html("code", {}, `graphagent report SOURCE --run ${id} -o run.html`),
    ),
  ];
}

function showDetail(detail) {
  const { steps, logs, vertices, edges } = detail;
  const stepsById = new Map(steps.map((step) => [step.id, step]));
  const markVertex = drawGraph(byId("run-graph"), vertices.map(stepVertex), edges.map(stepEdge), {
    label: "The run's graph",
    perRow: 4,
    onChoose: (at) => choose(stepsById.get(vertices[at].step)),
  });
  const timeline = drawTimeline(byId("timeline"), detail, choose);
  byId("zoom-step").onclick = timeline.zoom;

  function stepLink(id) {
    const step = stepsById.get(id);
    if (!step) return `step ${id} (not shown)`;
    return action(quoted(step.node), () => {
      choose(step);
      byId("step-title").focus();
    });
  }

  const logRows = logs.map((log) =>
    html(
      "li",
      {},
      html("span.number.muted", {}, duration(log.time)),
      html(
        "div",
        {},
        stepLink(log.step),
        " ",
        paragraph(log.text),
        log.attributes.map((pair) => html("small", {}, paragraph(pair.join("=")))),
      ),
    ),
  );
  fill(byId("logs"), logRows);
  byId("logs-part").hidden = !logs.length;
  byId("run-inferred").hidden = !edges.some((edge) => edge.via === "inferred");
  byId("run-folded").hidden = !vertices.some((vertex) => vertex.count > 1);

  const origin = stepsById.get(detail.origin);
  fill(
    byId("run-notes"),
    origin &&
      note(
        "failed",
        "The failure began in ",
        stepLink(origin.id),
        " — ",
        quoted(failureOf(origin)),
      ),
    detail.notes.map((text) => note("quiet", paragraph(text))),
  );

  function choose(step) {
    timeline.mark(step);
    markVertex(step.vertex);
    logs.forEach((log, at) => logRows[at].classList.toggle("own", log.step === step.id));
    const ownLog = byId("logs").querySelector(".own");
    if (ownLog) reveal(ownLog, byId("logs"), 0);
    showStep(step, stepLink);
  }
  const longestWait = steps.reduce((most, step) => (step.critical > most.critical ? step : most));
  choose(origin ?? longestWait);
}

function failureOf({ error, status }) {
  if (error) return [error.type, error.message].filter(Boolean).join(": ");
  return status === "OK" ? "it gave False" : STATUSES[status].label;
}

function stepVertex({ name, parent, count, failures, status, seconds, critical, hidden }) {
  const { label, tone } = STATUSES[status];
  const caption = [
    count > 1 && `×${whole(count)}`,
    seconds !== null && duration(seconds),
    hidden && `+${whole(hidden)} inside`,
  ];
  const alert = count > 1 && failures ? `${whole(failures)} failed` : status !== "OK" && label;
  return { name, parent, critical, tone, alert, caption: caption.filter(Boolean).join(" · ") };
}

function stepEdge({ source, target, count, via, action, critical }) {
  const name = edgeName(via, action);
  const times = count > 1 ? ` ×${whole(count)}` : "";
  return {
    from: source,
    to: target,
    critical,
    kind: via,
    label: name && name + times,
    hint: (action ?? via ?? "then") + times,
  };
}

function attributeList(pairs) {
  return html(
    "dl.attributes",
    {},
    facts(pairs.map(([key, value]) => [quoted(key), paragraph(value)])),
  );
}

function showStep(step, stepLink) {
  const { label, tone } = STATUSES[step.status];
  const listed = (items) => items.map((item, at) => [at > 0 && ", ", item]);
  const unlisted = step.causeCount - step.after.length;
  const why =
    step.via === "inferred"
      ? "After (guessed from timing)"
      : step.via
        ? `After (${visible(step.via)})`
        : "After";
  fill(byId("step-title"), quoted(step.node), badge(tone, label));
  fill(
    byId("step"),
    html(
      "dl.facts",
      {},
      facts([
        ["Took", duration(step.seconds)],
        ["Began at", duration(step.start)],
        ["On the critical path", duration(step.critical)],
        step.slack !== null && ["Slack", duration(step.slack)],
        step.result !== null && ["Result", quoted(step.result)],
        step.attempt > 1 && ["Attempt", whole(step.attempt)],
        step.parent !== null && ["Inside", stepLink(step.parent)],
        step.causeCount > 0 && [
          why,
          [listed(step.after.map(stepLink)), unlisted > 0 && ` and ${whole(unlisted)} more`],
        ],
        ...step.facts.map(([term, value]) => [term, quoted(value)]),
      ]),
    ),
    step.error && [
      note("failed", html("b", {}, quoted(step.error.type)), " ", paragraph(step.error.message)),
      step.error.stack !== "" &&
        html(
          "details",
          {},
          html("summary", {}, "Stack trace"),
          html("pre", {}, paragraph(step.error.stack)),
        ),
    ],
    step.attributes.length > 0 && [html("h4", {}, "Attributes"), attributeList(step.attributes)],
  );
}
