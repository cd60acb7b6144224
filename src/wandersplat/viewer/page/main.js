// Connects the controls to the server. The server owns the state, and sends the keys that have changed.

import { MapView, createShape } from "./map.js";

const RECONNECT_DELAY_MS = 2000;
const BUTTON_ZOOM_FACTOR = 1.6;
const CLOSING_DISTANCE_PX = 10;
const STEPS_BY_KEY = new Map([
  ["w", { forward_steps: 1 }],
  ["s", { forward_steps: -1 }],
  ["a", { left_turns: 1 }],
  ["d", { left_turns: -1 }],
]);
const SENSOR_HTML = `<figure>
  <button title="Enlarge"><img></button><figcaption><b></b><span></span></figcaption>
</figure>`;
const POLYGON_TOOLS = ["block", "free", "crop"];
const COMMANDS_BY_TOOL = { move: "MoveAgent", start: "SetStart", goal: "SetGoal", scale: "MeasureOnMap" };
const HINTS_BY_TOOL = {
  move: "Click the map to move the agent. Drag to pan, and scroll to zoom.",
  start: "Click the start. A and D then set its heading.",
  goal: "Click the goal, and then run a policy or save the episode.",
  block: "Click the corners of an obstacle, at its true size. Two corners make a rectangle.",
  free: "Click the corners of clear floor, at its true size. Two corners make a rectangle.",
  crop: "Click the corners of the part to keep. Two corners make a rectangle.",
  scale: "Click two points a known distance apart, on the map or in the camera image.",
};

const getElement = (id) => document.getElementById(id);
const state = {};
let socket;
let tool = "move";
let vertices = [];
let enlargedSensorKey = null;
// The server's message count at which it has executed everything that this page has sent.
let expectedMessageCount = 0;

const mapView = new MapView(getElement("map"), {
  onClick: handleMapClick,
  onViewChange: drawMarkers,
  onViewSettle: (min_corner_m, max_corner_m) => sendCommand("RenderMapDetail", { min_corner_m, max_corner_m }),
});

// Connection

function connect() {
  socket = new WebSocket(new URL(".", location.href).href.replace(/^http/, "ws"));
  socket.onopen = () => {
    expectedMessageCount = 0;
    document.body.classList.remove("offline");
    showNotice("Rendering the scene…", false);
  };
  socket.onmessage = (event) => {
    const changes = JSON.parse(event.data);
    Object.assign(state, changes);
    updatePage(changes);
  };
  socket.onclose = () => {
    document.body.classList.add("offline");
    showNotice("The viewer is not running. This page reconnects when it is started again.", true);
    setTimeout(connect, RECONNECT_DELAY_MS);
  };
}

function sendCommand(type, fields = {}) {
  if (socket.readyState !== WebSocket.OPEN) return;
  expectedMessageCount = Math.max(expectedMessageCount, state.message_count ?? 0) + 1;
  socket.send(JSON.stringify({ type, ...fields }));
}

// Display

function updatePage(changes) {
  if (state.notice) showNotice(state.busy || state.notice.text, !state.busy && state.notice.is_error);
  if (!state.scene) return;
  if ("scene" in changes) {
    document.title = `${state.scene.id} · Wandersplat viewer`;
    getElement("scene-name").textContent = state.scene.id;
  }
  if ("choices" in changes) updateChoices(state.choices);
  if ("levels" in changes) {
    const options = state.levels.heights_m.map(
      (height, index) => new Option(`${height.toFixed(1)} m${index ? "" : " (main)"}`, height),
    );
    getElement("level").replaceChildren(...options);
    getElement("level-field").hidden = options.length < 2;
  }
  for (const name of ["photo", "detail", "overlay"]) {
    if (`map_${name}` in changes) mapView.setImage(`map-${name}`, state[`map_${name}`]);
  }
  if ("camera" in changes) getElement("camera").setAttribute("viewBox", `0 0 ${state.camera.size_px.join(" ")}`);
  if ("camera" in changes || "sensors" in changes) updateSensors();
  getElement("map-overlay").toggleAttribute("hidden", !state.shows_walkable_map);
  for (const element of document.querySelectorAll(".editing")) element.hidden = "note" in state.edits;
  getElement("undo").disabled = !state.edits.can_undo || Boolean(state.busy);
  updateAgentStatus(state.agent);
  updateEpisode(state);
  // Until then, an older value would replace what the user has just entered.
  if (state.message_count >= expectedMessageCount) updateInputs(state);
  updateTool();
}

function showNotice(text, isError) {
  const { scene, edits } = state;
  const editsText = edits && (edits.note ?? `Scale ${edits.scale}. Edits in ${edits.path}: ${edits.count}.`);
  const defaultText = scene ? `The main region has ${scene.area_m2.toFixed(1)} m². ${editsText}` : "";
  getElement("notice").textContent = text || defaultText;
  getElement("notice").classList.toggle("error", isError);
}

