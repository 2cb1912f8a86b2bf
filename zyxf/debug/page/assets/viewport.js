// Pans and zooms a scene within an SVG element, by mouse, touch and keyboard.

const MARGIN = 44;
const READABLE_SCALE = 0.85;
const PAN_STEP = 80;

class Viewport {
  constructor(frame, scene) {
    Object.assign(this, { frame, scene, x: 0, y: 0, scale: 1 });
    frame.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    frame.addEventListener("pointerdown", (event) => this.onPress(event));
    frame.addEventListener("pointermove", (event) => this.onMove(event));
    onKeys(frame, {
      ArrowLeft: () => this.pan(PAN_STEP, 0),
      ArrowRight: () => this.pan(-PAN_STEP, 0),
      ArrowUp: () => this.pan(0, PAN_STEP),
      ArrowDown: () => this.pan(0, -PAN_STEP),
      PageUp: () => this.pan(0, frame.clientHeight * 0.8),
      PageDown: () => this.pan(0, -frame.clientHeight * 0.8),
      "+": () => this.zoom(1.25),
      "=": () => this.zoom(1.25),
      "-": () => this.zoom(0.8),
    });
  }

  onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode ? 20 : 1;
    if (!(event.ctrlKey || event.metaKey)) return this.pan(-event.deltaX * unit, -event.deltaY * unit);
    const { left, top } = this.frame.getBoundingClientRect();
    const turn = Math.max(-30, Math.min(30, event.deltaY * unit));
    this.zoom(Math.exp(-turn / 120), event.clientX - left, event.clientY - top);
  }

  onPress(event) {
    this.grip = { x: event.clientX, y: event.clientY };
    this.wasDragged = false;
  }

  onMove(event) {
    if (!(event.buttons & 1)) this.grip = null;
    if (!this.grip) return;
    const [dx, dy] = [event.clientX - this.grip.x, event.clientY - this.grip.y];
    if (!this.wasDragged && Math.hypot(dx, dy) < 4) return;
    this.frame.setPointerCapture(event.pointerId);
    this.wasDragged = true;
    this.grip = { x: event.clientX, y: event.clientY };
    this.pan(dx, dy);
  }

  moveTo(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }

  pan(dx, dy) {
    this.moveTo(this.x + dx, this.y + dy, this.scale);
  }

  zoom(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const scale = Math.min(4, Math.max(0.002, this.scale * factor));
    const ratio = scale / this.scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  scaleToFit({ width, height }) {
    const across = (this.frame.clientWidth - MARGIN) / width;
    return Math.max(0.002, Math.min(1.15, across, (this.frame.clientHeight - 1.6 * MARGIN) / height));
  }

  // Centres an area, or shows its top if it is too tall.
  centre({ left = 0, top = 0, width, height }, scale) {
    const y = Math.max(MARGIN, (this.frame.clientHeight - height * scale) / 2) - top * scale;
    this.moveTo(this.frame.clientWidth / 2 - (left + width / 2) * scale, y, scale);
  }

  // Moves only if the area is out of sight or too small to read.
  reveal(area) {
    const [x, y] = [this.x + area.left * this.scale, this.y + area.top * this.scale];
    const fitsAcross = x >= 0 && x + area.width * this.scale <= this.frame.clientWidth;
    const fitsDown = y >= 0 && y + area.height * this.scale <= this.frame.clientHeight;
    if (fitsAcross && fitsDown && this.scale >= READABLE_SCALE) return;
    this.centre(area, Math.max(this.scale, READABLE_SCALE));
  }
}
