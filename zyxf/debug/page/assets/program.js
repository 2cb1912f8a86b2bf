// The page's data with its numbers turned into references, and what the reader has chosen.

const program = JSON.parse(byId("contents").textContent);
const steps = program.steps;

for (const [number, step] of steps.entries()) {
  step.number = number;
  step.within = steps[step.within] ?? null;
  step.lines = step.lines.map((line) => program.lines[line]);
  step.operations = new Set();
}

// What the device launches. A CPU's small steps are within one of these.
const kernels = steps.filter((step) => step.kind === "kernel" && !step.within);
const totalSeconds = sum(steps.map((step) => step.seconds ?? 0));
const longestSeconds = largest(steps.map((step) => step.seconds ?? 0));

function linkPhase({ name, boxes, ops: rows }) {
  const root = { children: [], parent: null, depth: 0, steps: [], isOpen: true };
  for (const box of boxes) {
    box.parent = boxes[box.parent] ?? root;
    Object.assign(box, { children: [], depth: box.parent.depth + 1, ops: [], isOpen: false });
    box.steps = box.steps.map((number) => steps[number]);
  }
  const text = (number) => program.texts[number] ?? null;
  const ops = rows.map(([kind, label, types, box, operands, parameters, line, stored]) => ({
    kind: text(kind),
    label: text(label),
    types: types.map(text),
    parent: boxes[box] ?? root,
    operands,
    users: [],
    parameters: text(parameters),
    line: program.lines[line],
    stored: text(stored),
  }));
  for (const [number, op] of ops.entries()) {
    op.number = number;
    op.depth = op.parent.depth + 1;
    op.operands = op.operands.map((operand) => ops[operand]);
    for (const operand of op.operands) operand.users.push(op);
    // Boxes are laid out in the order that their kernels run. An op in none follows its operands.
    const step = stepOf(op);
    const follows = step && step.last === step.number ? [] : op.operands.map((operand) => operand.turn);
    op.turn = largest(follows, step?.number ?? -1);
    op.order = op.turn + number / ops.length;
    op.parent.children.push(op);
    for (let box = op.parent; box !== root; box = box.parent) {
      if (!box.ops.length) box.parent.children.push(box);
      box.ops.push(op);
      box.order = Math.max(box.order ?? -1, op.order);
    }
  }
  return { name, root, ops, boxes: boxes.filter((box) => box.ops.length) };
}

const phases = program.phases.map(linkPhase);

for (const box of phases.at(-1).boxes) {
  for (const step of box.steps) for (const op of box.ops) step.operations.add(op.label);
}

// The innermost step whose box holds an op.
function stepOf(op) {
  let box = op.parent;
  while (box && !box.steps.length) box = box.parent;
  return box?.steps[0] ?? null;
}

const lineText = (line) => (line ? `${line.place} ${line.text}` : "");

function stepMatches(step, query) {
  const stores = (step.stores ?? []).map((store) => program.texts[store].split(" ")[0]);
  step.words ??= [step.name, ...step.operations, ...stores, ...step.lines.map(lineText)]
    .join("\n")
    .toLowerCase();
  return step.words.includes(query);
}

function opMatches(op, query) {
  op.words ??= [op.label, ...op.types, lineText(op.line)].join("\n").toLowerCase();
  return op.words.includes(query);
}

// A step or an op, or neither. Each view listens, and marks it in its own way.
const choice = {
  step: null,
  op: null,
  listeners: [],
  // `isInView` says that it was clicked in the graph, which then has no need to move.
  set({ step = null, op = null, isInView = false }) {
    Object.assign(this, { step, op });
    for (const listener of this.listeners) listener(isInView);
  },
  // A merged launch and the steps within it are marked together.
  covers(step) {
    return (
      Boolean(this.step) && (step === this.step || step === this.step.within || step.within === this.step)
    );
  },
};
