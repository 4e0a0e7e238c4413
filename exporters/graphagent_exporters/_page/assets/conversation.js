// A run read as a conversation.

const CUT = "…[cut]…";

const operationChip = ({ operation }) =>
  operation && html("span.operation", { "data-operation": operation }, OPERATIONS[operation]);

/** The usage of a model call, which may have been reported by a step inside it. */
function usageOf(step, detail) {
  return step.usage ?? detail.steps.find((each) => each.under === step.id && each.usage)?.usage;
}

function usageInWords(usage) {
  const { input_tokens: read = 0, output_tokens: written = 0, cost_usd: cost } = usage;
  const cached = usage.cache_read_tokens ? ` (${whole(usage.cache_read_tokens)} cached)` : "";
  const tokens = read + written > 0 && `${whole(read)} in${cached}, ${whole(written)} out`;
  const price = isPresent(cost) ? costInWords(cost, usage.estimated) : "no price";
  return [tokens, usage.unreported ? "usage not reported" : price].filter(Boolean).join(" · ");
}

/** The node that a model or a tool worked for: the nearest step around it that is neither. */
function callerOf(step, { stepsById }) {
  let around = stepsById.get(step.under);
  while (around.id !== 0 && ["chat", "tool"].includes(around.operation))
    around = stepsById.get(around.under);
  return around.id !== 0 && around;
}

const turnsOf = (detail) => detail.conversations.flatMap((each) => each.turns);

/** What goes beside each of a tool's arguments: where its value came from. */
function originAside(toolId, callId, detail, reader) {
  const origins = new Map(detail.stepsById.get(toolId)?.origins.map((each) => [each[0], each]));
  return (pointer, value) => {
    const isMadeUp = detail.madeUp.some(
      (each) => each.step === (toolId ?? callId) && each.pointer === pointer && each.value == value,
    );
    if (isMadeUp) return html("span.origin", {}, badge("failed", "nothing earlier held this id"));
    if (!origins.has(pointer)) return null;
    const [, stepId, position] = origins.get(pointer);
    if (stepId === null) return html("span.origin.muted", {}, "not seen earlier");
    const turn = turnsOf(detail).find((each) => each.call === stepId && each.position === position);
    const step = detail.stepsById.get(turn?.step ?? stepId);
    const isResult = !turn || (turn.role === "tool" && turn.step !== undefined);
    const holder = stepId === 0 ? "the run's input" : (step?.node ?? `step ${stepId}`);
    const place = isResult ? holder : `the ${turn.role} message`;
    const follow = () => reader.showOrigin({ turn, stepId, value });
    return html("span.origin", {}, action(["from ", quoted(place)], follow));
  };
}

function partView(part, turn, detail, reader) {
  const [type, content] = [part.type, opened(part.content)];
  if (type === "text" && isContainer(content)) return html("div.said", {}, valueView(content));
  if (type === "text" && typeof content === "string")
    return html(
      "div.said",
      {},
      foldedText(content, turn.role === "assistant" && !isRaw() ? markdown : paragraph),
    );
  if (type === "reasoning") return foldedPart("Reasoning", valueView(content));
  if (type === "tool_call_response") return html("div.said", {}, valueView(opened(part.response)));
  if (type !== "tool_call") return html("div.said", {}, valueView(part));
  const step = detail.stepsById.get(part.step);
  const aside = originAside(part.step, turn.step, detail, reader);
  return html(
    "div.call",
    {},
    html(
      "h4",
      {},
      turn.kind === "tool" ? "ran " : "calls ",
      html("b", {}, step ? reader.stepLink(step.id) : quoted(String(part.name))),
    ),
    valueView(opened(part.arguments) ?? {}, aside),
  );
}