function updateChoices({ replays, policies }) {
  getElement("policy").replaceChildren(...policies.map((name) => new Option(name, name)));
  getElement("replay").replaceChildren(new Option("None", ""));
  for (const label of replays) getElement("replay").add(new Option(label, label));
  getElement("replay-field").hidden = !replays.length;
}

function updateSensors() {
  const { camera, sensors } = state;
  const enlarged = sensors.find(({ key }) => key === enlargedSensorKey);
  getElement("camera-image").setAttribute("href", (enlarged ?? camera).url);
  const section = getElement("sensors");
  while (section.children.length > sensors.length) section.lastChild.remove();
  while (section.children.length < sensors.length) {
    section.insertAdjacentHTML("beforeend", SENSOR_HTML);
  }
  for (const [index, { key, caption, url }] of sensors.entries()) {
    const [image, keyText, captionText] = section.children[index].querySelectorAll("img, b, span");
    image.alt = key;
    if (url) image.src = url;
    image.parentElement.hidden = !url;
    image.parentElement.ariaPressed = key === enlargedSensorKey;
    keyText.textContent = key;
    captionText.textContent = caption;
  }
}

function updateAgentStatus({ position_m, heading_deg, collided }) {
  const [x, y, z] = position_m.map((value) => value.toFixed(2));
  const poseText = `x ${x}, y ${y}, z ${z} m; heading ${Math.round(heading_deg)}°`;
  getElement("agent-status").textContent = collided ? `Collided at ${poseText}` : poseText;
}

function updateEpisode({ draft, playback, markers }) {
  getElement("run-policy").disabled = !draft.is_complete || Boolean(state.busy);
  getElement("save-episode").disabled = !draft.is_complete;
  getElement("play").disabled = !playback;
  getElement("play").textContent = playback?.is_playing ? "Pause" : "Play";
  getElement("step").disabled = !playback;
  getElement("step").max = playback?.last_step ?? 0;
  getElement("step-text").textContent = playback ? `${playback.step} / ${playback.last_step}` : "";
  getElement("instruction-text").textContent = markers.instruction ?? "";
  getElement("pedestrian-legend").style.visibility = playback?.pedestrians_m ? "visible" : "hidden";
  let status = draft.summary;
  if (playback) {
    const distance = playback.goal_distance_m;
    const distanceText = distance === null ? "No path to the goal." : `${distance.toFixed(1)} m to the goal.`;
    status = `${playback.outcome || `${playback.label}:`} ${distanceText}`;
  }
  getElement("episode-status").textContent = status;
}

function updateInputs({ draft, playback, levels, shows_walkable_map }) {
  const setValue = (id, value) => {
    const input = getElement(id);
    if (input.value !== String(value) && !input.dataset.isTyping) input.value = value;
  };
  getElement("walkable").checked = shows_walkable_map;
  setValue("level", levels.heights_m[levels.selected_index]);
  setValue("replay", playback?.is_stored ? playback.label : "");
  setValue("step", playback?.step ?? 0);
  setValue("goal-radius", draft.goal_radius_m);
  setValue("instruction", draft.instruction);
}

function updateTool() {
  const distance = state.measurement?.distance_m;
  const hasDistance = tool === "scale" && typeof distance === "number";
  document.body.dataset.tool = tool;
  getElement("tool-hint").textContent = hasDistance
    ? `These points are ${distance.toFixed(3)} m apart at the scale ${state.edits.scale}.`
    : HINTS_BY_TOOL[tool];
  getElement("polygon-options").hidden = !POLYGON_TOOLS.includes(tool);
  getElement("apply-polygon").disabled = vertices.length < 2;
  getElement("cancel-polygon").disabled = !vertices.length;
  getElement("scale-options").hidden = tool !== "scale";
  getElement("apply-scale").disabled = !hasDistance || Boolean(state.busy);
  drawMarkers();
}

function drawMarkers() {
  mapView.drawMarkers(state, { action: tool, vertices, outline: computeOutline() });
  if (!state.camera) return;
  const [width, height] = state.camera.size_px;
  const points = state.measurement.camera_points.map(([x, y]) => [x * width, y * height]);
  getElement("camera-markers").replaceChildren(
    createShape("polyline", "scale", { points: points.join(" ") }),
    ...points.map(([cx, cy]) => createShape("circle", "scale dot", { cx, cy, r: width / 120 })),
  );
}

// Input

function computeOutline() {
  if (vertices.length !== 2) return vertices;
  const [[x0, y0], [x1, y1]] = vertices;
  return [[x0, y0], [x1, y0], [x1, y1], [x0, y1]];
}

function setVertices(newVertices) {
  vertices = newVertices;
  updateTool();
}

function enlargeSensor(key) {
  enlargedSensorKey = key;
  if (state.camera) updateSensors();
}

