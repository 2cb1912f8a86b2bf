// Each kernel's rate against its operations per byte, under the roofs that were measured on the device.

// A scale over whole powers of ten that holds all the values.
function logScale(values, from, to, mostTicks) {
  const low = Math.floor(Math.log10(smallest(values)));
  const high = Math.max(low + 1, Math.ceil(Math.log10(largest(values))));
  const scale = (value) => from + ((Math.log10(value) - low) / (high - low)) * (to - from);
  const stride = Math.ceil((high - low) / mostTicks);
  const ticks = Array.from(
    { length: Math.floor((high - low) / stride) + 1 },
    (_, at) => 10 ** (low + at * stride),
  );
  return Object.assign(scale, { ticks, least: 10 ** low });
}

function drawRoofline(chart) {
  const bandwidth = program.roofs.bytes_per_second;
  const roofs = Object.entries(program.roofs.flops).sort(([, a], [, b]) => b - a);
  const peak = largest(roofs.map(([, rate]) => rate));
  const points = kernels
    .filter((step) => step.flops && step.bytes)
    .map((step) => {
      const intensity = step.flops / step.bytes;
      const rate = step.seconds
        ? (step.flops * step.launches) / step.seconds
        : Math.min(peak, intensity * bandwidth);
      return { step, intensity, rate };
    });
  // A logarithm has no place for these, so they get a row of their own.
  const others = kernels.filter((step) => !(step.flops && step.bytes));
  if (others.length) chart.bottom -= 14;
  const ridges = roofs.map(([, rate]) => rate / bandwidth);
  const spanned = [...points.map((point) => point.intensity), smallest(ridges) / 10, largest(ridges) * 5];
  const x = logScale(spanned, chart.left, chart.right, 6);
  const y = logScale(
    [...points.map((point) => point.rate), peak / 10, peak * 2],
    chart.bottom,
    chart.top - 8,
    5,
  );
  const start = Math.max(x.least, y.least / bandwidth);
  const corner = (rate) => `${x(rate / bandwidth)} ${y(rate)}`;
  const slope = Math.atan2(y(10) - y(1), x(10) - x(1)) * (180 / Math.PI);
  const slopeLabel = chart.text(4, -5, "start", `copy ${formatCount(bandwidth, "B/s")}`, "note");
  slopeLabel.setAttribute("transform", `translate(${corner(start * bandwidth)}) rotate(${slope})`);

  const dot = (step, cx, cy, text) => {
    const r = step.seconds ? 3 + 4 * Math.sqrt(step.seconds / longestSeconds) : 3.5;
    return chart.mark(
      "circle",
      { class: step.seconds ? "dot" : "dot untimed", cx, cy, r },
      step,
      `${step.name}: ${text}`,
    );
  };
  const rowStart = chart.left + 84;
  const pitch = Math.min(14, (chart.right - rowStart) / others.length);
  return [
    y.ticks.map((tick) => chart.levelLine(y(tick), formatCount(tick))),
    x.ticks.map((tick) => [
      svg("line", { class: "grid", x1: x(tick), x2: x(tick), y1: chart.top - 8, y2: chart.bottom }),
      chart.text(x(tick), chart.bottom + 13, "middle", tick < 1 ? tick.toPrecision(1) : formatCount(tick)),
    ]),
    chart.caption("FLOP/s against FLOP per byte"),
    svg("path", { class: "roof", d: `M${corner(start * bandwidth)}L${corner(peak)}` }),
    roofs.map(([, rate]) => svg("path", { class: "roof", d: `M${corner(rate)}H${chart.right}` })),
    points
      .sort((a, b) => b.step.seconds - a.step.seconds)
      .map(({ step, intensity, rate }) => {
        const text = `${step.seconds ? "" : "at most "}${formatCount(rate, "FLOP/s")}`;
        return dot(step, x(intensity), y(rate), `${text}, ${formatCount(intensity)} FLOP per byte`);
      }),
    slopeLabel,
    // A GPU's roofs are too close to hold their labels, so those are listed, the highest first.
    roofs.map(([name, rate], at) => {
      const label = `${name} matmul ${formatCount(rate, "FLOP/s")}`;
      const level = roofs.length > 1 ? chart.bottom - 5 - 12 * (roofs.length - 1 - at) : y(rate) - 9;
      return chart.text(chart.right - 2, level, "end", label, "note");
    }),
    others.length && chart.text(10, chart.bottom + 41, "start", "no FLOP, or not known:"),
    others.map((step, at) =>
      dot(step, rowStart + at * pitch, chart.bottom + 38, "no operations were counted"),
    ),
  ];
}

function showRoofline() {
  if (!program.roofs) return show(byId("roofline"), remark("No kernels, so there is nothing to plot."));
  const untimed = kernels.some((step) => !step.seconds) ? "; hollow: untimed" : "";
  show(byId("roofline-note"), `measured roofs${untimed}`);
  new Chart("roofline", drawRoofline);
}
