// The source of a file's page. Python gave its answers when it wrote the file. All that happens
// here is sorting and paging the list, and narrowing it by a value that it shows.

const file = JSON.parse(byId("data").textContent);
const fileRuns = file.rows.map((row) =>
  Object.fromEntries(file.columns.map((column, at) => [column, row[at]])),
);
const FILTERS_GO_ON_THE_COMMAND =
  "A file only narrows its list by a tag, a score, an error or an id that the list shows. " +
  "Other filters go on the command that writes it: `graphagent report --where CONDITION` or " +
  "`--search TEXT`.";

const detailOf = (run) =>
  run.detail === null ? null : JSON.parse(byId(`detail-${run.detail}`).textContent);

const labelsOf = (run) =>
  (run.labels ??= [
    ...run.tags.map(([key, value]) => equalTo(`tag.${key}`, value)),
    ...run.scores.map(([name, value]) => equalTo(`score.${name}`, value)),
    `failed=${run.outcome === "failed"}`,
  ]);
const shownLabels = new Set(fileRuns.flatMap(labelsOf));

function narrowed({ where, flow, cause, trace, id, find, search }) {
  if (isPresent(find ?? search) || !where.every((label) => shownLabels.has(label)))
    throw new Error(FILTERS_GO_ON_THE_COMMAND);
  const same = (given, shown) => given === undefined || given === shown.toWellFormed();
  return fileRuns.filter(
    (run) =>
      same(flow, run.name) &&
      same(trace, run.traceId) &&
      run.id.startsWith(id ?? "") &&
      (!cause || run.causes.some(({ key }) => JSON.stringify(key) === JSON.stringify(cause))) &&
      where.every((label) => labelsOf(run).includes(label)),
  );
}

const SORT_KEYS = {
  name: (run) => run.name,
  failed: (run) => run.outcome === "failed",
  duration: (run) => run.seconds ?? -1,
  tokens: (run) => run.tokens,
  cost: (run) => run.cost ?? -1,
};

function runsWithId(id) {
  const exact = fileRuns.filter((run) => run.id.toWellFormed() === id || run.traceId === id);
  return exact.length ? exact : fileRuns.filter((run) => run.id.startsWith(id));
}

/** The answer that Python gave to the question with these parts. */
function embedded(name, parts, command) {
  const key = JSON.stringify([name, ...parts.map((part) => part ?? null)]);
  const wellFormed = (_, value) => value?.toWellFormed?.() ?? value;
  const found = file.answers.find(([asked]) => JSON.stringify(asked, wellFormed) === key);
  if (found) return found[1];
  throw new Error(`This file holds no answer to that. \`graphagent ${command}\` can give one.`);
}

function onlyByCommand(command) {
  throw new Error(`A file cannot do that. Run \`graphagent ${command}\`.`);
}

const FILE_ANSWERS = {
  runs({ filter, field, descending = true, offset = 0, limit = 20 }) {
    const key = Object.hasOwn(SORT_KEYS, field) ? SORT_KEYS[field] : () => 0;
    const runs = narrowed(filter).sort((a, b) => compared(key(a), key(b)));
    if (descending) runs.reverse();
    const rows = runs.slice(offset, offset + limit);
    return { count: runs.length, flows: file.flows, rows, hints: [], notes: file.notes };
  },

  suggestions: ({ text }) =>
    [...shownLabels]
      .filter((label) => label.toLowerCase().includes(text.toLowerCase()))
      .slice(0, 20)
      .map((label) => ({ label, changes: { where: [label] } })),

  meaning({ text }) {
    const meant = [text, `tag.${text}`, `score.${text}`, `${text}=true`];
    const label = meant.find((each) => shownLabels.has(each));
    if (label) return { where: [label] };
    const [run] = runsWithId(text);
    if (!run) throw new Error(FILTERS_GO_ON_THE_COMMAND);
    return run.traceId === text ? { trace: text } : { id: text };
  },

  run({ run: id }) {
    const runs = runsWithId(id);
    const row = runs.findLast((run) => run.detail !== null) ?? runs.at(-1);
    if (runs.some((run) => run.id !== row.id && run.traceId !== id))
      throw new Error(`More than one run's id starts with ${id}.`);
    return row ? { row, detail: detailOf(row) } : null;
  },

  compare({ filter, before, after }) {
    const pair = [before, after].map((id) => runsWithId(id).at(-1)?.id);
    if (!pair.every(isPresent)) return embedded("compare", [filter.flow, before, after], "diff");
    const command = `graphagent diff ${pair.map((id) => shellWord(id, "RUN")).join(" ")}`;
    return { pair, notes: [`A file only shows two runs side by side. \`${command}\` says more.`] };
  },

  gists: ({ runs }) => runs.map((run) => FILE_ANSWERS.run({ run }).detail?.gist ?? []),
  points: ({ filter }) => narrowed(filter),
  fields: () => [],
  totals: ({ filter }) => embedded("totals", [filter.flow], "stats"),
  flow: ({ filter }) => embedded("flow", [filter.flow], "stats"),
  advice: ({ filter }) => embedded("advice", [filter.flow], "advise"),
  savings: ({ filter }) => embedded("savings", [filter.flow], "what-if"),
  what_if: ({ filter, name, factor }) =>
    embedded("what_if", [filter.flow, name, factor], "what-if"),
  sides: ({ filter }) => embedded("sides", [filter.flow], "diff"),
  trends: ({ field }) => embedded("trends", [field], "stats --by FIELD"),
  request: ({ run, step }) => onlyByCommand(`show --run ${shellWord(run, "ID")} --step ${step}`),
  download: ({ run }) => onlyByCommand(`export --run ${shellWord(run, "ID")}`),
  score: ({ trace, name, text }) =>
    onlyByCommand(
      `score ${shellWord(trace, "TRACE_ID")} ${shellWord(`${name}=${text}`, "NAME=VALUE")}`,
    ),
};

const source = {
  isLive: false,
  factors: file.factors,
  onlyRun: fileRuns.length === 1 ? fileRuns[0].id : null,
  canList: (condition) => shownLabels.has(condition),
  ask: async (name, question = {}) => FILE_ANSWERS[name](question),
};
