// A layered, top-down layout of a directed graph. It knows nothing of the page.
//
// Vertices take the even rows. Every edge crosses each row between its ends at a waypoint, which
// is placed like a thin vertex, so that no edge or label is drawn over a box.

const VERTEX_GAP = 16;
const WAYPOINT_GAP = 8;
const LOOP_REACH = 20;
const WIDEST_LOOSE_FAN = 4;
const SWEEPS = 5;
const UNTANGLING_EFFORT = 1500; // cells, over all starts

/**
 * Gives each vertex `{width, height}` its `x` and `y`, and each edge `{from, to, labelWidth}` an
 * SVG `path`, a `tip` and a `labelAt`. An edge that `isAside` moves no vertex. Returns the size of
 * the whole.
 */
function layOut(vertices, edges) {
  const cells = new Map(vertices.map((vertex) => [vertex, cell(vertex.width, vertex.height)]));
  const loops = edges.filter((edge) => edge.from === edge.to);
  for (const loop of loops) cells.get(loop.from).margin = LOOP_REACH + loop.labelWidth;
  const links = edges
    .filter((edge) => edge.from !== edge.to && !edge.isAside)
    .map((edge) => ({ edge, top: cells.get(edge.from), bottom: cells.get(edge.to) }));

  const rows = fillRows(breakCycles([...cells.values()], links), links);
  untangle(rows);
  const size = { width: placeAcross(rows), height: placeDown(rows) };

  for (const [vertex, { x, row }] of cells) {
    Object.assign(vertex, { x: x - vertex.width / 2, y: rows[row].y });
  }
  for (const link of links) routeLink(link, rows);
  loops.forEach(routeLoop);
  for (const edge of edges) if (edge.isAside) routeAside(edge, vertices);
  return size;
}

function cell(width, height, isWaypoint = false) {
  return { width, height, isWaypoint, margin: 0, row: 0, x: 0, offset: 0, above: [], below: [] };
}

/** Turns round the links that close a cycle. Returns the cells, each before those it links to. */
function breakCycles(cells, links) {
  const leaving = Map.groupBy(links, (link) => link.top);
  const open = new Set();
  const done = new Set();
  const visit = (from) => {
    if (done.has(from)) return;
    open.add(from);
    for (const link of leaving.get(from) ?? []) {
      if (open.has(link.bottom)) Object.assign(link, { top: link.bottom, bottom: from, up: true });
      else visit(link.bottom);
    }
    open.delete(from);
    done.add(from);
  };
  const entered = new Set(links.map((link) => link.bottom));
  cells.filter((start) => !entered.has(start)).forEach(visit);
  cells.forEach(visit);

  const entering = Map.groupBy(links, (link) => link.bottom);
  const sorted = new Set();
  const add = (next) => {
    if (sorted.has(next)) return;
    for (const link of entering.get(next) ?? []) add(link.top);
    sorted.add(next);
  };
  cells.forEach(add);
  return [...sorted];
}

/** Puts each cell below its causes. A row never wraps, or parallel steps would look like stages. */
function fillRows(sorted, links) {
  const entering = Map.groupBy(links, (link) => link.bottom);
  const rows = [];
  for (const next of sorted) {
    next.row = Math.max(0, ...(entering.get(next) ?? []).map((link) => link.top.row + 2));
    while (rows.length <= next.row) rows.push({ cells: [] });
    rows[next.row].cells.push(next);
  }
  addWaypoints(
    rows,
    sorted.flatMap((next) => entering.get(next) ?? []),
  );
  return rows;
}

/** The edges of a wide fan-out, or of a wide join, share their waypoints, and so form one trunk. */
function addWaypoints(rows, links) {
  const downward = links.filter((link) => !link.up);
  const trunks = new Map();
  for (const end of ["bottom", "top"]) {
    for (const fan of Map.groupBy(downward, (link) => link[end]).values()) {
      const trunk = [];
      if (fan.length > WIDEST_LOOSE_FAN) fan.forEach((link) => trunks.set(link, trunk));
    }
  }
  for (const link of links) {
    link.waypoints = [];
    for (let row = link.top.row + 1; row < link.bottom.row; row++) {
      const labelWidth = row === link.bottom.row - 1 ? link.edge.labelWidth : 0;
      const trunk = (!labelWidth && trunks.get(link)) || [];
      if (!trunk[row]) {
        trunk[row] = Object.assign(cell(labelWidth, labelWidth ? 16 : 0, true), { row });
        rows[row].cells.push(trunk[row]);
      }
      link.waypoints.push(trunk[row]);
    }
    [link.top, ...link.waypoints, link.bottom].reduce((upper, lower) => {
      if (!upper.below.includes(lower)) {
        upper.below.push(lower);
        lower.above.push(upper);
      }
      return lower;
    });
  }
}

