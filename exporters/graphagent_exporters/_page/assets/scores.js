// Giving a run a score, and taking one back.

const SAVE_MS = 10_000;

let lastScoreName = "";

/** A run's scores, and a form for another. `what` names the run to someone who cannot see it. */
function scoreControls(row, what) {
  // A form outlasts a redrawing, so that what is being typed in it does too.
  if (!openRun.scoreForms.has(what)) openRun.scoreForms.set(what, scoreForm(row, what));
  const form = openRun.scoreForms.get(what);
  const chips = labelChips({ scores: row.scores, tags: [] }).flat();
  const removal = ([name]) => {
    const label = visible(`Remove ${name} from ${what}`);
    const onclick = () => {
      form.elements.name.focus();
      save(form, "unscore", { run: row.id, name }, `Removed ${name}.`);
    };
    return html("button.link", { type: "button", title: label, "aria-label": label, onclick }, "×");
  };
  const score = (each, at) => html("span", {}, chips[at], source.isLive && removal(each));
  return html("div.controls.scores", {}, row.scores.map(score), form);
}

function scoreForm(row, what) {
  const box = (name, placeholder) =>
    html("input", {
      name,
      placeholder,
      list: `score-${name}s`,
      "aria-label": `The score's ${name}`,
      required: "",
      autocomplete: "off",
    });
  const [nameBox, valueBox] = [box("name", "score"), box("value", "value")];
  const onfocusin = () => {
    nameBox.value ||= lastScoreName;
    offerScoreNames();
  };
  const onsubmit = async (event) => {
    event.preventDefault();
    const [name, text] = [(lastScoreName = nameBox.value), valueBox.value];
    const score = { run: row.id, trace: row.traceId, name, text };
    if (await save(form, "score", score, `Saved ${name}=${text}.`)) valueBox.value = "";
  };
  const form = html(
    "form.controls",
    { "aria-label": `Score ${what}`, onsubmit },
    [nameBox, valueBox, html("button", {}, "Score")],
    html("output", { name: "answer" }),
  );
  form.addEventListener("focusin", onfocusin, { once: true });
  return form;
}

/** Says in the form how it went, and returns whether it was saved. */
async function save(form, name, question, success) {
  const say = (tone, text) =>
    fill(form.elements.answer, html("span.toned", { "data-tone": tone }, paragraph(text)));
  say("quiet", "Saving…");
  try {
    await source.ask(name, question, { signal: AbortSignal.timeout(SAVE_MS) });
    say("ok", success);
    return true;
  } catch (error) {
    say("failed", `Not saved. ${error.message}`);
    return false;
  }
}

async function offerScoreNames() {
  const fields = await source.ask("fields").catch(() => []);
  const names = fields.filter((field) => field.startsWith("score."));
  fill(
    byId("score-names"),
    names.map((field) => option(field.slice("score.".length))),
  );
}
