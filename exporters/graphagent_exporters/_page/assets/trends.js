// The Trends view: runs grouped by a field, and each group's figures over time.

const MOST_LINES = 6;
const MOST_SCORES = 4;

/** By field: the table's order, which also chooses the plots' lines. */
const groupOrders = new Map();

async function showTrendsView(address, ask, { filter }) {
  const question = { filter, field: address.by, period: address.per };
  const found = await ask("trends", question, { isSlow: true });
  const { field, period, count, groups } = found;
  const labelOf = (each) => (each === "name" ? "flow" : each);
  showChoices(byId("group-by"), found.fields, field, labelOf);
  showChoices(byId("period"), found.periods, period);
  byId("period").disabled = found.periods.length < 2;

  const isTime = field === period;
  const usual = isTime ? visible(field) : found.isVersion ? "First seen" : undefined;
  if (!groupOrders.has(field)) groupOrders.set(field, { by: usual, descending: true });
  const order = groupOrders.get(field);
  const measures = measuresOf(groups);
  const columns = groupColumns(labelOf(field), found, measures, (group) => lines.indexOf(group));
  const lines = isTime
    ? [{ value: "All runs", trend: groups }]
    : inOrder(groups, columns, order).slice(0, MOST_LINES);
  redraw(byId("group-table"), [found, order], () =>
    drawSortableTable(byId("group-table"), columns, groups, order),
  );
  const periods = new Set(lines.flatMap((line) => line.trend.map((each) => each.value)));
  const axis = `${period[0].toUpperCase()}${period.slice(1)} (${found.zone})`;
  byId("trend-plots").hidden = periods.size < 2;
  redraw(byId("trend-plots"), [lines, innerWidth], () => drawTrends(lines, measures, axis));
  fill(
    byId("trend-note"),
    count > groups.length && `Of ${whole(count)} groups, ${groups.length} are shown. `,
    found.isCutShort && `The plots have only the latest ${period}s. `,
    periods.size < 2
      ? `All of these runs began in one ${period}, so there is no trend to draw yet. `
      : !isTime &&
          groups.length > lines.length &&
          `The plots have the table's first ${lines.length}. `,
    `Minutes, hours and days are in ${found.zone}.`,
  );
}

function showChoices(select, choices, chosen, labelOf = String) {
  const options = () => choices.map((each) => option(each, labelOf(each)));
  redraw(select, choices.map(labelOf), () => fill(select, options()));
  select.value = chosen;
}

/** What to show of each group: `{label, of, format}`. `of` gives nothing where it is unknown. */
function measuresOf(groups) {
  const scores = groups.flatMap((group) => group.scores).filter(({ mean }) => mean !== null);
  const perRun = (group, amount) => (amount ? amount / group.runs : null);
  return [
    { label: "Median latency", unit: "Time", of: (group) => group.latency?.p50, format: duration },
    { label: "p95 latency", unit: "Time", of: (group) => group.latency?.p95, format: duration },
    {
      label: "Failed",
      unit: "Share of runs",
      of: (group) => group.failed_runs / group.runs,
      format: percent,
    },
    groups.some((group) => group.cost_usd) && {
      label: "Cost a run",
      unit: "US dollars",
      of: (group) => perRun(group, group.cost_usd),
      format: dollars,
      cell: (group) => spendInWords(group, group.runs),
    },
    groups.some(tokensOf) && {
      label: "Tokens a run",
      unit: "Tokens",
      of: (group) => perRun(group, tokensOf(group)),
      format: short,
      cell: (group) => spentTokens(group, group.runs),
    },
    ...[...new Set(scores.map(({ name }) => name))].slice(0, MOST_SCORES).map((name) => ({
      label: visible(`Mean ${name}`),
      unit: "Score",
      of: (group) => group.scores.find((score) => score.name === name)?.mean,
      format: (value) => String(threeDigits(value)),
    })),
  ].filter(Boolean);
}

