// The totals, the flow graph with its table of nodes, and the errors.

const FULL_HEAT_AT_LEAST = 0.25;

function showOverview(data, runs, narrow, onChoose) {
  showTotals(data, runs);
  showFlow(data, narrow);
  const openExample = ({ run: id, trace_id: traceId }) => {
    const example = runs.find((run) => run.id === id && run.traceId === traceId);
    return example && action("Open one", () => onChoose(example));
  };
  showPaths(data.stats.paths, openExample);
  showErrors(data.stats.errors, narrow, openExample);
}

function showTotals({ stats, recovered, firstStart }, runs) {
  const flows = [...Map.groupBy(runs, (run) => run.name)].sort((a, b) => b[1].length - a[1].length);
  const others = flows.length > 1 ? ` and ${counted(flows.length - 1, "other flow")}` : "";
  fill(byId("title"), quoted(flows[0][0]), html("span.muted", {}, others));
  document.title = `${visible(flows[0][0])}${others} · GraphAgent report`;
  const period = [...new Set([firstStart, runs.at(-1).start].map((time) => moment(time)))].join(" to ");
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  fill(byId("period"), [`${period} (${zone}).`, ...stats.notes].join(" "));

  const tile = (label, value, aside, tone) =>
    html("div", { "data-tone": tone }, html("dt", {}, label), html("dd", {}, html("b", {}, value), html("small", {}, aside)));
  const isOne = stats.runs === 1;
  const { latency, failed_runs: failed, input_tokens: read, output_tokens: written, cost_usd: cost } = stats;
  fill(
    byId("totals"),
    tile("Runs", whole(stats.runs), counted(stats.steps, "step")),
    tile("Failed", percent(failed / stats.runs), `${whole(failed)} failed, ${whole(recovered)} recovered`, failed > 0 && "failed"),
    latency && isOne && tile("Latency", duration(latency.p50)),
    latency && !isOne && tile("Median latency", duration(latency.p50), `mean ${duration(latency.mean)}`),
    latency && !isOne && tile("95th percentile", duration(latency.p95), `p99 ${duration(latency.p99)}`),
    read + written > 0 && tile("Tokens", short(read + written), `${short(read)} in, ${short(written)} out`),
    cost > 0 && tile("Cost", dollars(cost), `${dollars(cost / stats.runs)} a run`),
  );

  const detailed = runs.filter((run) => run.detail !== null).length;
  byId("detailed-label").hidden = detailed === runs.length;
  fill(
    byId("runs-lead"),
    runs.length < stats.runs && `The totals above cover all ${whole(stats.runs)} runs; the list and plots have ${whole(runs.length)}: the latest, and those kept in detail. `,
    detailed < stats.runs
      ? `Steps are kept for the ${whole(detailed)} most telling runs: failed, slow, unusual, recent and sampled. The others have a summary.`
      : "Every run is here with its steps.",
  );
}

function showFlow({ stats, nodeCount, edges, hasMoreEdges }, narrow) {
  const { nodes } = stats;
  fill(
    byId("flow-lead"),
    "All runs, laid over each other. A node's share is the part of all runs' time that was spent waiting for that node itself. ",
    nodes.length < nodeCount && `Of ${whole(nodeCount)} nodes, the ${nodes.length} with the most time or failures are shown. `,
    hasMoreEdges && "Only the commonest edges are shown.",
  );
  byId("flow-calls").hidden = !edges.some(([, , kind]) => kind === "call");
  byId("flow-inferred").hidden = !edges.some(([, , kind]) => kind === "inferred");
  if (!nodes.length) return fill(byId("flow-graph"), html("p.empty", {}, "No step ran inside these runs."));

  // The table tells services apart; the graph has one vertex for each name.
  const named = Map.groupBy(nodes, (node) => node.node);
  // In the order of first sight, so that a cycle is drawn from where it was entered.
  const names = [...new Set([...edges.map(([source]) => source), ...named.keys()])];
  const sum = (group, value) => group.reduce((total, node) => total + value(node), 0);
  const shares = names.map((name) => sum(named.get(name), (node) => node.critical_share));
  const vertices = names.map((name, at) => {
    const group = named.get(name);
    const failureRate = sum(group, (node) => node.failure_rate * node.count) / sum(group, (node) => node.count);
    const median = group.length === 1 && group[0].latency ? ` · p50 ${duration(group[0].latency.p50)}` : "";
    return {
      name,
      caption: percent(shares[at]) + median,
      heat: shares[at] / Math.max(FULL_HEAT_AT_LEAST, ...shares),
      tone: failureRate > 0 && "failed",
      flag: failureRate > 0 && `${percent(failureRate)} fail`,
    };
  });
  const markRows = showNodeTable(nodes, narrow);
  const markVertex = drawGraph(byId("flow-graph"), vertices, flowEdges(edges, names), {
    label: "The flow graph",
    perRow: 6,
    mayWiden: true,
    onChoose: (at) => {
      markVertex(at);
      markRows(names[at]);
    },
  });
}

