// The bytes that are live at each step, stacked by what they hold.

const KINDS_OF_MEMORY = ["arguments", "results", "temporaries"];

function liveTotal(live) {
  return sum(KINDS_OF_MEMORY.map((kind) => live[kind]));
}

function drawMemory(chart) {
  const { live, reserved } = program.memory;
  const peak = largest(live.map(liveTotal));
  const peakAt = live.findIndex((each) => liveTotal(each) === peak);
  const most = Math.max(peak, reserved, 4);
  const width = (chart.right - chart.left) / live.length;
  const x = (at) => chart.left + at * width;
  const y = (bytes) => chart.bottom - (bytes / most) * (chart.bottom - chart.top);
  const stride = 2 ** Math.ceil(Math.log2(most / 4));
  const levels = Array.from({ length: Math.floor(most / stride) + 1 }, (_, at) => at * stride);
  const every = Math.ceil(live.length / 7);

  const area = (kind, level) => {
    const heightOf = (each, count) => y(sum(KINDS_OF_MEMORY.slice(0, count).map((name) => each[name])));
    const upper = live.map((each, at) => `V${heightOf(each, level + 1)}H${x(at + 1)}`);
    const lower = live.map((each, at) => `V${heightOf(each, level)}H${x(at)}`).reverse();
    return svg("path", {
      class: kind,
      d: `M${chart.left} ${chart.bottom}${upper.join("")}${lower.join("")}z`,
    });
  };
  const column = (each, at) => {
    const step = steps[each.step];
    const parts = KINDS_OF_MEMORY.map((kind) => `${formatBytes(each[kind])} of ${kind}`).join(", ");
    const place = { class: "column", x: x(at), y: chart.top, width, height: chart.bottom - chart.top };
    return chart.mark("rect", place, step, `${step.name}: ${parts}`);
  };
  const key = (kind, at) => {
    const left = chart.right - 216 + [0, 78, 136][at];
    return [
      svg("rect", { class: kind, x: left, y: chart.bottom + 19, width: 9, height: 9 }),
      chart.text(left + 12, chart.bottom + 27, "start", kind),
    ];
  };
  const peakX = x(peakAt + 0.5);
  const side = peakX > (chart.left + chart.right) / 2 ? -1 : 1;
  const choosePeak = () => choice.set({ step: steps[live[peakAt].step] });
  return [
    levels.map((bytes) => chart.levelLine(y(bytes), formatBytes(bytes))),
    KINDS_OF_MEMORY.map(area),
    svg("line", { class: "reserved", x1: chart.left, x2: chart.right, y1: y(reserved), y2: y(reserved) }),
    live.map(column),
    live.map(
      (each, at) => at % every === 0 && chart.text(x(at + 0.5), chart.bottom + 13, "middle", `${each.step}`),
    ),
    chart.text(chart.left - 12, chart.bottom + 15, "end", "step"),
    KINDS_OF_MEMORY.map(key),
    svg("path", { class: "peak", d: `M${peakX} ${y(peak)}l-6 -10h12z`, click: choosePeak }),
    chart.text(
      peakX + 9 * side,
      y(peak) - 4,
      side > 0 ? "start" : "end",
      `peak ${formatBytes(peak)}`,
      "note",
    ),
  ];
}

function showMemory() {
  const { memory } = program;
  if (!memory) return show(byId("memory"), remark("NumPy allocates as it goes, so nothing is planned."));
  if (!memory.live.length) return show(byId("memory"), remark("The program has no steps."));
  show(byId("memory-note"), `dashed: ${formatBytes(memory.reserved)} reserved`);
  new Chart("memory", drawMemory);
}
