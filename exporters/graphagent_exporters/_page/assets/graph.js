// Draws a graph, in which a vertex may be a frame around a graph of its own.

const BOX = { height: 40, padding: 10, leastWidth: 76 };
const FRAME = { header: 27, padding: 8 };
const END = { width: 44, height: 22 };
const MARGIN = 16;

const ruler = document.createElement("canvas").getContext("2d");
const FONT_FAMILY = getComputedStyle(document.body).fontFamily;

/** As much of `text` as fits, and its width. The middle goes: names often differ at the end. */
function fitText(text, font, room) {
  ruler.font = `${font} ${FONT_FAMILY}`;
  const characters = [...visible(text)];
  let shown = characters.join("");
  for (
    let kept = Math.min(30, characters.length >> 1);
    ruler.measureText(shown).width > room && kept > 1;
    kept--
  ) {
    shown = `${characters.slice(0, kept).join("")}…${characters.slice(-kept).join("")}`;
  }
  return [shown, Math.ceil(ruler.measureText(shown).width)];
}

/**
 * Draws into `holder`, and returns a function that marks a vertex, by position, as chosen.
 *
 * A vertex is `{name, caption, alert, flag, parent, heat, tone, operation, critical}`, or
 * `{name, parent, isEnd}` for where a route leads out. An edge, which joins siblings, is
 * `{from, to, label, hint, kind, tone, weight, critical}`. Both refer to vertices by position.
 */
function drawGraph(holder, given, givenEdges, { label, onChoose }) {
  const vertices = given.map((vertex, at) => ({ ...vertex, at, parent: vertex.parent ?? null }));
  const edges = givenEdges.map((edge) => {
    const [text, width] = fitText(edge.label, "11px", 150);
    const ends = { from: vertices[edge.from], to: vertices[edge.to] };
    return { ...edge, ...ends, text, labelWidth: width && width + 8 };
  });
  const verticesIn = Map.groupBy(vertices, (vertex) => vertex.parent);
  const edgesIn = Map.groupBy(edges, (edge) => edge.from.parent);

  function drawInside(parent) {
    const members = verticesIn.get(parent) ?? [];
    const links = edgesIn.get(parent) ?? [];
    for (const vertex of members)
      drawVertex(vertex, verticesIn.has(vertex.at) && drawInside(vertex.at));
    const size = layOut(members, links);
    const criticalOnTop = links.toSorted((a, b) => Boolean(a.critical) - Boolean(b.critical));
    for (const { group, x, y } of members) group.setAttribute("transform", `translate(${x} ${y})`);
    return {
      ...size,
      group: svg(
        "g",
        {},
        criticalOnTop.map(drawEdge),
        members.map(({ group }) => group),
      ),
    };
  }

  const content = drawInside(null);
  const [width, height] = [content.width + 2 * MARGIN, content.height + 2 * MARGIN];
  const viewBox = `${-MARGIN} ${-MARGIN} ${width} ${height}`;
  const picture = svg("svg", { viewBox, role: "group", "aria-label": label }, content.group);
  const pane = html("div.pane", { tabindex: -1 }, picture);

  const inReadingOrder = (parent) =>
    (verticesIn.get(parent) ?? [])
      .filter((vertex) => !vertex.isEnd)
      .toSorted((a, b) => a.y - b.y || a.x - b.x)
      .flatMap((vertex) => [vertex, ...inReadingOrder(vertex.at)]);
  const order = inReadingOrder(null);
  let chosen = order[0];
  chosen.button.setAttribute("tabindex", 0);
  function mark(at) {
    chosen.button.ariaPressed = false;
    if (at === null) return;
    chosen.button.setAttribute("tabindex", -1);
    chosen = vertices[at];
    chosen.button.setAttribute("tabindex", 0);
    chosen.button.ariaPressed = true;
    for (const edge of edges)
      edge.group.classList.toggle("near", edge.from === chosen || edge.to === chosen);
    reveal(chosen.button, pane);
  }
  for (const vertex of order) vertex.button.addEventListener("click", () => onChoose(vertex.at));
  picture.addEventListener("keydown", (event) => {
    const key = { ArrowRight: "ArrowDown", ArrowLeft: "ArrowUp" }[event.key] ?? event.key;
    const at = order.indexOf(chosen);
    const next = order[key === "Enter" || key === " " ? at : moved(key, at, order.length)];
    if (!next || event.altKey) return;
    event.preventDefault();
    next.button.focus();
    onChoose(next.at, { isPassing: next !== chosen });
  });

  picture.style.setProperty("--width", `${width}px`);
  const zoomedTo = holder.querySelector("svg")?.style.width;
  if (zoomedTo && holder.dataset.shows === label) picture.style.width = zoomedTo;
  const isNew = holder.dataset.shows !== label;
  holder.dataset.shows = label;
  fill(holder, pane);
  const controls = zoomControls(pane, picture, width, height);
  holder.parentElement.querySelector(".zoom").replaceChildren(...controls);
  if (isNew && controls.at(-1).ariaPressed === "true") controls.at(-1).click();
  // Beside a run's graph is what the reader came for, so only a table gives way unasked.
  if (isNew && holder.closest(".split") && width > 1.6 * pane.clientWidth) controls.at(-1).click();
  centre(order[0].button, pane);
  return mark;
}

