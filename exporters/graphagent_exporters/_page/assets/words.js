// Numbers, times and outcomes in words.

const whole = new Intl.NumberFormat("en-US").format;
const short = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 })
  .format;
const threeDigits = (value) => Number(value.toPrecision(3));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const cents = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" }).format;
const tiny = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 }).format;
const dollars = (value) => (value >= 0.1 ? cents(value) : `$${tiny(value)}`);
const signed = (value, format) =>
  (value < 0 ? "−" : value > 0 ? "+" : "") + format(Math.abs(value));

/** `~` marks an estimate, and `?` the calls whose cost is unknown. */
function costInWords(cost, isEstimated, hasUnpriced) {
  if (!cost) return hasUnpriced ? "?" : cost === 0 ? "$0" : "–";
  return (isEstimated ? "~" : "") + dollars(cost) + (hasUnpriced ? "+?" : "");
}

const spendInWords = (spend, runs = 1) =>
  costInWords(spend.cost_usd / runs || null, spend.cost_estimated, spend.unpriced_models.length);
const tokensInWords = (count, isShort, format = short) =>
  count ? format(count) + (isShort ? "+?" : "") : isShort ? "?" : "–";
const tokensOf = (spend) => spend.input_tokens + spend.output_tokens;
const spentTokens = (spend, runs = 1) =>
  tokensInWords(tokensOf(spend) / runs, spend.unreported_models.length);

function percent(share) {
  if (share > 0 && share < 0.001) return "<0.1%";
  if (share > 0.999 && share < 1) return ">99.9%";
  return `${Number((share * 100).toFixed(share < 0.1 || share > 0.99 ? 1 : 0))}%`;
}

function duration(seconds) {
  if (!isPresent(seconds)) return "–";
  if (seconds === 0) return "0";
  const units = [
    ["µs", 1e-6],
    ["ms", 1e-3],
    ["s", 1],
    ["min", 60],
  ];
  const [unit, size] = units.find(([, size]) => Math.abs(seconds) / size < 999.5) ?? ["h", 3600];
  return `${threeDigits(seconds / size)} ${unit}`;
}

/** Local time, as 2026-03-01 09:00:00. */
const moment = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" }).format;

const READERS_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;

const OUTCOMES = {
  ok: { label: "OK", tone: "ok" },
  recovered: { label: "Recovered", tone: "warning" },
  failed: { label: "Failed", tone: "failed" },
  cancelled: { label: "Cancelled", tone: "quiet" },
  unfinished: { label: "Unfinished", tone: "quiet" },
};
const STATUSES = {
  OK: { label: "OK", tone: "ok" },
  FALSE: { label: "False", tone: "warning" },
  ERR: { label: "Error", tone: "failed" },
  TIMEOUT: { label: "Timed out", tone: "failed" },
  CANCELLED: { label: "Cancelled", tone: "quiet" },
  UNFINISHED: { label: "Unfinished", tone: "quiet" },
};
const OPERATIONS = {
  chat: "model",
  embeddings: "embeddings",
  tool: "tool",
  retrieval: "retrieval",
  agent: "agent",
};

const statusOf = (step) => STATUSES[step.gaveFalse ? "FALSE" : step.status];
/** An inferred tool ran at some point in its step's time. */
const timeOf = (step, seconds = step.seconds) => (step.isInferred ? "≤ " : "") + duration(seconds);
const nameOf = (step) => (step.item === undefined ? step.node : `${step.node} [${step.item}]`);

/** Ids often differ only at one end, so both ends stay. */
function withoutMiddle(text, longest) {
  const letters = [...text];
  if (letters.length <= longest) return text;
  return [...letters.slice(0, longest - 7), "…", ...letters.slice(-6)].join("");
}

/** An error's type, unless that is only the status of a step that has no error. */
const errorName = (type) => (type === "ERR" || type === "TIMEOUT" ? STATUSES[type].label : type);

/** An id is shown in a command only if no shell could read it as anything else. */
const shellWord = (text, otherwise) => (/^\w[\w.=-]*$/.test(text) ? text : otherwise);