/** A message's text as it was written. Its reasoning is copied only if it has nothing else. */
function textOfTurn({ parts }) {
  const said = parts.filter((part) => part.type !== "reasoning");
  const text = (said.length ? said : parts)
    .map((part) => part.content ?? part.arguments ?? part.response ?? part)
    .map((value) => (typeof value === "string" ? value : JSON.stringify(value)))
    .join("\n");
  if (text.includes(CUT)) throw new Error("The page has only part of it; download the run.");
  return text;
}

function turnView(turn, detail, reader) {
  const step = detail.stepsById.get(turn.step);
  const usage = step && turn.isReply && usageOf(step, detail);
  const isCut = turn.finish && !["stop", "tool_call"].includes(turn.finish);
  const figures = [step && timeOf(step), usage && usageInWords(usage)];
  const copy = copyButton("Copy", () => textOfTurn(turn));
  return html(
    "article.turn",
    { "data-role": turn.role, "data-step": step?.id },
    html(
      "h4",
      {},
      html("span.role", {}, quoted(turn.role)),
      step && [reader.stepLink(step.id, usage?.model), stepBadges(step)],
      isCut && badge("warning", visible(`stopped: ${turn.finish}`)),
      turn.kind === "tool" && html("span", {}, "outside the model's messages"),
      turn.kind === "history" && html("span", { "data-history": turn.key }, "history"),
      html("span.end", {}, html("small", {}, figures.filter(Boolean).join(" · ")), copy),
    ),
    turn.parts.map((part) => partView(part, turn, detail, reader)),
    turn.kind === "tool" && step?.error && html("p.failing", {}, foldedText(failureOf(step))),
  );
}

function stepBadges(step) {
  const { tone, label } = statusOf(step);
  return [
    tone !== "ok" && badge(tone, label),
    step.remarks.map((text) => html("i", {}, quoted(text))),
  ];
}

/** Turns in order, with the history among them folded. Each turn gets its `element`. */
function turnViews(turns, detail, reader) {
  const view = (turn) => (turn.element = turnView(turn, detail, reader));
  const history = turns.filter((turn) => turn.kind === "history");
  const label = [
    `History: ${counted(history.length, "message")} from before this run`,
    html("span", { "data-history": history.findLast((turn) => turn.role === "assistant")?.key }),
  ];
  return turns.map((turn) => {
    if (turn.kind !== "history") return view(turn);
    if (turn !== history[0]) return null;
    return html("details.history", {}, html("summary", {}, label), history.map(view));
  });
}

/** `turns` may be only some of the conversation's. */
function conversationView(conversation, detail, reader, turns = conversation.turns) {
  const { tools, schema } = conversation;
  const calls = conversation.calls.map((id) => detail.stepsById.get(id));
  const callers = calls.map((call) => call && callerOf(call, detail)).filter(Boolean);
  const named = [...Map.groupBy(callers, (step) => step.node).values()];
  const where = listed(named.map(([step]) => reader.stepLink(step.id)));
  const last = detail.stepsById.get(conversation.calls.at(-1) ?? conversation.turns[0].call);
  const offered = tools.map((tool) => tool?.name ?? "?").join(", ");
  const title = calls.length ? counted(calls.length, "model call") : "No model call was recorded";
  const failed = calls.filter((call) => call?.error).length;
  return html(
    "section.talk",
    {},
    html("h3", {}, title, named.length > 0 && [" in ", where], failed > 0 && ` (${failed} failed)`),
    tools.length > 0 && foldedPart(["Tools offered: ", paragraph(offered)], valueView(tools)),
    schema && foldedPart("Output schema", valueView(schema)),
    turnViews(turns, detail, reader),
    last?.error &&
      note("failed", reader.stepLink(last.id), " failed: ", paragraph(failureOf(last))),
  );
}

/** For a conversation that is shown outside its run's view: its links lead there. */
const readerOf = (row, detail) => ({
  stepLink: (id, name) => link(toRun(row.id, id), quoted(name ?? detail.stepsById.get(id).node)),
  showOrigin: ({ turn, stepId, value }) =>
    turn?.element ? pointOut(turn.element, value) : go(toRun(row.id, stepId)),
});
