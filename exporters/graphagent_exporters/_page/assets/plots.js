// Latency plots of the runs that the filter matches.

const PLOT = { height: 210, left: 56, right: 12, top: 26, bottom: 40 };
const LEAST_SECONDS = 1e-7;

/** Of sorted values. */
function quantile(sorted, share) {
  const at = share * (sorted.length - 1);
  return sorted[Math.floor(at)] + (at % 1) * (sorted[Math.ceil(at)] - sorted[Math.floor(at)]);
}

/** Maps seconds to 0..1, by logarithm, and offers round ticks. */
function logScale(values) {
  const log = (seconds) => Math.log10(Math.max(seconds, LEAST_SECONDS));
  const low = log(values.reduce((a, b) => Math.min(a, b))) - 0.05;
  const high = log(values.reduce((a, b) => Math.max(a, b))) + 0.05;
  const scale = (seconds) => (log(seconds) - low) / (high - low);
  scale.invert = (share) => 10 ** (low + share * (high - low));
  scale.ticks = (most) => {
    const ticks = [];
    // The roundest first, then others where there is room.
    for (const digit of high - low > 2 ? [1] : [1, 2, 5, 3, 4, 6, 8, 7, 9, 1.5, 1.2, 2.5]) {
      for (let power = Math.floor(low); power <= high; power++) {
        const at = (power + Math.log10(digit) - low) / (high - low);
        const isClear = ticks.every((tick) => Math.abs(scale(tick) - at) > 1 / most);
        if (isClear && at >= 0 && at <= 1) ticks.push(digit * 10 ** power);
      }
    }
    return ticks;
  };
  return scale;
}

function plotArea(width, left = PLOT.left) {
  const { height, right, top, bottom } = PLOT;
  const x = (share) => left + share * (width - left - right);
  const y = (share) => height - bottom - share * (height - top - bottom);
  return {
    x,
    y,
    level: (share, label) => [
      svg("line.grid", { x1: x(0), x2: x(1), y1: y(share), y2: y(share) }),
      svg("text", { x: left - 8, y: y(share) + 4, "text-anchor": "end" }, label),
    ],
    footing: (share, label, anchor = "middle") =>
      svg("text", { x: x(share), y: y(0) + 16, "text-anchor": anchor }, label),
    axes: (across, up) => [
      svg("text.axis-name", { x: x(0.5), y: height - 5, "text-anchor": "middle" }, across),
      svg("text.axis-name", { x: 0, y: 10 }, up),
    ],
    picture: (label, ...marks) =>
      svg("svg", { viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label }, marks),
  };
}

function histogram(runs, width) {
  const { x, y, level, footing, axes, picture } = plotArea(width);
  const sorted = Float64Array.from(runs, (run) => run.seconds).sort();
  const scale = logScale(sorted);
  const binCount = Math.max(
    12,
    Math.min(Math.floor(width / 11), 3 * Math.ceil(Math.sqrt(runs.length))),
  );
  const bins = Map.groupBy(runs, (run) => Math.floor(scale(run.seconds) * binCount));
  const tallest = Math.max(...[...bins.values()].map((bin) => bin.length));
  const step = 10 ** Math.floor(Math.log10(Math.max(1, tallest / 2)));
  const half = Math.ceil(tallest / 2 / step) * step;

  const bars = [...bins].map(([at, bin]) => {
    const [from, to] = [at / binCount, (at + 1) / binCount];
    const groups = Map.groupBy(bin, (run) => OUTCOMES[run.outcome].tone);
    let stacked = 0;
    const parts = ["failed", "warning", "quiet", "ok"]
      .filter((tone) => groups.has(tone))
      .map((tone) => {
        const height = Math.max(1.5, y(0) - y(groups.get(tone).length / half / 2));
        stacked += height;
        return svg("rect.mark", {
          x: x(from),
          y: y(0) - stacked,
          width: x(to) - x(from) - 1.5,
          height,
          "data-tone": tone,
        });
      });
    const range = `${duration(scale.invert(from))} to ${duration(scale.invert(to))}`;
    return svg("g", {}, svg("title", {}, `${range}: ${counted(bin.length, "run")}`), parts);
  });

  const marks = [50, 95, 99].map((rank) => [`p${rank}`, quantile(sorted, rank / 100)]);
  let labelledAt = -Infinity;
  const lines = marks.map(([label, seconds]) => {
    const at = x(scale(seconds));
    if (at - labelledAt < 28) return null;
    labelledAt = at;
    return [
      svg("line.quantile", { x1: at, x2: at, y1: y(1) - 4, y2: y(0) }),
      svg("text", { x: at, y: y(1) - 8, "text-anchor": "middle" }, label),
    ];
  });
  const summary = marks.map(([label, seconds]) => `${label} ${duration(seconds)}`).join(" · ");
  const levels = [0, 1, 2].map((times) => level(times / 2, short(times * half)));
  const ticks = scale.ticks(width / 80).map((tick) => footing(scale(tick), duration(tick)));
  const frame = [levels, ticks, axes("Duration", "Runs")];
  return [summary, picture(`Histogram of run durations: ${summary}`, frame, bars, lines)];
}