function selectTool(name) {
  if (name === "scale") enlargeSensor(null);
  if (tool === "scale") sendCommand("ClearMeasurement");
  tool = name;
  document.querySelector(`#tools [value="${name}"]`).checked = true;
  if (POLYGON_TOOLS.includes(tool)) sendCommand("ShowWalkableMap", { is_enabled: true });
  setVertices([]);
}

function applyPolygon() {
  if (vertices.length < 2) return;
  sendCommand("AddEdit", { action: tool, vertices_m: computeOutline() });
  setVertices([]);
}

function handleMapClick(point) {
  if (!POLYGON_TOOLS.includes(tool)) {
    sendCommand(COMMANDS_BY_TOOL[tool], { point_m: point });
    return;
  }
  const isNear = ([x, y]) => Math.hypot(x - point[0], y - point[1]) <= CLOSING_DISTANCE_PX * mapView.metresPerPx;
  if (vertices.length >= 3 && isNear(vertices[0])) applyPolygon();
  else setVertices([...vertices, point]);
}

function handleCameraClick(event) {
  if (tool !== "scale" || enlargedSensorKey) return;
  const matrix = getElement("camera").getScreenCTM().inverse();
  const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(matrix);
  const fractions = [x / state.camera.size_px[0], y / state.camera.size_px[1]];
  if (fractions.every((value) => value >= 0 && value <= 1)) sendCommand("MeasureInCamera", { image_fractions: fractions });
}

// Only a text field keeps the movement keys, so they work whichever other control has the focus.
function handleKeyDown(event) {
  if (event.target.type === "text" || event.altKey) return;
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z" || event.shiftKey || event.target.type === "number") return;
    if (vertices.length) setVertices(vertices.slice(0, -1));
    else getElement("undo").click();
  } else if (STEPS_BY_KEY.has(key)) sendCommand("StepAgent", STEPS_BY_KEY.get(key));
  else if (!vertices.length || event.target.type === "number") return;
  else if (key === "enter" && event.target.id !== "cancel-polygon") applyPolygon();
  else if (key === "escape") setVertices([]);
  else if (key === "backspace") setVertices(vertices.slice(0, -1));
  else return;
  event.preventDefault();
}

function sendEpisodeOptions() {
  const radiusInput = getElement("goal-radius");
  const goal_radius_m = radiusInput.reportValidity() ? radiusInput.valueAsNumber : state.draft.goal_radius_m;
  sendCommand("SetEpisodeOptions", { goal_radius_m, instruction: getElement("instruction").value });
}

function addListener(id, eventType, listener) {
  getElement(id).addEventListener(eventType, listener);
}

document.addEventListener("keydown", handleKeyDown);
addListener("tools", "change", (event) => selectTool(event.target.value));
addListener("camera", "click", handleCameraClick);
addListener("sensors", "click", ({ target }) => {
  const key = target.closest("button")?.firstChild.alt;
  if (key) enlargeSensor(key === enlargedSensorKey ? null : key);
});
addListener("step-buttons", "click", ({ target }) => {
  if (target.dataset.key) sendCommand("StepAgent", STEPS_BY_KEY.get(target.dataset.key));
});
addListener("walkable", "change", (event) => sendCommand("ShowWalkableMap", { is_enabled: event.target.checked }));
addListener("level", "change", (event) => sendCommand("SelectLevel", { z_m: Number(event.target.value) }));
addListener("reset", "click", () => {
  selectTool("move");
  enlargeSensor(null);
  mapView.fitView();
  sendCommand("ResetViewer");
});
addListener("zoom-in", "click", () => mapView.zoomView(BUTTON_ZOOM_FACTOR));
addListener("zoom-out", "click", () => mapView.zoomView(1 / BUTTON_ZOOM_FACTOR));
addListener("zoom-fit", "click", () => mapView.fitView());
addListener("apply-polygon", "click", applyPolygon);
addListener("cancel-polygon", "click", () => setVertices([]));
addListener("undo", "click", () => sendCommand("UndoEdit"));
addListener("scale-options", "submit", (event) => {
  event.preventDefault();
  sendCommand("SetScale", { distance_m: getElement("true-distance").valueAsNumber });
  event.target.reset();
});
addListener("replay", "change", (event) => sendCommand("LoadReplay", { label: event.target.value }));
addListener("run-policy", "click", () => sendCommand("RunPolicy", { name: getElement("policy").value }));
addListener("save-episode", "click", () => sendCommand("SaveEpisode"));
addListener("play", "click", () => sendCommand("SetPlaying", { is_playing: !state.playback.is_playing }));
addListener("step", "input", (event) => sendCommand("SeekStep", { step: event.target.valueAsNumber }));
for (const id of ["goal-radius", "instruction"]) {
  addListener(id, "input", (event) => (event.target.dataset.isTyping = "true"));
  addListener(id, "blur", (event) => delete event.target.dataset.isTyping);
  addListener(id, "change", sendEpisodeOptions);
}
selectTool(tool);
connect();