/** Calls `visit(row, side)` down the rows and back up; `side` is the one just visited. */
function sweep(rows, visit) {
  for (let round = 0; round < SWEEPS; round++) {
    for (const row of rows.toReversed()) visit(row, "below");
    for (const row of rows) visit(row, "above");
  }
}

function meanX(cells, otherwise) {
  return cells.length ? cells.reduce((sum, { x }) => sum + x, 0) / cells.length : otherwise;
}

/** Sorts each row by where its cells' neighbours are, from several starts, and keeps the best. */
function untangle(rows) {
  const number = (cells) => cells.forEach((each, at) => (each.x = (at + 0.5) / cells.length));
  const sort = ({ cells }, place) => {
    for (const each of cells) each.x = place(each);
    number(cells.sort((a, b) => a.x - b.x));
  };
  let seed = 1; // so that a graph always looks the same
  const random = () => (seed = (seed * 16807) % 2147483647);
  const cellCount = rows.reduce((count, row) => count + row.cells.length, 0);
  let best = { crossings: Infinity };
  for (const row of rows) number(row.cells);
  for (const row of rows) sort(row, (each) => meanX(each.above, each.x));
  for (let start = 0; start < UNTANGLING_EFFORT / cellCount && best.crossings > 0; start++) {
    if (start > 0) rows.forEach((row) => sort(row, random));
    sweep(rows, (row, side) => sort(row, (each) => meanX(each[side], each.x)));
    const crossings = rows.reduce((count, row) => count + crossingsBelow(row), 0);
    if (crossings < best.crossings) best = { crossings, orders: rows.map((row) => [...row.cells]) };
  }
  rows.forEach((row, at) => (row.cells = best.orders[at]));
}

function crossingsBelow(row) {
  const endsSoFar = [];
  let crossings = 0;
  for (const { below } of row.cells) {
    for (const { x } of below) crossings += endsSoFar.filter((end) => end > x).length;
    endsSoFar.push(...below.map(({ x }) => x));
  }
  return crossings;
}

function placeAcross(rows) {
  // No row may stray far beyond the widest, or the graph would become a staircase.
  const reach = 0.55 * Math.max(...rows.map((row) => spaceOut(row)));
  for (const row of rows) packRow(row, reach, () => 0);
  sweep(rows, (row, side) => packRow(row, reach, (each) => meanX(each[side], each.x)));
  sweep(rows, (row) =>
    packRow(row, reach, (each) => meanX([...each.above, ...each.below], each.x)),
  );
  const cells = rows.flatMap((row) => row.cells);
  const left = cells.reduce((least, each) => Math.min(least, each.x - each.width / 2), Infinity);
  for (const each of cells) each.x -= left;
  return cells.reduce((most, each) => Math.max(most, each.x + each.width / 2 + each.margin), 0);
}

/** Gives each cell its `offset` in a row that is packed tight, and the row its `width`. */
function spaceOut(row) {
  row.width = 0;
  row.cells.forEach((each, at) => {
    if (at > 0)
      row.width += row.cells[at - 1].isWaypoint && each.isWaypoint ? WAYPOINT_GAP : VERTEX_GAP;
    each.offset = row.width + each.width / 2;
    row.width += each.width + each.margin;
  });
  return row.width;
}

/** Moves cells as near to their wishes as order and gaps allow: neighbours that collide pool. */
function packRow({ cells, width }, reach, wish) {
  const pools = [];
  cells.forEach((each, at) => {
    const pool = { first: at, count: 1, sum: wish(each) - each.offset };
    while (pools.length && pools.at(-1).sum / pools.at(-1).count > pool.sum / pool.count) {
      const { first, count, sum } = pools.pop();
      Object.assign(pool, { first, count: count + pool.count, sum: sum + pool.sum });
    }
    pools.push(pool);
  });
  for (const { first, count, sum } of pools) {
    const shift = Math.max(-reach, Math.min(reach - width, sum / count));
    for (const each of cells.slice(first, first + count)) each.x = shift + each.offset;
  }
}

