// The table of nodes, with a bar for each one's share and another for its latency.

/** Returns a function that marks the rows of a name. */
function showNodeTable(nodes, narrow) {
  const latencies = nodes.flatMap(({ latency }) => (latency ? [latency.p50, latency.p99] : []));
  const scale = latencies.length && logScale(latencies);
  const largest = Math.max(...nodes.map((node) => node.critical_share)) || 1;
  const bar = (kind, from, to, title) => html(`i.${kind}`, { "--from": from, "--to": to, title });
  const shareBar = ({ critical_share: share }) =>
    html(
      "span.share",
      {},
      html("span.track", {}, bar("waited", 0, share / largest)),
      percent(share),
    );
  const spread = ({ latency }) => {
    if (!latency) return null;
    const title = ["p50", "p95", "p99"].map((p) => `${p} ${duration(latency[p])}`).join(", ");
    const [p50, p95, p99] = [latency.p50, latency.p95, latency.p99].map(scale);
    return html(
      "span.track",
      { title, role: "img" },
      bar("bar", p50, p99),
      bar("waited", p50, p95),
      bar("median", p50, p50),
    );
  };
  const rate = (share) => (share ? percent(share) : "–");
  const tokens = (node) => node.input_tokens + node.output_tokens;
  const figure = (label, key, format, hint) => ({
    label,
    key,
    hint,
    number: true,
    cell: (node) => format(key(node)),
  });
  const columns = [
    { label: "Node", key: (node) => node.node },
    {
      ...figure("Share", (node) => node.critical_share, null, "Of the critical path"),
      cell: shareBar,
    },
    figure("Steps", (node) => node.count, whole, "Each attempt counts"),
    figure(
      "Failed",
      (node) => node.failure_rate,
      (share) => html("span", { class: share > 0 && "failing" }, rate(share)),
      "Errors and timeouts",
    ),
    figure("p50", (node) => node.latency?.p50 ?? null, duration),
    figure("p95", (node) => node.latency?.p95 ?? null, duration),
    {
      label: "Spread",
      number: true,
      hint: "From p50, through p95, to p99, on one logarithmic scale",
      cell: spread,
    },
    nodes.some(tokens) && figure("Tokens", tokens, (count) => (count ? short(count) : "–")),
    nodes.some((node) => node.cost_usd) &&
      figure(
        "Cost",
        (node) => node.cost_usd,
        (cost) => (cost ? dollars(cost) : "–"),
      ),
  ].filter(Boolean);

  const hasServices = new Set(nodes.map((node) => node.service)).size > 1;
  const row = (node) => {
    const listRuns = () => narrow(`Ran ${node.node}`, (run) => run.nodes.includes(node.node));
    const service = hasServices && node.service !== null && html("small", {}, quoted(node.service));
    const cells = columns.slice(1).map((column) => html("td.number", {}, column.cell(node)));
    return html(
      "tr",
      {},
      html("th.text", { scope: "row" }, action(quoted(node.node), listRuns), service),
      cells,
    );
  };
  const rows = new Map(nodes.map((node) => [node, row(node)]));
  const body = byId("node-table").createTBody();
  const refill = () =>
    fill(
      body,
      sort(nodes).map((node) => rows.get(node)),
    );
  const sort = sortableHead(byId("node-table"), columns, columns[1], refill);
  refill();

  return (name) => {
    for (const [node, element] of rows) element.ariaCurrent = node.node === name ? "true" : null;
    reveal(body.querySelector("[aria-current]").cells[0], byId("node-pane"), 48);
  };
}
