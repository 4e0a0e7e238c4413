// The Flow view: one flow's runs as a graph, its nodes, what-if and advice.

const FULL_HEAT_AT_LEAST = 0.25;
const MOST_SAVINGS = 5;

let markFlowNode = () => {};

async function showFlowView(address, ask, { filter }) {
  const flow = await ask("flow", { filter });
  redraw(byId("flow-graph"), [filter.flow, flow], () => drawFlow(filter.flow, flow));
  redraw(byId("node-table"), [flow.nodes, nodeOrder], () => drawNodeTable(flow.nodes));
  redraw(byId("paths"), flow.paths, () => drawPaths(flow.paths));
  byId("what-if").hidden = !flow.nodes.length;
  if (flow.nodes.length)
    await showWhatIf(address, ask, filter, flow.nodes).catch(showRefusalIn(byId("prediction")));
  await showAdvice(ask, filter).catch(showRefusalIn(byId("advice")));
}

async function showAdvice(ask, filter) {
  const found = await ask("advice", { filter }, { isSlow: true });
  redraw(byId("advice"), found, () =>
    fill(
      byId("advice"),
      found.advice.map((advice) => adviceCard(advice, found.runs)),
      !found.advice.length && html("p.lead", {}, "Nothing found to change."),
      remarks(found.notes),
    ),
  );
}

function drawFlow(flowName, { stats, nodes, nodeCount, edges, hasMoreEdges }) {
  fill(byId("flow-title"), "Where the time goes in ", quoted(flowName));
  fill(
    byId("flow-lead"),
    stats.runs > 1 ? `${whole(stats.runs)} runs, laid over each other. ` : "One run. ",
    "A node's share is the part of the time that was spent waiting for that node itself. ",
    nodes.length < nodeCount &&
      `Of ${whole(nodeCount)} nodes, the ${nodes.length} with the most time or failures are shown. `,
    hasMoreEdges && "Only the commonest edges are shown.",
  );
  fill(byId("flow-notes"), remarks(stats.notes));
  byId("flow-calls").hidden = !edges.some(([, , kind]) => kind === "call");
  byId("flow-inferred").hidden = !edges.some(([, , kind]) => kind === "inferred");
  markFlowNode = () => {};
  if (!nodes.length) return fill(byId("flow-graph"), nothing("No step ran inside these runs."));

  // The table tells services apart; the graph has one vertex for each name.
  const named = Map.groupBy(nodes, (node) => node.node);
  const names = namesInOrder(edges, named.keys());
  const shares = names.map((name) => sum(named.get(name), (node) => node.critical_share));
  const vertices = names.map((name, at) => {
    const group = named.get(name);
    const failureRate =
      sum(group, (node) => node.failure_rate * node.count) / sum(group, (node) => node.count);
    const median =
      group.length === 1 && group[0].latency ? ` · p50 ${duration(group[0].latency.p50)}` : "";
    return {
      name,
      caption: percent(shares[at]) + median,
      heat: shares[at] / Math.max(FULL_HEAT_AT_LEAST, ...shares),
      tone: failureRate > 0 && "failed",
      flag: failureRate > 0 && `${percent(failureRate)} fail`,
    };
  });
  const mark = drawGraph(byId("flow-graph"), vertices, flowEdges(edges, names), {
    label: `The graph of ${visible(flowName)}`,
    onChoose(at) {
      markFlowNode(names[at]);
      markRows(byId("node-table"), names[at], { andReveal: true });
      go({ node: names[at] }, { replace: true });
    },
  });
  let marked;
  markFlowNode = (name) => name === marked || mark(names.indexOf((marked = name)));
}

/** In the order of first sight, so that a cycle is drawn from where it was entered. */
const namesInOrder = (edges, names) => [...new Set([...edges.map(([from]) => from), ...names])];

function flowEdges(edges, names) {
  const most = largest(edges, (edge) => edge.at(-1));
  const pairs = Map.groupBy(edges, ([from, to]) => `${names.indexOf(from)} ${names.indexOf(to)}`);
  return [...pairs.values()].map((ways) => {
    const [from, to, kind] = ways[0];
    const count = sum(ways, (way) => way.at(-1));
    const words = new Set(ways.map(([, , via, action]) => edgeName(via, action)).filter(Boolean));
    return {
      from: names.indexOf(from),
      to: names.indexOf(to),
      kind,
      weight: Math.min(1, count / most),
      label: words.size ? `${[...words].join(", ")} ×${short(count)}` : "",
      hint: ways.map(([, , via, action, times]) => `${action || via} ×${whole(times)}`).join(", "),
    };
  });
}

