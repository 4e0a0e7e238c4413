// A session's runs read as one conversation, in which each run is a numbered turn.

const MOST_SESSION_RUNS = 50;

const tagOf = (row, wanted) => row.tags.find(([key]) => key === wanted)?.[1];
const sessionOf = (row) => tagOf(row, "session.id");
const originalOf = (row) => tagOf(row, "replay.of");

/** The session's `count`, and `turns` from the earliest: `{row, number}`, with `open` among them. */
async function sessionAround(ask, open) {
  const replays = originalOf(open) !== undefined;
  const filter = { where: [equalTo("tag.session.id", sessionOf(open))], replays };
  const order = { filter, descending: false, limit: MOST_SESSION_RUNS };
  let [offset, { rows, count }] = [0, await ask("runs", order)];
  while (!rows.some((row) => row.id === open.id) && offset + MOST_SESSION_RUNS < count) {
    offset = Math.min(offset + MOST_SESSION_RUNS, count - MOST_SESSION_RUNS);
    ({ rows } = await ask("runs", { ...order, offset }));
  }
  return { count, turns: rows.map((row, at) => ({ row, number: offset + at + 1 })) };
}

const messagesIn = (found) => (found?.detail?.conversations ?? []).flatMap((each) => each.turns);

/** Links each message of the open run's history to the turn in which it was first said. */
async function linkHistory(ask, open) {
  const unlinked = (talk) => new Set(talk.querySelectorAll("[data-history]:not(:has(a))"));
  const histories = [...byId("conversation").children].map(unlinked);
  const isDone = () => histories.every((marks) => !marks.size);
  if (isDone()) return;
  const { turns } = await sessionAround(ask, open);
  for (const { row, number } of turns.filter(({ row }) => row.start < open.start).reverse()) {
    const found = await askForRun(ask, row.id, [row]);
    const said = messagesIn(found).filter((turn) => turn.kind !== "history");
    for (const key of new Set(said.map((turn) => turn.key)))
      for (const marks of histories) linkLatest(marks, key, row, number);
    if (isDone()) return;
  }
}

/** A message may be said in several turns, so each accounts for one mark, and for the summary's. */
function linkLatest(marks, key, row, number) {
  const same = [...marks].filter((mark) => mark.dataset.history === String(key));
  const [inSummary, last] = [same.find((mark) => mark.closest("summary")), same.at(-1)];
  const to = { run: row.id, step: null, tab: "conversation" };
  if (last) fill(last, link(to, `from turn ${number}`));
  if (inSummary) fill(inSummary, ", up to ", link(to, `turn ${number}`));
  for (const mark of [inSummary, last]) marks.delete(mark);
}

/** Leaves out what a run was given that has been shown, but never the question that it was asked. */
function newTurns({ turns }, shownKeys) {
  const own = turns.findIndex((turn) => turn.step !== undefined);
  const given = own < 0 ? turns : turns.slice(0, own);
  const question = given.findLast((turn) => turn.role === "user" && turn.kind !== "history");
  const repeated = new Set(given.filter((turn) => turn !== question && shownKeys.has(turn.key)));
  for (const turn of turns) shownKeys.add(turn.key);
  return turns.filter((turn) => !repeated.has(turn));
}

async function showSession(ask, open) {
  const { count, turns } = await sessionAround(ask, open);
  const runs = await Promise.all(turns.map(({ row }) => askForRun(ask, row.id, [row])));
  const shownKeys = new Set();
  const turnOfSession = ({ row, number }, at) => {
    const detail = runs[at]?.detail && withDefaults(runs[at].detail);
    const talk = (each) =>
      conversationView(each, detail, readerOf(row, detail), newTurns(each, shownKeys));
    return html(
      "div.visit",
      { "data-key": row.id, "aria-current": row.id === open.id && "true" },
      html(
        "h3",
        {},
        link({ run: row.id, step: null }, `Turn ${number}`),
        html("small", {}, moment(row.start)),
        outcomeBadges(row),
      ),
      detail?.conversations.length ? detail.conversations.map(talk) : remarks(["No conversation."]),
      scoreControls(row, `turn ${number}`),
    );
  };
  const some = count > turns.length ? `, of which ${turns.length} are shown` : "";
  redraw(byId("session"), [turns, runs, open.id, isRaw()], () =>
    fill(
      byId("session"),
      remarks([`${counted(count, "turn")}${some}. History that a run repeats is shown once.`]),
      turns.map(turnOfSession),
    ),
  );
  if (!page.isRefresh) scrollToOpenTurn();
}

/** To the top of the pane, whose bottom may lie below the window's. */
function scrollToOpenTurn() {
  const [pane, turn] = [byId("session"), byId("session").querySelector("[aria-current]")];
  if (turn) pane.scrollBy(0, turn.getBoundingClientRect().y - pane.getBoundingClientRect().y);
}
