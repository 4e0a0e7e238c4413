// The totals, the flow graph, and the commonest paths and errors.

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

function showTotals({ stats, recovered, firstStart, searchNote }, runs) {
  const flows = [...Map.groupBy(runs, (run) => run.name)].sort((a, b) => b[1].length - a[1].length);
  const others = flows.length > 1 ? ` and ${counted(flows.length - 1, "other flow")}` : "";
  fill(byId("title"), quoted(flows[0][0]), html("span.muted", {}, others));
  document.title = `${visible(flows[0][0])}${others} · GraphAgent report`;
  const period = [...new Set([firstStart, runs.at(-1).start].map((time) => moment(time)))].join(
    " to ",
  );
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  fill(byId("period"), [`${period} (${zone}).`, ...stats.notes].join(" "));

  const tile = (label, value, aside, tone) =>
    html(
      "div",
      { "data-tone": tone },
      html("dt", {}, label),
      html("dd", {}, html("b", {}, value), html("small", {}, aside)),
    );
  const isOne = stats.runs === 1;
  const {
    latency,
    failed_runs: failed,
    input_tokens: read,
    output_tokens: written,
    cost_usd: cost,
  } = stats;
  fill(
    byId("totals"),
    tile("Runs", whole(stats.runs), counted(stats.steps, "step")),
    tile(
      "Failed",
      percent(failed / stats.runs),
      `${whole(failed)} failed, ${whole(recovered)} recovered`,
      failed > 0 && "failed",
    ),
    latency && isOne && tile("Latency", duration(latency.p50)),
    latency &&
      !isOne &&
      tile("Median latency", duration(latency.p50), `mean ${duration(latency.mean)}`),
    latency &&
      !isOne &&
      tile("95th percentile", duration(latency.p95), `p99 ${duration(latency.p99)}`),
    read + written > 0 &&
      tile("Tokens", short(read + written), `${short(read)} in, ${short(written)} out`),
    cost > 0 && tile("Cost", dollars(cost), `${dollars(cost / stats.runs)} a run`),
  );

  const detailed = runs.filter((run) => run.detail !== null).length;
  byId("detailed-label").hidden = detailed === runs.length;
  fill(
    byId("runs-lead"),
    runs.length < stats.runs &&
      `The totals above cover all ${whole(stats.runs)} runs; ` +
        `the list and plots have ${whole(runs.length)}: the latest, and those kept in detail. `,
    detailed < stats.runs
      ? `Steps are kept for the ${whole(detailed)} most telling runs: ` +
          `failed, slow, unusual, recent and sampled. The others have a summary.`
      : "Every run is here with its steps.",
    searchNote && ` ${searchNote}`,
  );
}

function showFlow({ stats, nodeCount, edges, hasMoreEdges }, narrow) {
  const { nodes } = stats;
  fill(
    byId("flow-lead"),
    "All runs, laid over each other. A node's share is the part of all runs' time " +
      "that was spent waiting for that node itself. ",
    nodes.length < nodeCount &&
      `Of ${whole(nodeCount)} nodes, ` +
        `the ${nodes.length} with the most time or failures are shown. `,
    hasMoreEdges && "Only the commonest edges are shown.",
  );
  byId("flow-calls").hidden = !edges.some(([, , kind]) => kind === "call");
  byId("flow-inferred").hidden = !edges.some(([, , kind]) => kind === "inferred");
  if (!nodes.length)
    return fill(byId("flow-graph"), html("p.empty", {}, "No step ran inside these runs."));

  // The table tells services apart; the graph has one vertex for each name.
  const named = Map.groupBy(nodes, (node) => node.node);
  // In the order of first sight, so that a cycle is drawn from where it was entered.
  const names = [...new Set([...edges.map(([source]) => source), ...named.keys()])];
  const sum = (group, value) => group.reduce((total, node) => total + value(node), 0);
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
  const pairs = Map.groupBy(
    edges,
    ([source, target]) => `${names.indexOf(source)} ${names.indexOf(target)}`,
  );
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

function showPaths(paths, openExample) {
  byId("paths-part").hidden = paths.length < 2;
  const row = (path) => {
    const names = path.nodes.map((name, at) => [
      at > 0 && html("span.muted", {}, " · "),
      quoted(name),
    ]);
    const route = html(
      "span.route",
      { title: visible(path.nodes.join(" · ")) },
      names.length ? names : "No steps",
    );
    return html(
      "li",
      {},
      html("span.number", { title: counted(path.count, "run") }, percent(path.share)),
      route,
      openExample(path),
    );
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
      html("td.rest", {}, message && quoted(message)),
      html(
        "td",
        {},
        action("List", () => narrow(`${type} in ${node}`, hadIt)),
        openExample(error),
      ),
    );
  };
  fill(byId("error-rows"), errors.map(row));
}
