// The table of steps, which can be sorted and filtered.

const orBlank = (amount, format) => (amount === null ? "" : format(amount));

// Like its time, a step's amounts are of all its launches.
const inAll = (step, name) => step[name] && step[name] * (step.launches ?? 1);

const COLUMNS = [
  { id: "number", title: "#", key: (step) => step.number, format: String },
  { id: "name", title: "Kernel", key: (step) => step.name, format: String },
  { id: "time", title: "Time", key: (step) => step.seconds, format: formatSeconds },
  { id: "bytes", title: "Bytes", key: (step) => inAll(step, "bytes"), format: formatBytes },
  { id: "flops", title: "FLOP", key: (step) => inAll(step, "flops"), format: formatCount },
].filter((column) => program.isTimed || column.id !== "time");

class ListView {
  constructor() {
    this.rows = new Map(steps.map((step) => [step, this.makeRow(step)]));
    this.body = html("tbody");
    this.headings = COLUMNS.map((column) =>
      html("th", { class: column.id }, html("button", { click: () => this.sortBy(column) }, column.title)),
    );
    const heading = html("thead", {}, html("tr", {}, this.headings));
    show(
      byId("list"),
      steps.length ? [heading, this.body] : html("caption", { class: "remark" }, "No kernels."),
    );
    this.query = "";
    this.sortBy(COLUMNS[0]);
    onKeys(this.body, {
      ArrowDown: (event) => this.moveTo(event.target.nextElementSibling),
      ArrowUp: (event) => this.moveTo(event.target.previousElementSibling),
      Home: () => this.moveTo(this.body.firstElementChild),
      End: () => this.moveTo(this.body.lastElementChild),
      Enter: (event) => this.moveTo(event.target),
    });
    choice.listeners.push(() => this.mark());
  }

  makeRow(step) {
    const cells = COLUMNS.map((column) =>
      html("td", { class: column.id }, orBlank(column.key(step), column.format)),
    );
    const depth = step.depth + (step.within ? step.within.depth + 1 : 0);
    cells[1].style.paddingLeft = `${4 + 8 * depth}px`;
    const attributes = {
      class: step.within ? "within" : "",
      title: step.name,
      click: () => choice.set({ step }),
    };
    const row = html("tr", attributes, cells);
    if (step.seconds) row.style.setProperty("--share", `${(100 * step.seconds) / longestSeconds}%`);
    return row;
  }

  moveTo(row) {
    row?.focus();
    row?.click();
  }

  // Amounts start from the largest. A second click turns the order round.
  sortBy(column) {
    this.direction =
      column === this.column ? -this.direction : ["number", "name"].includes(column.id) ? 1 : -1;
    this.column = column;
    for (const heading of this.headings) heading.removeAttribute("aria-sort");
    this.headings[COLUMNS.indexOf(column)].setAttribute(
      "aria-sort",
      this.direction > 0 ? "ascending" : "descending",
    );
    this.search(this.query);
  }

  // Returns the steps that match.
  search(query) {
    this.query = query;
    const { key } = this.column;
    const compare = (a, b) => (a === null) - (b === null) || this.direction * ((a > b) - (a < b));
    const shown = steps.filter((step) => !query || stepMatches(step, query));
    shown.sort((a, b) => compare(key(a), key(b)));
    show(
      this.body,
      shown.map((step) => this.rows.get(step)),
    );
    this.mark();
    return shown;
  }

  // The table is one stop for Tab, and the arrow keys move within it.
  mark() {
    const chosen = this.rows.get(choice.step);
    const stop = chosen?.isConnected ? chosen : this.body.firstElementChild;
    for (const row of this.rows.values()) {
      row.setAttribute("aria-current", row === chosen);
      row.tabIndex = row === stop ? 0 : -1;
    }
    if (!chosen?.isConnected) return;
    // `scrollIntoView` would also scroll a notebook around the page.
    const pane = byId("list").parentElement;
    const top = chosen.offsetTop - pane.scrollTop;
    if (top < chosen.offsetHeight || top + chosen.offsetHeight > pane.clientHeight) {
      pane.scrollTop = chosen.offsetTop - pane.clientHeight / 2;
    }
  }
}
