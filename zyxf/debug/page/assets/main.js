// Fills the heading, starts the views, and connects the controls to them.

function showHeading() {
  document.title = `${program.name} · zyxf`;
  const peak = largest((program.memory?.live ?? []).map(liveTotal));
  const fact = (amount, rest) => html("span", {}, html("b", {}, amount), ` ${rest}`);
  show(byId("name"), program.name);
  show(byId("notes"), program.notes.join(" "));
  show(
    byId("facts"),
    fact(String(kernels.length), kernels.length === 1 ? "kernel" : "kernels"),
    totalSeconds && fact(formatSeconds(totalSeconds), "on the device"),
    peak && fact(formatBytes(peak), "live at the peak"),
    html("span", {}, program.device),
  );
}

function switchScheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.scheme
    ? dataset.scheme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.scheme = isDark ? "light" : "dark";
}

function connectSearch(graph, list) {
  const field = byId("search");
  let [matches, next] = [[], 0];
  const search = () => {
    const query = field.value.trim().toLowerCase();
    const [listed, ops] = [list.search(query), graph.search(query)];
    matches = ops.length ? ops.map((op) => ({ op, step: stepOf(op) })) : listed.map((step) => ({ step }));
    next = 0;
    show(byId("found"), query && `${counted(listed.length, "step")}, ${counted(ops.length, "op")}`);
  };
  field.addEventListener("input", search);
  onKeys(field, { Enter: () => matches.length && choice.set(matches[next++ % matches.length]) });
  document.addEventListener("keydown", (event) => {
    if (event.target === field) return;
    if (event.key === "Escape") choice.set({});
    if (event.key === "/") {
      event.preventDefault();
      field.focus();
    }
  });
  return search;
}

function start() {
  showHeading();
  const graph = new GraphView();
  const search = connectSearch(graph, new ListView());
  const showPhase = (phase) => {
    tabs.forEach((tab, at) => tab.setAttribute("aria-pressed", phases[at] === phase));
    graph.showPhase(phase);
    search();
  };
  const tabs = phases.map((phase) =>
    html("button", { click: () => showPhase(phase), title: counted(phase.ops.length, "op") }, phase.name),
  );
  show(
    byId("phases"),
    tabs.map((tab, at) => [at && "›", tab]),
  );
  const actions = {
    scheme: switchScheme,
    expand: () => graph.openAll(true),
    collapse: () => graph.openAll(false),
    fit: () => graph.fit(),
    "zoom-in": () => graph.viewport.zoom(1.25),
    "zoom-out": () => graph.viewport.zoom(0.8),
  };
  for (const [id, action] of Object.entries(actions)) byId(id).addEventListener("click", action);
  choice.listeners.push(showDetails);
  showDetails();
  showRoofline();
  showMemory();
  showPhase(phases.at(-1));
  // A notebook may make the page before it has any room.
  if (!byId("canvas").clientWidth) {
    const watcher = new ResizeObserver(() => {
      if (!byId("canvas").clientWidth) return;
      watcher.disconnect();
      graph.goToStart();
    });
    watcher.observe(byId("canvas"));
  }
}

start();