/** `lineOf(group)` is the number of its line in the plots, or -1. */
function groupColumns(label, { field, period, groups }, measures, lineOf) {
  const name = (group) => [
    lineOf(group) >= 0 && html("i.key.dot", { "data-line": lineOf(group) }),
    group.value === null
      ? "(none)"
      : narrowingLink(equalTo(field, group.value), quoted(group.value)),
  ];
  const figure = ({ label, of, format, cell }) => ({
    label,
    key: of,
    number: true,
    cell: cell ?? ((group) => (isPresent(of(group)) ? format(of(group)) : "–")),
  });
  return [
    { label: visible(label), class: "text", key: (group) => group.value ?? "", cell: name },
    figure({ label: "Runs", of: (group) => group.runs, format: whole }),
    ...measures.map(figure),
    groups.some((group) => group.cost_usd) &&
      figure({ label: "Cost", of: (group) => group.cost_usd, cell: spendInWords }),
    field !== period &&
      figure({
        label: "First seen",
        of: (group) => group.first_start_ns,
        cell: (group) => periodInWords(group.firstSeen),
      }),
  ];
}

const periodInWords = (period) => period.replace(/T(\d\d)$/, " $1:00").replace("T", " ");

function drawTrends(lines, measures, axis) {
  const figure = ({ label }) =>
    html("figure", {}, html("figcaption", {}, html("h3", {}, label)), html("div.plot"));
  const figures = measures.map(figure);
  const key = ({ value }, at) =>
    html("li", {}, html("i.key.dot", { "data-line": at }), quoted(value ?? "(none)"));
  fill(byId("trend-plots"), lines.length > 1 && html("ul.legend", {}, lines.map(key)), figures);
  if (byId("trend-plots").hidden) return;
  figures.forEach(({ lastChild: holder }, at) =>
    fill(holder, trendPlot(lines, measures[at], axis, holder.clientWidth)),
  );
}

function roundAbove(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 3, 4, 6, 8, 10].find((digit) => digit * power >= value);
}

function trendPlot(lines, { label, unit, of, format }, axis, width) {
  const startOf = (period) => Date.parse(period + "0000-01-01T00:00Z".slice(period.length));
  const known = lines.map((line) => line.trend.filter((point) => isPresent(of(point))));
  const all = known.flat();
  if (!all.length) return nothing("Nothing to plot.");
  const periods = lines.flatMap((line) => line.trend.map((point) => point.value)).sort();
  const [first, last] = [periods[0], periods.at(-1)];
  const low = -largest(all, (point) => -of(point)) || 0;
  const high = roundAbove(largest(all, of)) || (low ? 0 : 1);
  const labels = [0, 0.5, 1].map((share) => format(low + share * (high - low)));
  const margin = 12 + 7 * largest(labels, (text) => text.length);
  const { x, y, level, footing, axes, picture } = plotArea(width, margin);
  const place = (point) => [
    x(0.02 + (0.96 * (startOf(point.value) - startOf(first))) / (startOf(last) - startOf(first))),
    y((of(point) - low) / (high - low)),
  ];
  const drawn = known.map((points, at) => {
    const dot = (point) => {
      const [cx, cy] = place(point);
      const hint = `${lines[at].value ?? "(none)"}, ${point.value}: ${format(of(point))}`;
      const title = svg("title", {}, `${visible(hint)} (${counted(point.runs, "run")})`);
      return svg("circle", { cx, cy, r: points.length > 60 ? 1.5 : 3 }, title);
    };
    const line = svg("polyline", { points: points.map(place).join(" ") });
    return svg("g.trend", { "data-line": at }, line, points.map(dot));
  });
  const levels = labels.map((text, at) => level(at / 2, text));
  const ends = [footing(0, periodInWords(first), "start"), footing(1, periodInWords(last), "end")];
  const frame = [levels, ends, axes(axis, unit)];
  return picture(`${label} over time. The table has each group's figure.`, frame, drawn);
}

function startTrends() {
  byId("group-by").addEventListener("change", ({ target }) => go({ by: target.value }));
  byId("period").addEventListener("change", ({ target }) => go({ per: target.value }));
}