/** Gives `vertex` its size and its elements. `inner` is the drawing that it frames, if any. */
function drawVertex(vertex, inner) {
  if (vertex.isEnd) {
    const shape = [svg("rect", { ...END, rx: 11 }), svg("text", { x: 22, y: 15 }, vertex.name)];
    return Object.assign(vertex, END, { group: svg("g.end", {}, shape) });
  }
  const [name, nameWidth] = fitText(vertex.name || EMPTY, "600 13px", 190);
  const alert = vertex.alert ? ` ${vertex.alert}` : "";
  const [, captionWidth] = fitText(vertex.caption + alert, "600 11px", Infinity);
  const textWidth = inner ? nameWidth + 8 + captionWidth : Math.max(nameWidth, captionWidth);
  vertex.width = Math.max(
    BOX.leastWidth,
    textWidth + 2 * BOX.padding,
    inner && inner.width + 2 * FRAME.padding,
  );
  vertex.height = inner ? FRAME.header + inner.height + FRAME.padding : BOX.height;
  if (inner)
    inner.group.setAttribute(
      "transform",
      `translate(${(vertex.width - inner.width) / 2} ${FRAME.header})`,
    );

  const hints = [vertex.caption + alert, vertex.flag, vertex.critical && "on the critical path"];
  const middle = vertex.width / 2;
  const captionAt = inner ? { x: vertex.width - BOX.padding, y: 18 } : { x: middle, y: 32 };
  vertex.button = svg(
    inner ? "g.vertex.frame" : "g.vertex",
    {
      role: "button",
      tabindex: -1,
      "aria-pressed": "false",
      "data-tone": vertex.tone,
      "data-operation": vertex.operation,
      class: vertex.critical && "critical",
      "--heat": vertex.heat,
    },
    svg("title", {}, `${visible(vertex.name)}: ${hints.filter(Boolean).join(", ")}`),
    svg("rect", { width: vertex.width, height: vertex.height, rx: inner ? 11 : 8 }),
    svg("text.name", inner ? { x: BOX.padding, y: 18 } : { x: middle, y: 17 }, name),
    svg("text.caption", captionAt, vertex.caption, svg("tspan.alert", {}, alert)),
    vertex.flag && drawFlag(vertex),
  );
  vertex.group = svg("g", {}, vertex.button, inner && inner.group);
}

function drawFlag({ flag, width }) {
  const length = fitText(flag, "600 10px", Infinity)[1] + 10;
  return svg(
    "g.flag",
    { transform: `translate(${width - length + 14} -9)` },
    svg("rect", { width: length, height: 15, rx: 7.5 }),
    svg("text", { x: length / 2, y: 11 }, flag),
  );
}

/** What to write on an edge. The usual kinds need no word, or have a line of their own. */
function edgeName(via, action) {
  return action || (["next", "route", "inferred", "call", null].includes(via) ? "" : via);
}

function drawEdge(edge) {
  const [x, y] = edge.labelAt;
  edge.group = svg(
    "g.edge",
    {
      "data-kind": edge.kind,
      "data-tone": edge.tone,
      class: edge.critical && "critical",
      "--weight": edge.weight,
    },
    svg(
      "title",
      {},
      `${visible(edge.from.name)} → ${visible(edge.to.name)}: ${visible(edge.hint)}`,
    ),
    svg("path.line", { d: edge.path }),
    svg("path.tip", {
      d: "M0 1L-4 -6H4Z",
      transform: `translate(${edge.tip.at}) rotate(${edge.tip.turn})`,
    }),
    edge.text !== "" && [
      svg("rect", {
        x: x - edge.labelWidth / 2,
        y: y - 8,
        width: edge.labelWidth,
        height: 16,
        rx: 8,
      }),
      svg("text", { x, y: y + 4 }, edge.text),
    ],
  );
  return edge.group;
}

function centre(element, pane) {
  const [inner, outer] = [element, pane].map((each) => each.getBoundingClientRect());
  pane.scrollLeft += (inner.left + inner.right - outer.left - outer.right) / 2;
}

function zoomControls(pane, picture, width, height) {
  const zoomTo = (newWidth) => {
    const across = (pane.scrollLeft + pane.clientWidth / 2) / pane.scrollWidth;
    const down = (pane.scrollTop + pane.clientHeight / 2) / pane.scrollHeight;
    picture.style.width = `${Math.max(20, Math.min(3 * width, newWidth))}px`;
    pane.scrollTo(
      across * pane.scrollWidth - pane.clientWidth / 2,
      down * pane.scrollHeight - pane.clientHeight / 2,
    );
  };
  const zoomBy = (factor) => zoomTo(picture.getBoundingClientRect().width * factor);
  const showWhole = () =>
    zoomTo(Math.min(width, pane.clientWidth, (pane.clientHeight * width) / height));
  const card = pane.closest(".split, #run-detail");
  const widen = () => (wide.ariaPressed = card.classList.toggle("wide"));
  const control = (sign, label, onclick) =>
    html("button", { type: "button", title: label, "aria-label": label, onclick }, sign);
  const wide = control("Wide", "Wide view", widen);
  wide.ariaPressed = card.classList.contains("wide");
  return [
    control("−", "Zoom out", () => zoomBy(0.8)),
    control("+", "Zoom in", () => zoomBy(1.25)),
    control("Fit", "Fit the whole graph", showWhole),
    wide,
  ];
}
