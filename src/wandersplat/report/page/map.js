// The top-down view of the selected episode at one step, and its legend.

const VIEWPORT_MARGIN_CM = 120;
const OBJECT_MARGIN_CM = 120; // An object is at some distance from its viewpoints.
const AGENT_RADIUS_PX = 11;
const AGENT_CORNER_ANGLES_DEG = [0, 145, -145, 0];
const OUTLINE_WIDTH_PX = 2.5;
const SCALE_BAR_MARGIN_PX = 12;
const FUTURE_OPACITY = 0.45;
const PEDESTRIAN_TRAIL_STEPS = 20;
const COLORS = {
  blocked: "#262a32",
  marker: "#111",
  outline: "#fff",
  trajectory: "#2f7bf5",
  reference: "#b45cf0",
  goal: "#f5b700",
  collision: "#f03a2e",
  pedestrian: "#ff5fa8",
  object: "#00b8c4",
};
const OTHER_RUN_COLORS = ["#f07314", "#11a35c", "#8a5a3c", "#6b7280"];

function showMapLegend() {
  const { details, background, otherRuns, successRegion } = state.content;
  const showsWalkableMap = background && getElement("show-walkable-map").checked;
  const [walkableColor, disconnectedColor] = background?.render_url ? ["#28c86e", "#f5a523"] : ["#e8eae4", "#968769"];
  const entries = [
    [isComparison ? state.run.name : "Trajectory", COLORS.trajectory],
    ...otherRuns.map(({ name, color }) => [name, color]),
    ["Reference path", COLORS.reference],
    [successRegion ? "Success region" : "Goal radius, ignoring walls", COLORS.goal],
    ["Collision", COLORS.collision],
    details.pedestrians_cm.length > 0 && ["Pedestrian", COLORS.pedestrian],
    details.object_category && [details.object_category, COLORS.object],
    showsWalkableMap && ["Walkable", walkableColor],
    showsWalkableMap && ["Walkable, but cut off", disconnectedColor],
  ];
  const items = entries.filter(Boolean).map(([label, color]) => createElement("span", { style: `--legend-color: ${color}` }, label));
  getElement("map-legend").replaceChildren(...items);
}

function drawMap() {
  if (!state.content) {
    return;
  }
  const canvas = getElement("map-canvas");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.lineJoin = "round";
  context.lineCap = "round";

  const { details, otherRuns } = state.content;
  const step = getElement("step-slider").valueAsNumber;
  const viewport = createViewport(canvas.clientWidth, canvas.clientHeight);
  drawBackground(context, viewport);
  drawGoal(context, viewport);
  for (const otherRun of otherRuns) {
    drawTrajectory(context, viewport, otherRun.details, step, otherRun.color);
  }
  drawTrajectory(context, viewport, details, step, COLORS.trajectory);
  drawPedestrians(context, viewport, details, Math.min(step, getStepCount(details)));
  drawScaleBar(context, viewport);
}

function getStepCount(details) {
  return details.headings_deg.length - 1;
}

/** Returns the range of world centimetres that the canvas must show along an axis: 0 for x, and 1 for y. */
function computeVisibleRange(axis) {
  const { details, background, otherRuns } = state.content;
  if (background && getElement("show-full-scene").checked) {
    const minCm = CM_PER_M * background.min_corner_m[axis];
    return { minCm, maxCm: minCm + CM_PER_M * background.size_m[axis] };
  }
  const goalMarginCm = details.goal_radius_cm + (details.object_category ? OBJECT_MARGIN_CM : 0);
  const [minCm, maxCm] = computeExtent([
    details.goal_cm[axis] - goalMarginCm,
    details.goal_cm[axis] + goalMarginCm,
    ...details.trajectory_cm[axis],
    ...details.reference_path_cm[axis],
    ...otherRuns.flatMap((otherRun) => otherRun.details.trajectory_cm[axis]),
  ]);
  return { minCm: minCm - VIEWPORT_MARGIN_CM, maxCm: maxCm + VIEWPORT_MARGIN_CM };
}

/** Returns the transform from world centimetres to canvas pixels, with +Y up. */
function createViewport(widthPx, heightPx) {
  const xRange = computeVisibleRange(0);
  const yRange = computeVisibleRange(1);
  const pixelsPerCm = Math.min(widthPx / (xRange.maxCm - xRange.minCm), heightPx / (yRange.maxCm - yRange.minCm));
  const centreXCm = (xRange.minCm + xRange.maxCm) / 2;
  const centreYCm = (yRange.minCm + yRange.maxCm) / 2;
  return {
    widthPx,
    heightPx,
    pixelsPerCm,
    pixelsPerM: CM_PER_M * pixelsPerCm,
    convertToPixels(xCm, yCm) {
      return [widthPx / 2 + pixelsPerCm * (xCm - centreXCm), heightPx / 2 - pixelsPerCm * (yCm - centreYCm)];
    },
    convertPath([xsCm, ysCm]) {
      return xsCm.map((xCm, index) => this.convertToPixels(xCm, ysCm[index]));
    },
  };
}

function drawBackground(context, viewport) {
  const { background, sceneImage, walkableImage } = state.content;
  context.fillStyle = sceneImage ? `hsl(0 0% ${100 * report.background_brightness}%)` : COLORS.blocked;
  context.fillRect(0, 0, viewport.widthPx, viewport.heightPx);
  if (!background) {
    return;
  }
  const topM = background.min_corner_m[1] + background.size_m[1];
  const topLeftPx = viewport.convertToPixels(CM_PER_M * background.min_corner_m[0], CM_PER_M * topM);
  const sizePx = background.size_m.map((lengthM) => lengthM * viewport.pixelsPerM);
  if (sceneImage) {
    context.drawImage(sceneImage, ...topLeftPx, ...sizePx);
  }
  if (getElement("show-walkable-map").checked) {
    context.drawImage(walkableImage, ...topLeftPx, ...sizePx);
  }
}

