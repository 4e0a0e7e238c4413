// The Compare view: two sets of runs, or two runs, with what differs drawn on their graph.

async function showCompareView(address, ask, { filter }) {
  const { before = "", after = "" } = address;
  for (const [id, text] of Object.entries({ before, after }))
    redraw(byId(id), text, () => (byId(id).value = text));
  const shown = showComparison(ask, filter, before, after);
  const offered = ask("sides", { filter }, { isSlow: true }).catch(orElse([]));
  const [sides] = await Promise.all([offered, shown]);
  redraw(byId("sides"), sides, () =>
    fill(
      byId("sides"),
      sides.toReversed().map((each) => option(each)),
    ),
  );
  if (!("before" in address || "after" in address) && sides.length > 1)
    throw leaveFor({ before: sides.at(-2), after: sides.at(-1) });
}

async function showComparison(ask, filter, before, after) {
  const unnamed = new Error("Name both sides, or open a run and choose “Compare” there.");
  const question = { filter, before, after };
  const asked =
    before && after ? ask("compare", question, { isSlow: true }) : Promise.reject(unnamed);
  const found = (await asked.catch(showRefusalIn(byId("verdict")))) ?? { notes: [] };
  const runs = found.pair && (await Promise.all(found.pair.map((run) => ask("run", { run }))));
  byId("pair").hidden = !runs;
  byId("comparison").hidden = !found.sides;
  fill(byId("compare-notes"), remarks(found.notes));
  if (found.diff) redraw(byId("verdict"), found, () => drawVerdict(found));
  if (runs) redraw(byId("verdict"), found, () => drawDifferences(found));
  if (runs) redraw(byId("pair"), runs, () => fill(byId("pair"), runs.map(sideOfPair)));
  if (found.sides) redraw(byId("comparison"), [found, runs], () => drawComparison(found, runs));
}

/** By name: each node's mean time, and how often it ran in a run. */
function meansOf({ nodes, stats }) {
  const means = [...Map.groupBy(nodes, (node) => node.node)].map(([name, group]) => {
    const count = sum(group, (node) => node.count);
    const seconds = sum(group, (node) => (node.latency?.mean ?? 0) * node.count) / count;
    return [name, { seconds, calls: count / stats.runs }];
  });
  return new Map(means);
}

/** `{what, before, after, tone}`, in words. */
function changeInWords({ kind, node, statistic, name, before, after }) {
  const times = (count) => `${threeDigits(count)}×`;
  const [what, format, isMoreWorse] = {
    latency: [`${statistic} ${node === null ? "latency" : "own time"}`, duration, true],
    tokens: [`${statistic} tokens`, short, true],
    cost: [`${statistic} cost`, dollars, true],
    failures: ["failures", percent, true],
    score: [`score ${name}`, (value) => String(threeDigits(value))],
    model: [`model ${name}`, percent],
    routing: ["route taken", Math.max(before, after) <= 1 ? percent : times],
  }[kind] ?? [kind, times];
  const tone = !isMoreWorse ? "warning" : after > before ? "failed" : "better";
  return { what, before: format(before), after: format(after), tone };
}

function effectInWords({ latency_effect: seconds, failure_effect: share }) {
  const effects = [seconds && signed(seconds, duration), share && `${signed(share, percent)} fail`];
  return effects.filter(Boolean).join(", ");
}

function drawVerdict({ diff, sides }) {
  fill(
    byId("verdict"),
    note(
      diff.regression ? "failed" : "quiet",
      `${counted(diff.before_runs, "run")} before, ${whole(diff.after_runs)} after. `,
      html("b", {}, paragraph(diff.headline)),
      " Open a usual run from ",
      link(toRun(sides[0].paths[0].run), "before"),
      " or ",
      link(toRun(sides[1].paths[0].run), "after"),
      ".",
    ),
  );
}

/** Words that were `[-removed-]` or `{+added+}`. */
const wordDiff = (text) =>
  text
    .split(/(\[-.*?-\]|\{\+.*?\+\})/s)
    .map((piece, at) =>
      at % 2
        ? html(piece[0] === "[" ? "del" : "ins", {}, paragraph(piece.slice(2, -2)))
        : paragraph(piece),
    );

function drawDifferences({ pair, differences }) {
  if (!differences) return fill(byId("verdict"));
  const row = ({ kind, node, steps, text }) => {
    const side = steps[1] === null ? 0 : 1;
    const name = link(toRun(pair[side], steps[side]), quoted(node));
    return html("li", {}, name, " ", badge("quiet", kind), wordDiff(text));
  };
  const rows = (some) => html("ol.differences", {}, some.map(row));
  const { true: firsts = [], false: later = [] } = Object.groupBy(
    differences,
    (each) => each.first,
  );
  const same = "These runs do not differ, but for their times and usage.";
  fill(
    byId("verdict"),
    note(
      firsts.length ? "warning" : "quiet",
      html("b", {}, firsts.length ? "Where the runs part" : same),
      rows(firsts),
      later.length > 0 &&
        foldedPart(`${counted(later.length, "difference")} followed`, rows(later)),
    ),
  );
}

