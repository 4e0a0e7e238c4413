// A run's steps as a tree of bars on one time axis.

const DEEPEST_INDENT = 10;

/** The steps, each followed by those inside it, and each given its `depth`. */
function inTreeOrder(steps) {
  const inside = Map.groupBy(steps.slice(1), (step) => step.under);
  const order = [];
  const waiting = [[steps[0], 0]];
  while (waiting.length) {
    const [step, depth] = waiting.pop();
    const children = inside.get(step.id) ?? [];
    order.push(Object.assign(step, { depth, hasChildren: children.length > 0 }));
    waiting.push(...children.toReversed().map((child) => [child, depth + 1]));
  }
  return order;
}

/**
 * Returns `mark(step)`, which shows a step as chosen, and `zoom()`, to it or back out. `kept` is
 * `{folded, closeUp}`, which outlasts this drawing, so that a run can grow under the reader.
 */
function drawTimeline(holder, { steps, stepsById, logs, first, last }, kept, onChoose) {
  const order = inTreeOrder(steps);
  const logsOf = Map.groupBy(logs, (log) => log.step);
  const span = last - first || 1;
  const stretch = (from, to) => ({ "--from": (from - first) / span, "--to": (to - first) / span });

  const row = (step) => {
    const { label, tone } = statusOf(step);
    const onclick = (event) => {
      const isFolding = event.target.matches(".twist") && step.hasChildren;
      if (isFolding) fold(step, !step.folded);
      onChoose(step, { isPassing: isFolding });
    };
    const aside = step.remarks.join("; ");
    const needsLabel = tone !== "ok" && !aside.startsWith(label.toLowerCase());
    const notes = [step.attempt > 1 && `try ${step.attempt}`, needsLabel && label];
    return html(
      "div.step",
      {
        id: `step-${step.id}`,
        role: "treeitem",
        "aria-level": step.depth + 1,
        "aria-expanded": step.hasChildren && "true",
        "aria-selected": "false",
        "aria-description": step.critical > 0 && "on the critical path",
        "data-tone": tone,
        "data-operation": step.operation,
        class: step.isInferred && "inferred",
        "--depth": Math.min(step.depth, DEEPEST_INDENT),
        onclick,
        ondblclick: (event) => event.target.matches(".twist") || zoom(),
      },
      html(
        "span.label",
        {},
        html("span.twist", { "aria-hidden": "true" }),
        quoted(nameOf(step)),
        operationChip(step),
        html("small", {}, notes.filter(Boolean).join(" · ")),
        aside && html("span.aside", { title: visible(aside) }, quoted(aside)),
      ),
      html(
        "span.track",
        {},
        html(
          "i.bar",
          stretch(step.start, step.seconds === null ? last : step.start + step.seconds),
        ),
        step.segments.map(([from, to]) => html("i.waited", stretch(from, to))),
        step.waits.map((wait) =>
          html("i.held", {
            ...stretch(wait.from, wait.to),
            title: visible(waitInWords(wait, (id) => stepsById.get(id)?.node ?? id).join("")),
          }),
        ),
        (logsOf.get(step.id) ?? []).map((log) =>
          html("i.logged", { ...stretch(log.time, log.time), title: visible(log.text) }),
        ),
      ),
      html("span.number", {}, timeOf(step)),
    );
  };
  for (const step of order) step.row = row(step);

  const ticks = html("span.track");
  const axis = html(
    "div.axis",
    { "aria-hidden": "true" },
    html("span", {}, "Step"),
    ticks,
    html("span.number", {}, "Took"),
  );
  const tree = html(
    "div",
    { role: "tree", tabindex: 0, "aria-label": "Timeline", class: order.length > 300 && "long" },
    order.map((step) => step.row),
  );
  const pane = html("div.pane", { tabindex: -1 }, axis, tree);
  fill(holder, pane);
  byId("inferred-key").hidden = !steps.some((step) => step.isInferred);

  let chosen = order[0];
  let shown = [first, last];

  function look(from, to) {
    shown = [from, to];
    const length = to - from || span;
    pane.style.setProperty("--left", (from - first) / span);
    pane.style.setProperty("--zoom", span / length);
    const least = length / Math.max(1, ticks.clientWidth / 64);
    const gap = [1, 2, 5, 10]
      .map((digit) => digit * 10 ** Math.floor(Math.log10(least)))
      .find((size) => size >= least);
    // Three digits cannot tell apart the times of a close-up, so its axis starts afresh.
    const isWhole = from === first && to === last;
    kept.closeUp = isWhole ? null : shown;
    const origin = isWhole ? 0 : from;
    const labels = [];
    for (
      let at = Math.ceil((from - origin) / gap);
      origin + at * gap < from + length - least / 1.2;
      at++
    ) {
      const time = origin + at * gap;
      labels.push(html("b", stretch(time, time), (isWhole ? "" : "+") + duration(at * gap)));
    }
    fill(ticks, labels);
    byId("zoom-step").ariaPressed = !isWhole;
  }

  function zoom() {
    const wanted = [chosen.start, chosen.seconds === null ? last : chosen.start + chosen.seconds];
    const isZoomed = shown[0] !== first || shown[1] !== last;
    look(...(isZoomed || wanted[0] === wanted[1] ? [first, last] : wanted));
  }

  function fold(step, folded) {
    if (!step.hasChildren) return;
    step.folded = folded;
    kept.folded[folded ? "add" : "delete"](step.id);
    step.row.ariaExpanded = !folded;
    for (const each of order.slice(1)) {
      const parent = stepsById.get(each.under);
      each.row.hidden = parent.row.hidden || Boolean(parent.folded);
    }
  }

  function mark(step) {
    for (let parent = step; step.row.hidden; parent = stepsById.get(parent.under)) {
      if (parent.folded) fold(parent, false);
    }
    chosen.row.ariaSelected = false;
    chosen = step;
    chosen.row.ariaSelected = true;
    tree.setAttribute("aria-activedescendant", chosen.row.id);
    reveal(chosen.row, pane, axis.offsetHeight);
  }

  tree.addEventListener("keydown", (event) => {
    if (event.altKey) return;
    const open = order.filter((step) => !step.row.hidden);
    const to = moved(event.key, open.indexOf(chosen), open.length);
    if (to !== undefined) onChoose(open[to], { isPassing: true });
    else if (event.key === "Enter") zoom();
    else if (event.key === "ArrowRight") fold(chosen, false);
    else if (event.key !== "ArrowLeft") return;
    else if (chosen.hasChildren && !chosen.folded) fold(chosen, true);
    else onChoose(stepsById.get(chosen.under) ?? chosen, { isPassing: true });
    event.preventDefault();
  });
  for (const step of order) if (kept.folded.has(step.id)) fold(step, true);
  look(...(kept.closeUp ?? [first, last]));
  onWidth(ticks, () => look(...shown));
  return { mark, zoom };
}
