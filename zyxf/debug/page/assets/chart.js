// What the two charts share: their frame, their axes, and marks that choose a step.

// In less, the axes would leave no room.
const LEAST_CHART_SIDE = 100;

class Chart {
  // `draw` takes the chart and returns its elements. It is called again whenever the size changes.
  constructor(id, draw) {
    const holder = byId(id);
    this.picture = svg("svg", { tabindex: 0, role: "group", "aria-label": "Left and right choose a step." });
    this.marks = [];
    const redraw = () => {
      if (holder.clientWidth < LEAST_CHART_SIDE || holder.clientHeight < LEAST_CHART_SIDE) return;
      Object.assign(this, {
        left: 54,
        top: 18,
        right: holder.clientWidth - 12,
        bottom: holder.clientHeight - 34,
      });
      this.marks = [];
      show(this.picture, draw(this));
      this.markChoice();
    };
    show(holder, this.picture);
    new ResizeObserver(redraw).observe(holder);
    onKeys(this.picture, { ArrowLeft: () => this.move(-1), ArrowRight: () => this.move(1) });
    choice.listeners.push(() => this.markChoice());
  }

  mark(tag, attributes, step, title) {
    const element = svg(tag, { ...attributes, click: () => choice.set({ step }) }, svg("title", {}, title));
    this.marks.push({ element, step });
    return element;
  }

  markChoice() {
    for (const { element, step } of this.marks) {
      element.classList.toggle("chosen", choice.covers(step));
      // Among hundreds of dots, the chosen one must be on top.
      if (choice.covers(step) && element.matches(".dot")) this.picture.append(element);
    }
  }

  move(by) {
    const marked = this.marks.map((mark) => mark.step).sort((a, b) => by * (a.number - b.number));
    const step = marked.find((each) => !choice.step || by * (each.number - choice.step.number) > 0);
    if (step) choice.set({ step });
  }

  text(x, y, anchor, text, kind = "") {
    return svg("text", { x, y, "text-anchor": anchor, class: kind }, text);
  }

  levelLine(y, label) {
    const line = svg("line", { class: "grid", x1: this.left, x2: this.right, y1: y, y2: y });
    return [line, this.text(this.left - 5, y + 3, "end", label)];
  }

  caption(text) {
    return this.text((this.left + this.right) / 2, this.bottom + 27, "middle", text);
  }
}
