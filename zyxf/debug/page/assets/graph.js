// Draws a phase, and opens and closes its boxes.

// A phase opens as many levels of boxes as keep it to about this many items.
const MOST_SHOWN_AT_FIRST = 60;
const STUB = 13;

function openAtFirst(phase) {
  let shown = phase.root.children.length;
  let level = phase.root.children.filter((item) => item.children);
  while (level.length) {
    // If not all of them fit, those that only hold other boxes go first.
    const added = (boxes) => sum(boxes.map((box) => box.children.length));
    const holders = level.filter((box) => box.children.some((item) => item.children && item.steps.length));
    const opened = holders.length ? holders : level;
    shown += added(opened);
    if (shown > MOST_SHOWN_AT_FIRST * (holders.length ? 4 : 1)) return;
    for (const box of opened) box.isOpen = true;
    level = level.flatMap((box) => (box.isOpen ? box.children.filter((item) => item.children) : [box]));
  }
}

function curve([x1, y1], [x2, y2]) {
  const bend = y2 > y1 ? (y2 - y1) / 2 : 60;
  return `C${x1} ${y1 + bend} ${x2} ${y2 - bend} ${x2} ${y2}`;
}

// The paths of a link: its whole `line`, its arrow's `head`, and the `stubs` that stand for a far one.
function pathsOf(link, level) {
  const at = (x, y) => [Math.round(level.x + x), Math.round(level.y + y)];
  const { from, to } = link;
  const start = at(from.x + link.leaves, from.y + from.height);
  const end = at(to.x + link.arrives, to.y);
  let point = link.way ? at(from.x + link.leaves, from.rowBottom) : start;
  let line = `M${start}L${point}`;
  for (const cell of link.way ?? []) {
    line += curve(point, at(cell.x, cell.y));
    point = at(cell.x, cell.rowBottom);
    line += `L${point}`;
  }
  // A port is under its box's heading, so the line goes on to it.
  const tail = link.entry ? `m0 ${HEADING - 4}v4` : "";
  return {
    line: line + curve(point, end) + tail,
    head: to.pin ? "" : `M${end}l-3.5 -6h7z`,
    stubs: link.way ? "" : `M${start}l${STUB} ${STUB}M${end}v${-STUB - 5}`,
  };
}

class GraphView {
  constructor() {
    this.scene = svg("g");
    this.viewport = new Viewport(show(byId("graph"), this.scene), this.scene);
    this.query = "";
    for (const phase of phases) openAtFirst(phase);
    byId("graph").addEventListener("click", (event) => this.onClick(event));
    byId("graph").addEventListener("dblclick", (event) => this.onDoubleClick(event));
    onKeys(byId("graph"), {
      0: () => this.fit(),
      Enter: () => this.toggle(this.chosenOp()?.parent ?? this.chosenBoxes()[0]),
    });
    choice.listeners.push((isInView) => (isInView ? this.mark() : this.revealChoice()));
  }

  showPhase(phase) {
    this.phase = phase;
    this.draw();
    this.goToStart();
    if (choice.step) this.revealChoice();
  }

  // All of it if that can be read, and otherwise its top.
  goToStart() {
    const { size } = this.layout;
    const scale = this.viewport.scaleToFit(size);
    if (scale >= READABLE_SCALE * 0.8) return this.fit();
    const cells = this.phase.root.children.map((item) => this.layout.cell(item));
    const first = cells.filter((cell) => cell.top <= byId("graph").clientHeight / READABLE_SCALE);
    const left = smallest(first.map((cell) => cell.left));
    const width = largest(first.map((cell) => cell.left + cell.width)) - left;
    this.viewport.centre({ left, width, height: size.height }, READABLE_SCALE);
  }

  fit() {
    this.viewport.centre(this.layout.size, this.viewport.scaleToFit(this.layout.size));
  }

  openAll(isOpen) {
    for (const box of this.phase.boxes) box.isOpen = isOpen;
    this.draw();
    this.goToStart();
  }

  // The box stays where it is on the screen.
  toggle(box) {
    const before = this.layout.cells.get(box);
    if (!before) return;
    box.isOpen = !box.isOpen;
    this.draw();
    const [after, { scale }] = [this.layout.cell(box), this.viewport];
    this.viewport.pan((before.left - after.left) * scale, (before.top - after.top) * scale);
  }

  itemAt(event) {
    return this.items.get(event.target.closest(".item"));
  }

  onClick(event) {
    if (this.viewport.wasDragged) return;
    const item = this.itemAt(event);
    if (event.target.closest(".toggle")) this.toggle(item);
    else if (item?.children)
      choice.set({ step: item.steps[0], op: item.steps[0] ? null : item.ops.at(-1), isInView: true });
    else choice.set({ op: item, step: item && stepOf(item), isInView: true });
  }