function sideOfPair({ row, detail }, at) {
  detail = detail && withDefaults(detail);
  const reader = readerOf(row, detail);
  return html(
    "div.card.part",
    {},
    html(
      "h3",
      {},
      at ? "After: " : "Before: ",
      link(toRun(row.id), quoted(row.traceId)),
      outcomeBadges(row),
      html("small", {}, duration(row.seconds)),
    ),
    detail && outcomeNote(row, detail, reader),
    detail?.conversations.map((each) => conversationView(each, detail, reader)),
    !detail?.conversations.length && remarks(["No conversation."]),
  );
}

/** How a node stands in two runs. One that was cut short or left out did not get faster. */
function vertexOfPair(name, runs, differences, caption) {
  const steps = runs.map(({ detail }) => detail.steps.filter((step) => step.node === name));
  const [before, after] = steps.map((some) => some.find((step) => step.status !== "OK") ?? some[0]);
  const differs = differences.find((each) => each.node === name);
  if (before && !after) return { name, caption, tone: "quiet", flag: "absent" };
  if (after && after.status !== "OK") {
    const { tone, label } = STATUSES[after.status];
    return { name, caption, tone, flag: label.toLowerCase() };
  }
  return { name, caption, tone: differs && "warning", flag: differs?.kind };
}

function subjectOf({ node, service, source: from }) {
  if (node === null) return "(whole run)";
  return (from === null ? "" : `${from} → `) + (service ? `${service}:` : "") + node;
}

/** `runs` are the two, if each side has only one. */
function drawComparison({ diff, sides, differences }, runs) {
  const rows = (diff?.changes ?? []).map((change) => ({ ...change, words: changeInWords(change) }));
  const toned = (tone, text) => html("span.toned", { "data-tone": tone }, text);
  const figure = (label, cell) => ({ label, cell, number: true });
  const what = (row) => [quoted(row.words.what), row.regression && badge("failed", "regression")];
  drawTable(
    byId("change-table"),
    [
      { label: "What", class: "text", cell: (row) => quoted(subjectOf(row)) },
      { label: "Change", class: "wraps", cell: what },
      figure("Before", ({ words }) => words.before),
      figure("After", ({ words }) => toned(words.tone, words.after)),
      rows.some(effectInWords) && figure("Effect on a run", effectInWords),
    ],
    rows,
    { rowAttributes: (row) => ({ "data-key": row.node }) },
  );
  byId("change-pane").hidden = !rows.length;

  const [old, next] = sides.map(meansOf);
  const edges = sides.flatMap((side) => side.edges);
  const names = namesInOrder(edges, [...old.keys(), ...next.keys()]);
  const shift = (name) => (next.get(name)?.seconds ?? 0) - (old.get(name)?.seconds ?? 0);
  drawTable(
    byId("side-table"),
    [
      { label: "Node", class: "text", cell: quoted },
      figure("Before", (name) => duration(old.get(name)?.seconds)),
      figure("After", (name) => duration(next.get(name)?.seconds)),
      figure("Difference", (name) =>
        old.has(name) && next.has(name) ? signed(shift(name), duration) : "–",
      ),
    ],
    names.toSorted((a, b) => Math.abs(shift(b)) - Math.abs(shift(a))),
    { rowAttributes: (name) => ({ "data-key": name }) },
  );
  if (!names.length) return fill(byId("compare-graph"), nothing("No step ran inside these runs."));

  const vertex = (name) => {
    const change = rows.find((row) => row.node === name && row.source === null);
    const caption = [old, next].map((means) => duration(means.get(name)?.seconds)).join(" → ");
    if (runs) return vertexOfPair(name, runs, differences, caption);
    if (!change) return { name, caption };
    const { what, before, after, tone } = change.words;
    // A change in time is of the node's own, so its caption must not count the steps inside it.
    const ownShift = `${signed(change.after - change.before, duration)} own`;
    const flag = change.kind === "latency" ? ownShift : what.slice(0, 24);
    return { name, caption: `${before} → ${after}`, tone, flag: visible(flag) };
  };
  const edge = (each) => {
    const change = rows.find(
      (row) => row.source === names[each.from] && row.node === names[each.to],
    );
    const label = change ? `${change.words.before} → ${change.words.after}` : "";
    return { ...each, label, tone: change && "warning" };
  };
  const mark = drawGraph(
    byId("compare-graph"),
    names.map(vertex),
    flowEdges(edges, names).map(edge),
    {
      label: "The graph of both sides",
      onChoose(at) {
        mark(at);
        for (const id of ["change-table", "side-table"])
          markRows(byId(id), names[at], { andReveal: true });
      },
    },
  );
}

function startCompare() {
  byId("compare-scope").hidden = !source.isLive;
  const [before, after] = [byId("before"), byId("after")];
  const compare = (first, second) => go({ before: first.value.trim(), after: second.value.trim() });
  for (const box of [before, after]) box.addEventListener("change", () => compare(before, after));
  byId("swap").addEventListener("click", () => compare(after, before));
}
