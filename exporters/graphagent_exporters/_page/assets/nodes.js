// The table of nodes, with a bar for each one's share and another for its latency.

const nodeOrder = { by: "Share", descending: true };

function drawNodeTable(nodes) {
  const latencies = nodes.flatMap(({ latency }) => (latency ? [latency.p50, latency.p99] : []));
  const scale = latencies.length && logScale(latencies);
  const greatest = Math.max(...nodes.map((node) => node.critical_share)) || 1;
  const bar = (kind, from, to, title) => html(`i.${kind}`, { "--from": from, "--to": to, title });
  const shareBar = ({ critical_share: share }) =>
    html(
      "span.share",
      {},
      html("span.track", {}, bar("waited", 0, share / greatest)),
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
  const figure = (label, key, format, hint) => {
    return { label, key, hint, number: true, cell: (node) => format(key(node), node) };
  };
  const hasServices = new Set(nodes.map((node) => node.service)).size > 1;
  const name = ({ node, service }) => [
    narrowingLink(equalTo("node", node), quoted(node)),
    hasServices && service !== null && html("small", {}, quoted(service)),
  ];
  const failures = (share) => html("span", { class: share > 0 && "failing" }, rate(share));
  const spreadHint = "From p50, through p95, to p99, on one logarithmic scale";
  const columns = [
    { label: "Node", class: "text", key: (node) => node.node, cell: name },
    figure(
      "Share",
      (node) => node.critical_share,
      (_, node) => shareBar(node),
      "Of the critical path",
    ),
    figure("Steps", (node) => node.count, whole, "Each attempt counts"),
    figure("Failed", (node) => node.failure_rate, failures, "Errors and timeouts"),
    figure("p50", (node) => node.latency?.p50, duration),
    figure("p95", (node) => node.latency?.p95, duration),
    { label: "Spread", class: "number extra", hint: spreadHint, cell: spread },
    nodes.some(tokensOf) && figure("Tokens", tokensOf, (_, node) => spentTokens(node)),
    nodes.some((node) => node.cost_usd) &&
      figure(
        "Cost",
        (node) => node.cost_usd,
        (_, node) => spendInWords(node),
      ),
  ];
  const rowAttributes = (node) => ({ "data-key": node.node });
  drawSortableTable(byId("node-table"), columns, nodes, nodeOrder, rowAttributes);
}

/** Marks the rows of a table that have a node's name as their key. */
function markRows(table, name, { andReveal }) {
  for (const row of table.tBodies[0].rows) row.ariaCurrent = row.dataset.key === name || null;
  const first = table.querySelector("[aria-current]");
  if (first && andReveal) reveal(first.cells[0], table.parentElement, 48);
}
