// The panel on the chosen step or op.

const MOST_LINKS = 40;
// Which of the folding sections the reader has left open.
const openSections = { Python: true, Stores: false, IR: true, Source: true };

function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value);
  return html(
    "dl",
    {},
    known.map(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]),
  );
}

function section(title, content) {
  const toggle = (event) => (openSections[title] = event.target.open);
  const element = html("details", { "data-section": title, toggle }, html("summary", {}, title), content);
  element.open = openSections[title];
  return element;
}

const bullets = (items) =>
  html(
    "ul",
    {},
    items.map((item) => html("li", {}, item)),
  );
const listing = (text) => html("pre", { tabindex: 0 }, text);
const link = (text, chosen) => html("button", { class: "link", click: () => choice.set(chosen) }, text);
const stepLink = (step) => link(step.name, { step });

function pythonLines(lines) {
  const described = lines.map(({ place, text }) => [
    html("span", { class: "remark" }, place),
    html("code", {}, text),
  ]);
  return section("Python", lines.length ? bullets(described) : remark("No line of yours made this."));
}

function timeOf(step) {
  if (!program.isTimed) return "not measured";
  if (step.within) return ["counted in ", stepLink(step.within)];
  if (step.kind === "callback" || step.kind === "collective") return "not measured, since it runs on the host";
  if (step.kind === "control") {
    const inner = steps.slice(step.number, step.last + 1);
    return `${formatSeconds(sum(inner.map((each) => each.seconds ?? 0)))} in its steps`;
  }
  if (step.seconds === null) return "it did not run with these arguments";
  const share = totalSeconds ? `, ${((100 * step.seconds) / totalSeconds).toFixed(1)}% of all` : "";
  const each = ` (${step.launches} launches of ${formatSeconds(step.seconds / step.launches)})`;
  return formatSeconds(step.seconds) + share + (step.launches > 1 ? each : "");
}

function describeStep(step) {
  const each = step.launches > 1 ? " a launch" : "";
  const rate = (amount, unit) =>
    amount && step.seconds ? `${each}, at ${formatCount((amount * step.launches) / step.seconds, unit)}` : "";
  const isKernel = step.kind === "kernel";
  const unknown = isKernel && "not known in advance";
  const live = program.memory.live.find((moment) => moment.step === step.number);
  const inner = steps.slice(step.number + 1, step.last + 1);
  return [
    html("h2", {}, step.name),
    facts({
      Time: timeOf(step),
      Launch: step.within ? ["within ", stepLink(step.within)] : step.grid,
      Moves: step.bytes === null ? unknown : formatBytes(step.bytes) + rate(step.bytes, "B/s"),
      Computes: step.flops === null ? unknown : formatCount(step.flops, "FLOP") + rate(step.flops, "FLOP/s"),
      "Live memory": live && formatBytes(liveTotal(live)),
    }),
    inner.length && [html("h3", {}, "Steps within"), bullets(inner.slice(0, MOST_LINKS).map(stepLink))],
    inner.length > MOST_LINKS && remark(`and ${inner.length - MOST_LINKS} more`),
    pythonLines(step.lines),
    isKernel && [
      section("Stores", bullets(step.stores.map((store) => program.texts[store]))),
      section(
        "IR",
        program.texts[step.ir] ? listing(program.texts[step.ir]) : remark("This kernel has no IR."),
      ),
      section("Source", listing(step.source.map((part) => program.texts[part]).join(""))),
    ],
  ];
}

function describeOp(op) {
  const links = (ops) =>
    ops.length && [
      bullets(ops.slice(0, MOST_LINKS).map((each) => link(each.label, { op: each, step: stepOf(each) }))),
      ops.length > MOST_LINKS && remark(`and ${ops.length - MOST_LINKS} more`),
    ];
  return [
    html("h2", {}, op.label),
    facts({
      Type: op.types.join(", "),
      Parameters: op.parameters,
      Stored: op.stored && `since ${op.stored}`,
      Line: op.line && [op.line.place, html("code", {}, op.line.text)],
      Takes: links(op.operands),
      "Used by": links(op.users),
    }),
  ];
}

function describeNothing() {
  const slowest = kernels.filter((step) => step.seconds).sort((a, b) => b.seconds - a.seconds);
  const described = slowest
    .slice(0, 5)
    .map((step) => [
      stepLink(step),
      ` ${formatSeconds(step.seconds)}`,
      html("code", { class: "remark" }, step.lines[0]?.text),
    ]);
  return [
    remark(
      kernels.length ? "Click a kernel for its Python lines, IR, source and time." : "Click an operation.",
    ),
    described.length && [html("h3", {}, "Slowest kernels"), bullets(described)],
    html("h3", {}, "Moving about"),
    facts({
      Pan: "drag, scroll, or the arrow keys",
      Zoom: "Ctrl and scroll, or + and −; 0 fits",
      "Open a box": "its +, a double click, or Enter",
      Search: "/, then Enter for each match",
      "Dotted ends": "a long arrow, drawn when either end is chosen",
    }),
  ];
}

function showDetails() {
  const { op, step } = choice;
  const panel = byId("details");
  const hadFocus = panel.contains(document.activeElement);
  show(panel, op && describeOp(op), op && step && html("h3", {}, "It is in"), step && describeStep(step));
  if (!op && !step) show(panel, describeNothing());
  panel.scrollTop = 0;
  if (hadFocus) panel.focus();
}
