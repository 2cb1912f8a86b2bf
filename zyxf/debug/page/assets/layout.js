// Lays out a phase: each open box by itself, from the inside out. Arrows cross its border at ports.

const CHARACTER = 6.65;
const LINE = 14;
const PADDING = 10;
const HEADING = 26;
const TOGGLE = 22;
const LONGEST_LABEL = 40;

function someOf(texts, most) {
  return texts.length > most ? [...texts.slice(0, most - 1), `and ${texts.length - most + 1} more`] : texts;
}

function boxTitle(box) {
  const seconds = sum(box.steps.map((step) => step.seconds ?? 0));
  const name =
    shortened(box.label, LONGEST_LABEL) + (box.steps.length > 1 ? ` +${box.steps.length - 1}` : "");
  return { name, seconds, time: seconds ? formatSeconds(seconds) : "" };
}

// The lines of an op, or those under the title of a closed box.
function linesOf(item) {
  if (!item.children)
    return [item.label, ...someOf(item.types, 3)].map((line) => shortened(line, LONGEST_LABEL));
  const leaving = item.ops.filter((op) => op.users.some((user) => !holds(item, user)));
  const line = item.steps[0]?.lines[0]?.text;
  const types = leaving.flatMap((op) => op.types);
  const results = types.length ? ` → ${types.at(-1)}${types.length > 1 ? ` +${types.length - 1}` : ""}` : "";
  const summary = counted(item.ops.length, "op") + results;
  return [line, summary].filter(Boolean).map((text) => shortened(text, LONGEST_LABEL, 0));
}

function holds(box, item) {
  while (item.depth > box.depth) item = item.parent;
  return item === box;
}

// The op itself, or the outermost closed box around it.
function shownAs(op) {
  let shown = op;
  for (let box = op.parent; box; box = box.parent) if (!box.isOpen) shown = box;
  return shown;
}

class Layout {
  constructor(phase) {
    // For each item that is shown, its place within its parent.
    this.cells = new Map();
    // For each open box, its ports by the item that their arrows come from, and its links.
    this.levels = new Map();
    for (const op of phase.ops) {
      const target = shownAs(op);
      for (const source of op.operands.map(shownAs)) if (source !== target) this.connect(source, target);
    }
    this.size = this.arrangeWithin(phase.root);
    this.locate(phase.root, 0, 0);
  }

  cell(item) {
    if (!this.cells.has(item)) this.cells.set(item, { item, order: item.order });
    return this.cells.get(item);
  }

  level(box) {
    if (!this.levels.has(box)) this.levels.set(box, { top: new Map(), bottom: new Map(), links: new Map() });
    return this.levels.get(box);
  }

  port(box, pin, source) {
    const ports = this.level(box)[pin];
    if (!ports.has(source)) ports.set(source, { pin, order: pin === "top" ? -2 : 1e9, width: 0, height: 0 });
    return ports.get(source);
  }

  // Joins two items with one link at each level that lies between them.
  connect(source, target) {
    let [from, to, exit, entry] = [source, target, null, null];
    const link = (box, ends) => {
      const links = this.level(box).links;
      if (!links.has(ends.to)) links.set(ends.to, new Map());
      const arriving = links.get(ends.to);
      if (!arriving.has(source)) arriving.set(source, { ...ends, source, targets: new Set() });
      arriving.get(source).targets.add(target);
    };
    while (from.parent !== to.parent) {
      if (from.depth >= to.depth) {
        const port = this.port(from.parent, "bottom", source);
        link(from.parent, { from: this.cell(from), exit, to: port, entry: null });
        [from, exit] = [from.parent, port];
      } else {
        const port = this.port(to.parent, "top", source);
        link(to.parent, { from: port, exit: null, to: this.cell(to), entry });
        [to, entry] = [to.parent, port];
      }
    }
    link(from.parent, { from: this.cell(from), exit, to: this.cell(to), entry });
  }

  measure(item) {
    const cell = this.cell(item);
    const title = item.children ? boxTitle(item) : null;
    const titleWidth = title ? `${title.name}  ${title.time}`.length * CHARACTER + TOGGLE : 0;
    if (item.isOpen) {
      const inner = this.arrangeWithin(item);
      const { top, bottom } = this.level(item);
      cell.width = Math.max(inner.width, titleWidth) + 2 * PADDING;
      cell.height = inner.height + HEADING + (bottom.size ? 0 : PADDING);
      cell.inset = (cell.width - inner.width) / 2;
      for (const port of [...top.values(), ...bottom.values()]) port.shift = port.x - inner.width / 2;
    } else {
      cell.lines = linesOf(item);
      cell.width =
        largest(
          cell.lines.map((line) => line.length * CHARACTER),
          titleWidth,
        ) +
        2 * PADDING;
      cell.height = cell.lines.length * LINE + (title ? HEADING + 4 : 8);
    }
    return cell;
  }

  arrangeWithin(box) {
    const level = this.level(box);
    level.cells = [
      ...box.children.map((item) => this.measure(item)),
      ...level.top.values(),
      ...level.bottom.values(),
    ];
    level.wires = [...level.links.values()].flatMap((arriving) => [...arriving.values()]);
    for (const link of level.wires) {
      Object.assign(link, { leaves: link.exit?.shift ?? 0, arrives: link.entry?.shift ?? 0 });
    }
    const size = arrange(level.cells, level.wires);
    for (const arriving of level.links.values()) spreadArrivals([...arriving.values()]);
    return size;
  }

  // Gives each level the place of its contents on the page, and each cell its own.
  locate(box, x, y) {
    Object.assign(this.level(box), { x, y });
    for (const item of box.children) {
      const cell = this.cell(item);
      Object.assign(cell, { left: x + cell.x - cell.width / 2, top: y + cell.y });
      if (item.isOpen) this.locate(item, cell.left + cell.inset, cell.top + HEADING);
    }
  }
}

// Arrows that end on one item are set side by side, in the order that they come from.
function spreadArrivals(links) {
  if (links[0].entry || links[0].to.pin) return;
  const comesFrom = (link) => (link.way ? (link.way.at(-1)?.x ?? link.from.x + link.leaves) : 1e9);
  const pitch = Math.min(18, (links[0].to.width - 2 * PADDING) / links.length);
  links.sort((a, b) => comesFrom(a) - comesFrom(b));
  links.forEach((link, at) => (link.arrives = (at - (links.length - 1) / 2) * pitch));
}
