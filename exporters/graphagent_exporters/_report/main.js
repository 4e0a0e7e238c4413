// Starts the page, and keeps the chosen run in the address, so that links and Back work.

const data = JSON.parse(byId("data").textContent);
const runs = readRuns(data.runs);
const list = showRuns(runs, openRun);
showOverview(data, runs, list.narrow, openRun);

const addressed = () => runs[/^#run-(\d+)$/.exec(location.hash)?.[1]];

function select(run) {
  list.mark(run);
  showRun(
    run,
    runs.some((other) => other.detail === null),
  );
}

function goTo(run) {
  select(run);
  byId("run").scrollIntoView();
  byId("run-title").focus({ preventScroll: true });
}

function openRun(run) {
  if (run === addressed()) goTo(run);
  else location.hash = `run-${run.at}`;
}

addEventListener("hashchange", () => addressed() && goTo(addressed()));
if (addressed()) goTo(addressed());
else select(runs.find((run) => run.detail === 0));

addEventListener("keydown", (event) => {
  if (event.key === "Escape" && event.target.closest("#run")) {
    (document.querySelector("#run-table [aria-current] button") ?? byId("search")).focus();
  } else if (
    event.key === "/" &&
    event.target !== byId("search") &&
    !event.ctrlKey &&
    !event.metaKey
  ) {
    event.preventDefault();
    byId("search").focus();
    byId("search").select();
  }
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
});