function drawPaths(paths) {
  byId("paths-part").hidden = paths.length < 2;
  const row = ({ nodes, count, share, run }) =>
    html(
      "li",
      {},
      html("span.number", { title: counted(count, "run") }, percent(share)),
      html("span.route", {}, nodes.length ? listed(nodes.map(quoted), " · ") : "No steps"),
      link(toRun(run), "Open one"),
    );
  fill(byId("paths"), paths.map(row));
}

async function showWhatIf(address, ask, filter, nodes) {
  // If there is no ranking, the prediction says why.
  const { savings } = await ask("savings", { filter }, { isSlow: true }).catch(
    orElse({ savings: [] }),
  );
  const names = [...new Set([...savings, ...nodes].map((each) => each.node))];
  const name = names.includes(address.node) ? address.node : names[0];
  const factor = source.factors.includes(Number(address.factor)) ? Number(address.factor) : 0.5;
  markRows(byId("node-table"), name, { andReveal: false });
  markFlowNode(name);
  redraw(byId("savings"), savings, () => drawSavings(savings));
  showChoices(byId("what-if-node"), names, name);
  const slider = byId("factor");
  slider.max = source.factors.length - 1;
  if (document.activeElement !== slider) slider.value = source.factors.indexOf(factor);
  showFactor();

  const found = factor !== 1 && (await ask("what_if", { filter, name, factor }, { isSlow: true }));
  const shift = (label, key) => {
    const [before, after] = [found.before[key], found.after[key]];
    const change = before > 0 && ` ${signed(after / before - 1, percent)}`;
    const tone = after < before ? "ok" : after > before ? "failed" : "quiet";
    const shown = html("b.toned", { "data-tone": tone }, duration(after), change);
    return key in found.after && [label, [`${duration(before)} → `, shown]];
  };
  redraw(byId("prediction"), found, () =>
    fill(
      byId("prediction"),
      found && html("dl.facts", {}, facts([shift("Mean run", "mean"), shift("p95", "p95")])),
      remarks(found ? found.notes : ["That is how it ran."]),
    ),
  );
}

function drawSavings(savings) {
  const row = ({ node, seconds, share }) =>
    html(
      "li",
      {},
      action(quoted(node), () => go({ node, factor: null }, { replace: true })),
      ` ${duration(seconds)} `,
      html("small", {}, percent(share)),
    );
  const best = savings.filter(({ seconds }) => seconds > 0).slice(0, MOST_SAVINGS);
  const lead = html("li.muted", {}, "Saved in the mean run, if twice as fast:");
  fill(byId("savings"), best.length > 0 && lead, best.map(row));
}

function showFactor() {
  const factor = source.factors[byId("factor").value];
  fill(byId("factor-label"), (byId("factor").ariaValueText = `${factor}×`));
  return factor;
}

function startWhatIf() {
  byId("what-if-node").addEventListener("change", ({ target }) =>
    go({ node: target.value }, { replace: true }),
  );
  let pause;
  byId("factor").addEventListener("input", () => {
    const factor = showFactor();
    clearTimeout(pause); // a drag passes many values, and each answer takes a simulation
    pause = setTimeout(() => go({ factor }, { replace: true }), 80);
  });
}

/** `runs` is how many the advice rests on, or null within the one run that it is about. */
function adviceCard({ kind, text, seconds, cost_usd: cost, notes, ...found }, runs) {
  const savings = [seconds > 0 && duration(seconds), cost > 0 && dollars(cost)].filter(Boolean);
  return html(
    "article.advice",
    {},
    html(
      "h3",
      {},
      badge(kind === "ungrounded" ? "warning" : "score", kind),
      savings.length > 0 && `Saves ${savings.join(" and ")}${runs ? " in the mean run" : ""}`,
    ),
    html("div", {}, markdown(text)),
    remarks(notes),
    runs &&
      html(
        "p",
        {},
        html("span.muted", {}, `In ${whole(found.runs)} of ${counted(runs, "run")}. `),
        link(toRun(found.run), "Open one"),
      ),
  );
}