function placeDown(rows) {
  let y = 0;
  rows.forEach((row, at) => {
    // An edge that travels far sideways needs more height to bend in.
    const travel = row.cells.flatMap((each) => each.above.map(({ x }) => Math.abs(x - each.x)));
    const linked = travel.length || row.cells.some((each) => each.below.length);
    const gap = at === 0 ? 0 : linked ? Math.min(36, 13 + Math.max(0, ...travel) / 14) : 5;
    row.y = y + gap;
    row.height = Math.max(0, ...row.cells.map((each) => each.height));
    y = row.y + row.height;
  });
  return y;
}

/** Where the edge through `waypoint` meets a box: spread along its side, in the edges' order. */
function port(box, waypoints, waypoint) {
  const order = waypoints.toSorted((a, b) => a.x - b.x);
  const spacing = Math.min(22, (box.width - 24) / order.length);
  return box.x + (order.indexOf(waypoint) - (order.length - 1) / 2) * spacing;
}

function routeLink({ edge, top, bottom, waypoints, up }, rows) {
  const through = (x, { row }, from = 0) => [
    [x, rows[row].y + from],
    [x, rows[row].y + rows[row].height],
  ];
  const points = [
    ...through(port(top, top.below, waypoints[0]), top, top.height),
    ...waypoints.flatMap((waypoint) => through(waypoint.x, waypoint)),
    [port(bottom, bottom.above, waypoints.at(-1)), rows[bottom.row].y],
  ];
  // With no label or trunk to steer by, one curve is smoother than two.
  const [{ above, below, row: between }] = waypoints;
  const isFree = above.length + below.length === 2 && !rows[between].height;
  if (waypoints.length === 1 && isFree) points.splice(2, 2);
  if (up) points.reverse();
  const moves = points.slice(1).map(([x, y], at) => {
    const [fromX, fromY] = points[at];
    if (y === fromY) return "";
    const middle = (y + fromY) / 2;
    return x === fromX ? `V${y}` : `C${fromX} ${middle} ${x} ${middle} ${x} ${y}`;
  });
  edge.path = `M${points[0].join(" ")}${moves.join("")}`;
  edge.tip = { at: points.at(-1), turn: up ? 180 : 0 };
  const { x, row } = waypoints.at(-1);
  edge.labelAt = [x, rows[row].y + rows[row].height / 2];
}

/** From the side of one box to the facing side of the other, if no box lies between them. */
function routeAside(edge, vertices) {
  const { from, to } = edge;
  const way = to.x + to.width / 2 >= from.x + from.width / 2 ? 1 : -1;
  const side = (box, facing) => [box.x + (facing > 0 ? box.width : 0), box.y + 20 + 6 * way];
  const [[x, y], [endX, endY]] = [side(from, way), side(to, -way)];
  const isBetween = (box) => (box.x - x) * (box.x - endX) < 0 && box.y === from.y;
  if (to.y === from.y && vertices.some(isBetween)) return routeOver(edge, way);
  const reach = way * Math.max(8, Math.abs(endX - x) / 2);
  edge.path = `M${x} ${y}C${x + reach} ${y} ${endX - reach} ${endY} ${endX} ${endY}`;
  edge.tip = { at: [endX, endY], turn: -90 * way };
  edge.labelAt = [x, y];
}

/** Along the top of a row, since an edge that passed behind a box would seem to start there. */
function routeOver(edge, way) {
  const corner = (box, facing) => box.x + (facing > 0 ? box.width - 14 : 14);
  const [x, endX, y] = [corner(edge.from, way), corner(edge.to, -way), edge.from.y];
  const [top, bend] = [y - 11, 6 * way];
  edge.path = `M${x} ${y}Q${x} ${top} ${x + bend} ${top}H${endX - bend}Q${endX} ${top} ${endX} ${y}`;
  edge.tip = { at: [endX, y], turn: 0 };
  edge.labelAt = [x, top];
}

function routeLoop(edge) {
  const x = edge.from.x + edge.from.width;
  const y = edge.from.y + Math.min(edge.from.height / 2, 24);
  const far = x + LOOP_REACH * 1.2;
  edge.path = `M${x} ${y - 9}C${far} ${y - 14} ${far} ${y + 11} ${x} ${y + 9}`;
  edge.tip = { at: [x, y + 9], turn: 90 };
  edge.labelAt = [x + LOOP_REACH + edge.labelWidth / 2, y];
}
