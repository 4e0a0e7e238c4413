// The filter: its box with suggestions, the choice of a flow, and a chip for each part in force.

const NO_TEXT = { find: null, search: null, trace: null, id: null };

/** Conditions add to the filter, new text replaces the old, and an id replaces all. */
function narrowBy({ where = [], ...text }) {
  const isId = "trace" in text || "id" in text;
  const others = isId ? { where: [], cause: null, flow: null } : { where: andWhere(...where) };
  return go({ ...others, ...(Object.keys(text).length && NO_TEXT), ...text, ...FIRST_PAGE });
}

/** A suggestion is `{label, hint}`, and either `typed`, to go on from, or `changes` to make. */
function startFilterBar() {
  const [box, list] = [byId("filter"), byId("suggestions")];
  let [offered, at, asking] = [[], -1, 0];

  function offer(suggestions, chosen = -1) {
    [offered, at] = [suggestions, chosen];
    const item = (each, place) =>
      html(
        "li",
        {
          role: "option",
          id: `suggestion-${place}`,
          "aria-selected": String(place === at),
          onmousedown: (event) => event.preventDefault(), // so that the box keeps the focus
          onclick: () => take(each),
        },
        quoted(each.label),
        each.hint && html("small", {}, each.hint),
      );
    fill(list, offered.map(item));
    list.hidden = !offered.length;
    box.ariaExpanded = !list.hidden;
    box.setAttribute("aria-activedescendant", at < 0 ? "" : `suggestion-${at}`);
    if (at >= 0) reveal(list.children[at], list, 0);
  }

  function close() {
    asking++;
    offer([]);
  }

  async function suggest() {
    const mine = ++asking;
    const suggestions = await source.ask("suggestions", { text: box.value.trim() }).catch(() => []);
    if (mine === asking) offer(suggestions);
  }

  function take({ typed, changes }) {
    close();
    box.value = typed ?? "";
    return typed ? suggest() : narrowBy(changes);
  }

  function enterText(text) {
    close();
    source.ask("meaning", { text }).then(
      (changes) => take({ changes }),
      (error) => showProblem((page.refusal = error)),
    );
  }

  if (!source.isLive)
    box.placeholder = "A tag, a score or an id. Other filters go on `graphagent report`";
  box.addEventListener("input", () => {
    if (at >= 0) offer(offered);
    suggest();
  });
  box.addEventListener("click", suggest);
  box.addEventListener("blur", close);
  box.addEventListener("keydown", (event) => {
    const text = box.value.trim();
    if (event.isComposing) return;
    if (event.key === "Enter" && at >= 0) take(offered[at]);
    else if (event.key === "Enter" && text) enterText(text);
    else if (event.key === "Enter") document.querySelector("#run-table tbody a")?.focus();
    else if (event.key === "Escape") close();
    else if (event.key === "ArrowDown" && list.hidden) suggest();
    else if (event.key === "ArrowDown") offer(offered, Math.min(at + 1, offered.length - 1));
    else if (event.key === "ArrowUp") offer(offered, Math.max(at - 1, -1));
    else return;
    event.preventDefault();
  });
  byId("flow-choice").addEventListener("change", ({ target }) =>
    go({ flow: JSON.parse(target.value), node: null, ...FIRST_PAGE }),
  );
}

function showChips(address) {
  const { where, find, search, cause, trace, id, flow } = address;
  const chip = (label, changes) => {
    const onclick = () => {
      byId("filter").focus();
      go({ ...changes, ...FIRST_PAGE });
    };
    const attributes = { type: "button", title: "Remove this filter", onclick };
    return html("button.chip", attributes, quoted(label), " ×");
  };
  const causeLabel = () => {
    try {
      const [node, , type, message] = causeIn(cause);
      return `${errorName(type)} in ${node}${message && `: ${message}`}`;
    } catch {
      return cause;
    }
  };
  redraw(byId("chips"), [where, find, search, cause, trace, id, flow], () =>
    fill(
      byId("chips"),
      where.map((each) => chip(each, { where: where.filter((other) => other !== each) })),
      find !== undefined && chip(find, { find: null }),
      search !== undefined && chip(`“${search}”`, { search: null }),
      cause !== undefined && chip(causeLabel(), { cause: null }),
      trace !== undefined && chip(`trace ${trace}`, { trace: null }),
      id !== undefined && chip(`run ${id}`, { id: null }),
    ),
  );
}

/** `flows` are `[name, count]` pairs. A view that draws a graph has no choice of them all. */
function showFlowChoice(flows, chosen, mayBeAll) {
  const select = byId("flow-choice");
  const isListed = chosen === undefined || flows.some(([name]) => name === chosen);
  const all = isListed ? flows : [[chosen, 0], ...flows];
  select.hidden = all.length < 2 && readAddress().flow === undefined;
  const counts = document.activeElement === select ? null : all; // a list in use holds still
  redraw(select, [counts, chosen, mayBeAll], () => {
    fill(
      select,
      mayBeAll && option("null", "All flows"),
      all.map(([name, count]) => option(JSON.stringify(name), `${name} (${whole(count)})`)),
    );
    select.value = JSON.stringify(chosen ?? null);
  });
}
