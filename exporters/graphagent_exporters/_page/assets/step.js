// What there is to read of one step, of the state's changes, and of the logs.

function failureOf({ error, status }) {
  if (error) return [error.type, error.message].filter(Boolean).join(": ");
  return status === "OK" ? "it gave False" : STATUSES[status].label;
}

/** A list of pieces. `named(id)` gives the piece for a step. */
function waitInWords({ reason, step, resource, capacity, from, to }, named) {
  const other = step === undefined ? null : named(step);
  const took = `${duration(to - from)} for `;
  if (reason === "result") return [took, ...(other ? ["the result of ", other] : ["a result"])];
  if (reason === "barrier") return [took, "the round to end, held up by ", other];
  if (resource === "event loop")
    return [took, "the event loop", ...(other ? [", held by ", other] : [])];
  const size = capacity === undefined ? "" : ` (limit ${whole(capacity)})`;
  const slot = visible(`a slot${resource ? ` of ${resource}` : ""}${size}`);
  return [took, slot, ...(other ? [", freed by ", other] : [])];
}

function stepFacts(step, detail, { stepLink }) {
  const { usage, via, after } = step;
  const why =
    via === "inferred" ? "After (guessed from timing)" : via ? `After (${visible(via)})` : "After";
  const causes = listed(after.map((id) => stepLink(id)));
  return facts([
    ["Took", timeOf(step)],
    step.calledRun && ["Its own run", link(toRun(step.calledRun), code(step.calledRun))],
    ["Began at", duration(step.start)],
    ["On the critical path", duration(step.critical)],
    step.slack !== undefined && ["Slack", duration(step.slack)],
    step.blocking && ["Held the event loop", duration(step.blocking)],
    step.result !== undefined && ["Result", quoted(step.result)],
    step.attempt > 1 && ["Attempt", whole(step.attempt)],
    step.parent !== undefined && ["Inside", stepLink(step.parent)],
    after.length > 0 && [why, [causes, step.moreCauses && ` and ${whole(step.moreCauses)} more`]],
    usage?.model && ["Model", quoted(usage.model)],
    usage && ["Tokens and cost", usageInWords(usage)],
    usage?.reasoning_tokens && ["Reasoning tokens", whole(usage.reasoning_tokens)],
    usage?.first_token_seconds && ["First token", duration(usage.first_token_seconds)],
    ...step.facts.map(([term, value]) => [term, quoted(value)]),
  ]);
}

/** All that a model call was given, and what it said. */
function callView(step, detail, reader) {
  const isOfCall = (turn) => turn.call === step.id;
  const conversation = detail.conversations.find(({ calls }) => calls.includes(step.id));
  if (!conversation) return null;
  const turns = conversation.turns.filter((turn) => turn.kind !== "tool");
  const [first, last] = [turns.findIndex(isOfCall), turns.findLastIndex(isOfCall)];
  const shown = (some) =>
    turnViews(
      some.map((turn) => ({ ...turn })),
      detail,
      reader,
    );
  return [
    html(
      "h4",
      {},
      "Messages ",
      copyButton("Copy the whole request", () => reader.request(step.id)),
    ),
    first > 0 && foldedPart(counted(first, "earlier message"), shown(turns.slice(0, first))),
    shown(turns.slice(first, last + 1)),
  ];
}

function drawStep(step, detail, reader) {
  const { label, tone } = statusOf(step);
  const { error, waits, attributes } = step;
  const isTool = step.operation === "tool";
  const part = (title, ...children) => [html("h4", {}, title), html("div", {}, children)];
  const wait = (each) => html("p", {}, waitInWords(each, reader.stepLink));
  const pairs = attributes.map(([key, value]) => [quoted(key), foldedText(value)]);
  const logs = detail.logs.filter((log) => log.step === step.id);
  const aside = originAside(step.id, null, detail, reader);
  fill(
    byId("step"),
    html("h3", { id: "step-title" }, quoted(nameOf(step)), operationChip(step), badge(tone, label)),
    step.remarks.map((text) => html("p.lead", {}, paragraph(text))),
    html("dl.facts", {}, stepFacts(step, detail, reader)),
    error && [
      note("failed", html("b", {}, quoted(error.type)), " ", paragraph(error.message)),
      error.stack !== "" && foldedPart("Stack trace", html("pre", {}, paragraph(error.stack))),
    ],
    waits.length > 0 &&
      part("Waited", waits.map(wait), step.moreWaits && `and ${whole(step.moreWaits)} more times`),
    "input" in step && part(isTool ? "Arguments" : "Input", valueView(step.input, aside)),
    "output" in step &&
      part(isTool ? "Result" : "Output", html("div.output", {}, valueView(step.output))),
    callView(step, detail, reader),
    logs.length > 0 && part("Logs", logList(logs, reader)),
    pairs.length > 0 && part("Attributes", html("dl.data.attributes", {}, facts(pairs))),
  );
}

function logList(logs, { stepLink }) {
  const row = (log) =>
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
    );
  return html("ol.logs", {}, logs.map(row));
}

const isMapping = (value) => isContainer(value) && !Array.isArray(value);

/** The steps that wrote to the state, in the order in which they ended. */
function stateWriters({ steps }) {
  const end = (step) => step.start + (step.seconds ?? Infinity);
  return steps
    .filter((step) => step.id !== 0 && !step.operation && isMapping(step.output))
    .filter((step) => Object.keys(step.output).length > 0)
    .sort((a, b) => end(a) - end(b));
}

function drawState(detail, { stepLink }) {
  const { input } = detail.steps[0];
  const state = new Map(isMapping(input) ? Object.entries(input) : []);
  const written = (step, [key, value]) => {
    const read = isMapping(step.input) && Object.hasOwn(step.input, key);
    const was = read ? step.input[key] : state.get(key);
    state.set(key, value);
    const effect = step.effects?.[key];
    // A node may give back only what it adds, or the whole list with that at its end.
    const isWhole = (list) => JSON.stringify(list.slice(0, was.length)) === JSON.stringify(was);
    const isLonger = effect === "appended" && value?.length > was?.length && isWhole(value);
    const earlier = effect === "replaced" && was !== undefined && valueView(was, undefined, "", 1);
    return [
      quoted(key),
      [
        valueView(isLonger ? value.slice(was.length) : value, undefined, "", 1),
        effect && !earlier && html("span.origin.muted", {}, effect),
        earlier &&
          html("div.was", {}, isContainer(was) ? foldedPart("Before", earlier) : ["was ", earlier]),
      ],
    ];
  };
  const change = (step) => {
    const pairs = Object.entries(step.output).map((pair) => written(step, pair));
    return html(
      "article.turn",
      { "data-step": step.id },
      html("h4", {}, html("b", {}, stepLink(step.id)), "wrote"),
      html("dl.data", {}, facts(pairs)),
    );
  };
  fill(
    byId("state"),
    state.size > 0 && html("article.turn", {}, html("h4", {}, "The run's input"), valueView(input)),
    stateWriters(detail).map(change),
  );
}