  onDoubleClick(event) {
    const item = this.itemAt(event);
    if (item?.children && !event.target.closest(".toggle")) this.toggle(item);
  }

  draw() {
    this.layout = new Layout(this.phase);
    this.items = new Map();
    show(this.scene, this.drawWithin(this.phase.root));
    if (!this.phase.ops.length)
      this.scene.append(svg("text", { "text-anchor": "middle" }, "The graph is empty."));
    this.mark();
  }

  drawWithin(box) {
    const level = this.layout.level(box);
    for (const link of level.wires) link.paths = pathsOf(link, level);
    const joined = (links, part) => links.map((link) => link.paths[part]).join("");
    const far = joined(level.wires, "stubs");
    level.chosenWires = svg("path", { class: "wire chosen" });
    return [
      svg("path", {
        class: "wire",
        d: joined(
          level.wires.filter((link) => link.way),
          "line",
        ),
      }),
      far && svg("path", { class: "wire far", d: far }),
      level.chosenWires,
      box.children.map((item) => [this.drawItem(item), item.isOpen && this.drawWithin(item)]),
      svg("path", { class: "head", d: joined(level.wires, "head") }),
    ];
  }

  drawItem(item) {
    const cell = this.layout.cell(item);
    const { width, height } = cell;
    const opKind = item.stored !== null ? "op stored" : item.kind === "op" ? "op" : "end";
    const element = svg(
      "g",
      {
        class: `item ${item.children ? item.kind : opKind}`,
        transform: `translate(${cell.left} ${cell.top})`,
      },
      svg("rect", {
        class: "frame",
        width,
        height,
        rx: item.kind === "input" || item.kind === "output" ? 12 : 6,
      }),
      item.children ? this.drawHeading(item, width) : [],
      (cell.lines ?? []).map((line, at) => {
        const isMinor = item.children ? at === cell.lines.length - 1 : at > 0;
        const y = (item.children ? HEADING + 8 : 15) + at * LINE;
        return svg("text", { x: PADDING, y, class: isMinor ? "minor" : "" }, line);
      }),
    );
    this.items.set(element, item);
    return element;
  }

  drawHeading(box, width) {
    const { name, seconds, time } = boxTitle(box);
    const heat = seconds && Math.min(1, seconds / longestSeconds) * (width - 12);
    return [
      svg(
        "g",
        { class: "toggle" },
        svg("title", {}, box.isOpen ? "Collapse" : "Expand"),
        svg("rect", { x: 7, y: 6, width: 15, height: 15, rx: 3 }),
        svg("text", { x: 14.5, y: 17 }, box.isOpen ? "−" : "+"),
      ),
      svg("text", { class: "title", x: TOGGLE + 6, y: 17 }, name),
      time && svg("text", { x: width - PADDING, y: 17, "text-anchor": "end" }, time),
      heat && svg("rect", { class: "heat", x: 6, y: 1, width: heat, height: 3 }),
    ];
  }

  // Null if it was chosen in another phase.
  chosenOp() {
    return choice.op && this.phase.ops[choice.op.number] === choice.op ? choice.op : null;
  }

  chosenBoxes() {
    return this.phase.boxes.filter((box) => box.steps.includes(choice.step));
  }

  revealChoice() {
    const item = this.chosenOp() ?? this.chosenBoxes()[0];
    let isHidden = false;
    for (let box = item?.parent; box; box = box.parent) {
      isHidden ||= !box.isOpen;
      box.isOpen = true;
    }
    if (isHidden) this.draw();
    else this.mark();
    if (item) this.viewport.reveal(this.layout.cell(item));
  }

  // Returns the ops that match.
  search(query) {
    this.query = query;
    this.mark();
    return this.matches;
  }

  mark() {
    const { query } = this;
    this.matches = query ? this.phase.ops.filter((op) => opMatches(op, query)) : [];
    const found = new Set(this.matches.map(shownAs));
    const chosen = this.chosenOp() ? [shownAs(choice.op)] : this.chosenBoxes();
    for (const [element, item] of this.items) {
      const isNamed = Boolean(query && item.children) && item.label.toLowerCase().includes(query);
      element.classList.toggle("found", found.has(item) || isNamed);
      element.classList.toggle("chosen", chosen.includes(item));
    }
    const isChosen = (item) => chosen.some((each) => holds(each, item));
    const crosses = (link) => [...link.targets].some((target) => isChosen(target) !== isChosen(link.source));
    for (const { wires, chosenWires } of this.layout.levels.values()) {
      const lines = wires.filter(crosses).map((link) => link.paths.line);
      chosenWires.setAttribute("d", lines.join(""));
    }
  }
}
