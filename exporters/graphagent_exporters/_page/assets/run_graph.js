// A run's graph: its steps inside their parents, with their causes, waits and last routes.

const WAIT_LABELS = { result: "waits", limit: "frees a slot", barrier: "holds up" };

/** Returns a function that marks a vertex, by position, as chosen. */
function drawRunGraph(row, { vertices, edges, stepsById }, onChoose) {
  const boxes = vertices.map((vertex) => stepVertex(vertex, stepsById.get(vertex.step)));
  const lines = edges.map(stepEdge);
  vertices.forEach(({ exit, parent, critical }, from) => {
    if (exit === undefined) return;
    const to = boxes.push({ name: "end", parent, isEnd: true }) - 1;
    lines.push({ from, to, critical, label: exit, hint: exit });
  });
  const has = (...operations) => boxes.some((box) => operations.includes(box.operation));
  byId("run-models").hidden = !has("chat", "embeddings");
  byId("run-tools").hidden = !has("tool", "retrieval");
  byId("run-waits").hidden = !edges.some((edge) => edge.wait);
  byId("run-inferred").hidden = !edges.some((edge) => edge.via === "inferred");
  byId("run-folded").hidden = !vertices.some((vertex) => vertex.count > 1);

  // A frame round the whole run would only repeat the heading.
  const skipped = boxes.length > 1 && !vertices[0].hidden ? 1 : 0;
  const shifted = (at) => (at >= skipped ? at - skipped : null);
  const mark = drawGraph(
    byId("run-graph"),
    boxes.slice(skipped).map((box) => ({ ...box, parent: shifted(box.parent) })),
    lines.map((line) => ({ ...line, from: shifted(line.from), to: shifted(line.to) })),
    {
      label: `The graph of run ${visible(row.id)}`,
      onChoose: (at, how) => onChoose(stepsById.get(vertices[at + skipped].step), how),
    },
  );
  return (at) => mark(shifted(at));
}

function stepVertex({ parent, count, atOnce, failures, seconds, critical, hidden }, step) {
  const { label, tone } = statusOf(step);
  const caption = [
    step.service ? `in ${visible(step.service).slice(0, 24)}` : step.calledRun && "called run",
    count > 1 && `×${whole(count)}`,
    count > 1 && (atOnce === 1 ? "one at a time" : `${whole(atOnce)} at once`),
    seconds !== undefined && timeOf(step, seconds),
    step.isInferred && "inferred",
    hidden && `+${whole(hidden)} inside`,
  ];
  return {
    name: count > 1 ? step.node : nameOf(step),
    parent,
    critical,
    tone,
    operation: step.operation,
    alert: count > 1 && failures ? `${whole(failures)} failed` : tone !== "ok" && label,
    caption: caption.filter(Boolean).join(" · "),
  };
}

function stepEdge({ source: from, target: to, count, via = null, action, wait, ...edge }) {
  const name = wait ? WAIT_LABELS[wait] : edgeName(via, action);
  const times = count > 1 ? ` ×${whole(count)}` : "";
  const hint = (name || via || "then") + times;
  // Steps that overlap stay side by side, even if one waited for the other in its midst.
  const [label, isAside] = edge.overlaps ? ["", true] : [name && name + times, false];
  return { from, to, critical: edge.critical, kind: wait ? "wait" : via, label, hint, isAside };
}