function scatter(runs, width, onChoose) {
  const { x, y, level, footing, axes, picture } = plotArea(width);
  const scale = logScale(runs.map((run) => run.seconds));
  const first = runs.reduce((least, run) => Math.min(least, run.start), Infinity);
  const last = runs.reduce((most, run) => Math.max(most, run.start), -Infinity);
  const across = (run) =>
    last > first ? 0.01 + (0.98 * (run.start - first)) / (last - first) : 0.5;
  const place = (run) => [Math.round(x(across(run))), Math.round(y(scale(run.seconds)))];

  // One path per tone, since ten thousand elements would be slow.
  const groups = Map.groupBy(runs, (run) => OUTCOMES[run.outcome].tone);
  const size = runs.length > 2000 ? 2.5 : runs.length > 200 ? 4 : 7;
  const dots = ["ok", "quiet", "warning", "failed"].map((tone) => {
    const moves = new Set((groups.get(tone) ?? []).map((run) => `M${place(run)}h0`));
    return svg("path.dots", { d: [...moves].join(""), "data-tone": tone, "stroke-width": size });
  });
  const levels = scale.ticks(6).map((tick) => level(scale(tick), duration(tick)));
  const end =
    last - first < 60_000 || width < 360 ? `+${duration((last - first) / 1000)}` : moment(last);
  const ends = [footing(0, moment(first), "start"), last > first && footing(1, end, "end")];
  const ring = svg("circle.ring", { r: 0 });
  const hint = svg("title");
  const plot = picture(
    "Each run's duration by its start time. The table above lists the same runs.",
    hint,
    levels,
    ends,
    axes(`Started (${READERS_ZONE})`, "Duration"),
    dots,
    ring,
  );

  const nearest = ({ offsetX, offsetY }) => {
    let [best, least] = [null, 12];
    for (const run of runs) {
      const [atX, atY] = place(run);
      const distance = Math.hypot(atX - offsetX, atY - offsetY);
      if (distance < least) [best, least] = [run, distance];
    }
    return best;
  };
  plot.addEventListener("pointermove", (event) => {
    const run = nearest(event);
    plot.classList.toggle("pointing", run !== null);
    ring.setAttribute("r", run ? 6 : 0);
    hint.textContent = run ? `${visible(run.traceId)}: ${duration(run.seconds)}` : "";
    if (run) ring.setAttribute("transform", `translate(${place(run)})`);
  });
  plot.addEventListener("pointerleave", () => ring.setAttribute("r", 0));
  plot.addEventListener("click", (event) => {
    const run = nearest(event);
    if (run) onChoose(run);
  });
  return plot;
}

/** `runs` may be only the latest of the `count` that match. */
function drawPlots(runs, count) {
  const ended = runs.filter((run) => run.seconds !== null);
  byId("plots").hidden = ended.length < 2;
  if (ended.length < 2) return;
  const [left, right] = [byId("histogram"), byId("scatter")];
  const [summary, bars] = histogram(ended, left.clientWidth);
  fill(byId("quantiles"), runs.length < count && `The latest ${whole(runs.length)}: `, summary);
  fill(left, bars);
  fill(
    right,
    scatter(ended, right.clientWidth, (run) => go(toRun(run.id))),
  );
}
