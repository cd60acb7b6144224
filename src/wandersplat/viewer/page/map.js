// The top-down map. SVG coordinates are world metres, with y negated.

const CLICK_TOLERANCE_PX = 6;
const MIN_METRES_PER_PX = 0.002;
const MAX_ZOOM_OUT_FACTOR = 4;
const WHEEL_ZOOM_RATE = 0.0015;
const VIEW_SETTLE_MS = 400;
const SCALE_BAR_MAX_PX = 120;
const DOT_RADIUS_PX = 6;
const AGENT_LENGTH_PX = 13;
const AGENT_CORNER_ANGLES_DEG = [0, 140, 180, -140];

export function createShape(tag, className, attributes) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries({ class: className, ...attributes })) shape.setAttribute(name, value);
  return shape;
}

export class MapView {
  #svg;
  #callbacks;
  #photo = null;
  #centre = [0, 0];
  #metresPerPx = 0.05;
  #isFitted = true;
  #pointers = new Map();
  #dragDistancePx = 0;
  #settleTimer = 0;

  // `onClick` receives a world point, `onViewChange` nothing, and `onViewSettle` the two corners of the view.
  constructor(svg, callbacks) {
    this.#svg = svg;
    this.#callbacks = callbacks;
    svg.addEventListener("pointerdown", (event) => this.#handlePointerDown(event));
    svg.addEventListener("pointermove", (event) => this.#handlePointerMove(event));
    svg.addEventListener("pointerup", (event) => this.#handlePointerUp(event));
    svg.addEventListener("pointercancel", (event) => this.#pointers.delete(event.pointerId));
    svg.addEventListener("wheel", (event) => this.#handleWheel(event), { passive: false });
    new ResizeObserver(() => (this.#isFitted ? this.fitView() : this.#applyView())).observe(svg.parentElement);
  }

  get metresPerPx() {
    return this.#metresPerPx;
  }

  setImage(id, image) {
    const element = this.#svg.getElementById(id);
    element.toggleAttribute("hidden", !image);
    if (!image) return;
    const [x, y] = image.corner_m;
    const [width, height] = image.size_m;
    for (const [name, value] of Object.entries({ href: image.url, x, y: -y - height, width, height })) {
      element.setAttribute(name, value);
    }
    if (id === "map-photo") {
      this.#photo = image;
      this.fitView();
    }
  }

  fitView() {
    if (!this.#photo) return;
    this.#centre = this.#photo.corner_m.map((corner, axis) => corner + this.#photo.size_m[axis] / 2);
    this.#metresPerPx = this.#computeFittedScale();
    this.#isFitted = true;
    this.#applyView();
  }

  zoomView(factor, anchor = this.#centre) {
    if (!this.#photo) return;
    const maxScale = MAX_ZOOM_OUT_FACTOR * this.#computeFittedScale();
    const scale = Math.min(Math.max(this.#metresPerPx / factor, MIN_METRES_PER_PX), maxScale);
    this.#centre = anchor.map((value, axis) => value + ((this.#centre[axis] - value) * scale) / this.#metresPerPx);
    this.#metresPerPx = scale;
    this.#isFitted = false;
    this.#applyView();
  }

  drawMarkers({ agent, markers, edits, measurement, playback }, pendingPolygon) {
    if (!agent) return;
    const shapes = [];
    const addLine = (tag, className, points) => shapes.push(createShape(tag, className, { points: points.join(" ") }));
    const addCircle = (className, [cx, cy], r) => shapes.push(createShape("circle", className, { cx, cy, r }));
    const addDot = (className, point, size = 1) =>
      addCircle(`${className} dot`, point, size * DOT_RADIUS_PX * this.#metresPerPx);

    for (const outline of edits.outlines ?? []) addLine("polygon", `${outline.action} thin`, outline.points_m);
    addLine("polyline", "reference", markers.reference_path_m ?? []);
    addLine("polyline", "trajectory", markers.trajectory_m ?? []);
    for (const point of markers.collisions_m ?? []) addDot("collision", point, 0.6);
    if (markers.start_m) addDot("start", markers.start_m);
    if (markers.goal_m) {
      addCircle("goal thin", markers.goal_m, markers.goal_radius_m);
      addDot("goal", markers.goal_m);
    }
    for (const point of playback?.pedestrians_m ?? agent.pedestrians_m ?? []) addDot("pedestrian", point);
    const [x, y] = agent.position_m;
    addCircle("agent thin", [x, y], agent.radius_m);
    const corners = AGENT_CORNER_ANGLES_DEG.map((angleDeg) => {
      const angleRad = ((agent.heading_deg + angleDeg) * Math.PI) / 180;
      const length = (angleDeg === 180 ? 0.3 : 1) * AGENT_LENGTH_PX * this.#metresPerPx;
      return [x + length * Math.cos(angleRad), y + length * Math.sin(angleRad)];
    });
    addLine("polygon", "agent dot", corners);
    addLine("polyline", "scale", measurement.points_m);
    for (const point of measurement.points_m) addDot("scale", point, 0.6);
    addLine("polygon", `${pendingPolygon.action} pending`, pendingPolygon.outline);
    for (const point of pendingPolygon.vertices) addDot(pendingPolygon.action, point, 0.7);
    this.#svg.getElementById("map-markers").replaceChildren(...shapes);
  }

  #computeFittedScale() {
    const { width, height } = this.#svg.getBoundingClientRect();
    return Math.max(this.#photo.size_m[0] / width, this.#photo.size_m[1] / height);
  }

  #convertToWorld(event) {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(this.#svg.getScreenCTM().inverse());
    return [point.x, -point.y];
  }

  #applyView() {
    const bounds = this.#svg.getBoundingClientRect();
    const width = bounds.width * this.#metresPerPx;
    const height = bounds.height * this.#metresPerPx;
    const minCorner = [this.#centre[0] - width / 2, this.#centre[1] - height / 2];
    const maxCorner = [minCorner[0] + width, minCorner[1] + height];
    this.#svg.setAttribute("viewBox", [minCorner[0], -maxCorner[1], width, height].join(" "));

    const maxLength = SCALE_BAR_MAX_PX * this.#metresPerPx;
    const magnitude = 10 ** Math.floor(Math.log10(maxLength));
    const length = magnitude * [5, 2, 1].find((factor) => factor * magnitude <= maxLength * (1 + 1e-9));
    const scaleBar = document.getElementById("scale-bar");
    scaleBar.style.width = `${length / this.#metresPerPx}px`;
    scaleBar.textContent = `${Number(length.toPrecision(1))} m`;

    this.#callbacks.onViewChange();
    clearTimeout(this.#settleTimer);
    if (!this.#isFitted) {
      this.#settleTimer = setTimeout(() => this.#callbacks.onViewSettle(minCorner, maxCorner), VIEW_SETTLE_MS);
    }
  }

  #handlePointerDown(event) {
    if (event.button !== 0) return;
    this.#svg.setPointerCapture(event.pointerId);
    this.#dragDistancePx = this.#pointers.size ? Infinity : 0;
    this.#pointers.set(event.pointerId, event);
  }

  #handlePointerMove(event) {
    const previous = this.#pointers.get(event.pointerId);
    if (!previous) return;
    const measureDistancePx = (first, second) =>
      Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY);
    this.#dragDistancePx = Math.max(this.#dragDistancePx, measureDistancePx(previous, event));
    if (this.#dragDistancePx <= CLICK_TOLERANCE_PX) return;
    this.#pointers.set(event.pointerId, event);
    const other = [...this.#pointers.values()].find((pointer) => pointer.pointerId !== event.pointerId);
    if (other) {
      const factor = measureDistancePx(event, other) / Math.max(measureDistancePx(previous, other), 1);
      this.zoomView(factor, this.#convertToWorld(other));
      return;
    }
    this.#centre[0] -= (event.clientX - previous.clientX) * this.#metresPerPx;
    this.#centre[1] += (event.clientY - previous.clientY) * this.#metresPerPx;
    this.#isFitted = false;
    this.#applyView();
  }

  #handlePointerUp(event) {
    if (this.#pointers.delete(event.pointerId) && this.#dragDistancePx <= CLICK_TOLERANCE_PX && this.#photo) {
      this.#callbacks.onClick(this.#convertToWorld(event));
    }
  }

  #handleWheel(event) {
    event.preventDefault();
    this.zoomView(Math.exp(-WHEEL_ZOOM_RATE * event.deltaY), this.#convertToWorld(event));
  }
}