function drawGoal(context, viewport) {
  const { details, successRegion } = state.content;
  if (successRegion) {
    const { image, leftCm, topCm, cellCm } = successRegion;
    const cellPx = cellCm * viewport.pixelsPerCm;
    context.drawImage(image, ...viewport.convertToPixels(leftCm, topCm), image.width * cellPx, image.height * cellPx);
  } else {
    context.setLineDash([5, 8]);
    for (const pointPx of viewport.convertPath(details.goal_points_cm)) {
      strokeWithOutline(context, createCircle(pointPx, details.goal_radius_cm * viewport.pixelsPerCm), COLORS.goal, 2);
    }
    context.setLineDash([]);
  }
  strokeWithOutline(context, createPolyline(viewport.convertPath(details.reference_path_cm)), COLORS.reference, 2);
  strokeWithOutline(context, createCircle(viewport.convertToPixels(...details.goal_cm), 2), COLORS.goal, 4);
  for (const pointPx of viewport.convertPath(details.object_positions_cm)) {
    strokeWithOutline(context, createCircle(pointPx, 6), COLORS.object, 3);
  }
}

/** Draws the trajectory up to `timelineStep`, and the rest of it translucently. */
function drawTrajectory(context, viewport, details, timelineStep, color) {
  const step = Math.min(timelineStep, getStepCount(details));
  const trajectoryPx = viewport.convertPath(details.trajectory_cm);
  context.globalAlpha = FUTURE_OPACITY;
  strokeWithOutline(context, createPolyline(trajectoryPx.slice(step)), color, 3);
  context.globalAlpha = 1;
  strokeWithOutline(context, createPolyline(trajectoryPx.slice(0, step + 1)), color, 3);
  strokeWithOutline(context, createCircle(trajectoryPx[0], 2.5), color, 5);

  context.fillStyle = COLORS.collision;
  for (const collisionStep of details.collision_steps) {
    if (collisionStep <= step) {
      context.fill(createCircle(trajectoryPx[collisionStep], 4));
    }
  }
  const agentPx = trajectoryPx[step];
  const cornersPx = AGENT_CORNER_ANGLES_DEG.map((offsetDeg) => {
    const angleRad = ((details.headings_deg[step] + offsetDeg) * Math.PI) / 180;
    return [agentPx[0] + AGENT_RADIUS_PX * Math.cos(angleRad), agentPx[1] - AGENT_RADIUS_PX * Math.sin(angleRad)];
  });
  strokeWithOutline(context, createPolyline(cornersPx), isComparison ? color : COLORS.marker, 2);
}

function drawPedestrians(context, viewport, details, step) {
  const radiusPx = Math.max(report.pedestrian_radius_m * viewport.pixelsPerM, 3);
  context.fillStyle = COLORS.pedestrian;
  for (const [index, pathCm] of details.pedestrians_cm.entries()) {
    if (details.pedestrian_hidden_steps[index].includes(step)) {
      continue;
    }
    const firstStep = Math.max(step - PEDESTRIAN_TRAIL_STEPS, 0);
    const trailPx = viewport.convertPath(pathCm.map((coordinatesCm) => coordinatesCm.slice(firstStep, step + 1)));
    const body = createCircle(trailPx.at(-1), radiusPx);
    strokeWithOutline(context, createPolyline(trailPx), COLORS.pedestrian, 1.5);
    strokeWithOutline(context, body, COLORS.pedestrian, 0.5);
    context.fill(body);
  }
}

function drawScaleBar(context, viewport) {
  const lengthM = 10 ** Math.floor(Math.log10(viewport.widthPx / viewport.pixelsPerM / 3));
  const yPx = viewport.heightPx - SCALE_BAR_MARGIN_PX;
  const startPx = [SCALE_BAR_MARGIN_PX, yPx];
  const endPx = [SCALE_BAR_MARGIN_PX + lengthM * viewport.pixelsPerM, yPx];
  strokeWithOutline(context, createPolyline([startPx, endPx]), COLORS.marker, 2);

  const background = state.content.background;
  const caption = background ? `floor at z = ${Number(background.floor_z_m.toFixed(1))} m` : "the scene is unavailable";
  const label = `${lengthM} m (${caption})`;
  context.font = "13px system-ui";
  context.fillStyle = COLORS.outline;
  context.strokeStyle = COLORS.marker;
  context.lineWidth = 3;
  context.strokeText(label, SCALE_BAR_MARGIN_PX, yPx - 8);
  context.fillText(label, SCALE_BAR_MARGIN_PX, yPx - 8);
}

function createPolyline(pointsPx) {
  const path = new Path2D();
  for (const pointPx of pointsPx) {
    path.lineTo(...pointPx);
  }
  return path;
}

function createCircle(centrePx, radiusPx) {
  const path = new Path2D();
  path.arc(...centrePx, radiusPx, 0, 2 * Math.PI);
  return path;
}

/** The outline keeps a path visible on any background. */
function strokeWithOutline(context, path, color, widthPx) {
  context.strokeStyle = COLORS.outline;
  context.lineWidth = widthPx + OUTLINE_WIDTH_PX;
  context.stroke(path);
  context.strokeStyle = color;
  context.lineWidth = widthPx;
  context.stroke(path);
}
