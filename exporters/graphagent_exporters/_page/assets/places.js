// Moving between the page's sections, and coming back to where the reader was.

/** By place: how far down the reader was, and how to find what had the focus. */
const visits = new Map();

/**
 * Shows one section, or none. A new place opens at its top. On a return, this gives the visit
 * that was left, for `resume`.
 */
function enter(section, place = section) {
  if (place === page.place) return null;
  const focused = document.querySelector("main :focus");
  visits.set(page.place, { top: scrollY, findFocus: focused && finder(focused, document.body) });
  const isLeavingRun = page.section === "run" && section !== "run";
  const isListInView = page.section === section && byId("run-table").getBoundingClientRect().y > 0;
  for (const each of document.querySelectorAll("main > section")) each.hidden = each.id !== section;
  byId("filter-bar").hidden = section === "run";
  Object.assign(page, { section, place });
  if (isLeavingRun) return visits.get(place) ?? { top: 0 };
  if (page.isReturn && section !== "run" && visits.has(place)) return visits.get(place);
  if (!isListInView) scrollTo(0, 0);
  for (const pane of byId(section)?.querySelectorAll(".pane") ?? []) pane.scrollTo(0, 0);
  return null;
}

function resume({ top, findFocus }) {
  scrollTo(0, top);
  if (document.activeElement === byId("filter")) return;
  const rows = [...byId("run-table").querySelectorAll("tbody tr")];
  const row = page.section === "runs" && rows.find((each) => each.dataset.key === openRun.id);
  const usual = row ? row.querySelector("a") : document.querySelector("nav [aria-current]");
  (findFocus?.() ?? usual).focus({ preventScroll: true });
}