function flowEdges(edges, names) {
  const most = Math.max(...edges.map((edge) => edge.at(-1)));
  const pairs = Map.groupBy(edges, ([source, target]) => `${names.indexOf(source)} ${names.indexOf(target)}`);
  return [...pairs.values()].map((ways) => {
    const [source, target, kind] = ways[0];
    const count = ways.reduce((total, way) => total + way.at(-1), 0);
    const words = ways.map(([, , via, action]) => edgeName(via, action)).filter(Boolean);
    return {
      from: names.indexOf(source),
      to: names.indexOf(target),
      kind,
      weight: Math.min(1, count / most),
      label: words.length ? `${words.join(", ")} ×${short(count)}` : "",
      hint: ways.map(([, , via, action, times]) => `${action || via} ×${whole(times)}`).join(", "),
    };
  });
}

/** Returns a function that marks the rows of a name. */
function showNodeTable(nodes, narrow) {
  const latencies = nodes.flatMap(({ latency }) => (latency ? [latency.p50, latency.p99] : []));
  const scale = latencies.length && logScale(latencies);
  const largest = Math.max(...nodes.map((node) => node.critical_share)) || 1;
  const bar = (kind, from, to, title) => html(`i.${kind}`, { "--from": from, "--to": to, title });
  const shareBar = ({ critical_share: share }) =>
    html("span.share", {}, html("span.track", {}, bar("waited", 0, share / largest)), percent(share));
  const spread = ({ latency }) => {
    if (!latency) return null;
    const title = `p50 ${duration(latency.p50)}, p95 ${duration(latency.p95)}, p99 ${duration(latency.p99)}`;
    const [p50, p95, p99] = [latency.p50, latency.p95, latency.p99].map(scale);
    return html("span.track", { title, role: "img" }, bar("bar", p50, p99), bar("waited", p50, p95), bar("median", p50, p50));
  };
  const rate = (share) => (share ? percent(share) : "–");
  const tokens = (node) => node.input_tokens + node.output_tokens;
  const figure = (label, key, format, hint) => ({ label, key, hint, number: true, cell: (node) => format(key(node)) });
  const columns = [
    { label: "Node", key: (node) => node.node },
    { ...figure("Share", (node) => node.critical_share, null, "Of the critical path"), cell: shareBar },
    figure("Steps", (node) => node.count, whole, "Each attempt counts"),
    figure("Failed", (node) => node.failure_rate, (share) => html("span", { class: share > 0 && "failing" }, rate(share)), "Errors and timeouts"),
    figure("p50", (node) => node.latency?.p50 ?? null, duration),
    figure("p95", (node) => node.latency?.p95 ?? null, duration),
    { label: "Spread", number: true, hint: "From p50, through p95, to p99, on one logarithmic scale", cell: spread },
    nodes.some(tokens) && figure("Tokens", tokens, (count) => (count ? short(count) : "–")),
    nodes.some((node) => node.cost_usd) && figure("Cost", (node) => node.cost_usd, (cost) => (cost ? dollars(cost) : "–")),
  ].filter(Boolean);

  const hasServices = new Set(nodes.map((node) => node.service)).size > 1;
  const row = (node) => {
    const listRuns = () => narrow(`Ran ${node.node}`, (run) => run.nodes.includes(node.node));
    const service = hasServices && node.service !== null && html("small", {}, quoted(node.service));
    const cells = columns.slice(1).map((column) => html("td.number", {}, column.cell(node)));
    return html("tr", {}, html("th.text", { scope: "row" }, action(quoted(node.node), listRuns), service), cells);
  };
  const rows = new Map(nodes.map((node) => [node, row(node)]));
  const body = byId("node-table").createTBody();
  const refill = () => fill(body, sort(nodes).map((node) => rows.get(node)));
  const sort = sortableHead(byId("node-table"), columns, columns[1], refill);
  refill();

  return (name) => {
    for (const [node, element] of rows) element.ariaCurrent = node.node === name ? "true" : null;
    reveal(body.querySelector("[aria-current]").cells[0], byId("node-pane"), 48);
  };
}

function showPaths(paths, openExample) {
  byId("paths-part").hidden = paths.length < 2;
  const row = (path) => {
    const names = path.nodes.map((name, at) => [at > 0 && html("span.muted", {}, " › "), quoted(name)]);
    const route = html("span.route", { title: visible(path.nodes.join(" › ")) }, names.length ? names : "No steps");
    return html("li", {}, html("span.number", { title: counted(path.count, "run") }, percent(path.share)), route, openExample(path));
  };
  fill(byId("paths"), paths.map(row));
}

function showErrors(errors, narrow, openExample) {
  byId("errors").hidden = byId("errors-link").hidden = !errors.length;
  const row = (error) => {
    const { node, type, message, count } = error;
    const hadIt = (run) => run.causes.some((cause) => cause[0] === node && cause[1] === type);
    return html(
      "tr",
      {},
      html("td.number", {}, whole(count)),
      html("td.text", {}, quoted(node)),
      html("td.text.failing", {}, quoted(type)),
      html("td.rest", {}, quoted(message)),
      html("td", {}, action("List", () => narrow(`${type} in ${node}`, hadIt)), openExample(error)),
    );
  };
  fill(byId("error-rows"), errors.map(row));
}
