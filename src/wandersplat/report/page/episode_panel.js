// The selected episode. Its slider is the one timeline of the map, the video and the logs.

const MIN_PLAYBACK_INTERVAL_MS = 16;
const MAX_PLAYBACK_INTERVAL_MS = 500;
// A smaller component of a command would be shown as zero.
const MIN_TRANSLATION_M = 0.0005;
const MIN_TURN_RAD = (0.05 * Math.PI) / 180;
let playbackTimerId = null;

async function loadImage(url) {
  if (!url) {
    return null;
  }
  const image = createElement("img", { src: url });
  await image.decode();
  return image;
}

/** Returns everything that the map shows, or null if the episode has no score. */
async function loadEpisodeContent(selectedRun, episodeIndex) {
  const sharedFields = report.runs[0].episodes[episodeIndex];
  const background = report.background_maps[sharedFields.background_index] ?? null;
  const [sceneImage, walkableImage, ...allDetails] = await Promise.all([
    loadImage(background?.render_url),
    loadImage(background?.walkable_map_url),
    ...report.runs.map((run) => loadDetails(run, episodeIndex)),
  ]);
  const details = allDetails[report.runs.indexOf(selectedRun)];
  if (!details) {
    return null;
  }
  const otherRuns = report.runs
    .map((run, runIndex) => ({ name: run.name, details: allDetails[runIndex] }))
    .filter(({ name }) => name !== selectedRun.name)
    .map((otherRun, index) => ({ ...otherRun, color: OTHER_RUN_COLORS[index % OTHER_RUN_COLORS.length] }));
  const successRegion = sharedFields.has_goal_on_map ? createSuccessRegion(details, background, walkableImage) : null;
  return { details, otherRuns, background, sceneImage, walkableImage, successRegion };
}

/** Selects an episode of the current run, or none if it is null. The promise resolves once the panel shows it. */
function selectEpisode(episode) {
  if (state.selectedEpisode !== episode) {
    state.selectedEpisode = episode;
    state.panelPromise = showEpisodePanel(episode);
    markSelectedRow();
  }
  writeLocationHash();
  return state.panelPromise;
}

function revealEpisodePanel() {
  const panel = getElement("episode-panel");
  const lastElement = state.content ? getElement("timeline") : panel;
  if (panel.getBoundingClientRect().top < 0 || lastElement.getBoundingClientRect().bottom > innerHeight) {
    panel.scrollIntoView();
  }
}

async function showEpisodePanel(episode) {
  pausePlayback();
  const content = episode && (await loadEpisodeContent(state.run, episode.index));
  if (state.selectedEpisode !== episode) {
    return; // The selection changed during the decoding.
  }
  state.content = content;
  getElement("episode-panel").hidden = !episode;
  if (!episode) {
    return;
  }
  const terminationLabel = createElement("span", { className: episode.outcome }, episode.termination);
  getElement("episode-title").replaceChildren(`${episode.session_id}: `, terminationLabel);
  getElement("episode-outcome").textContent = formatOutcome(episode, content?.details);
  getElement("episode-error").textContent = episode.error_message;
  const goalImageUrl = report.runs[0].episodes[episode.index].goal_image_url;
  getElement("goal-figure").hidden = !goalImageUrl;
  if (goalImageUrl) {
    getElement("goal-image").src = goalImageUrl;
  }
  getElement("episode-instruction").textContent = episode.instruction;
  setInstructionExpanded(false);
  getElement("trajectory-panel").hidden = !content;
  showVideo(episode.video_url);
  if (!content) {
    return;
  }
  const { details, otherRuns } = content;
  getElement("reply-panel").hidden = details.notes.length === 0;
  showLog("reply-log", details.notes);
  const commands = details.commands
    .map((command) => [command[0], formatCommand(command)])
    .filter(([, text], index, entries) => text !== entries[index - 1]?.[1]);
  showLog("command-log", commands.length > 0 ? commands : [[null, "No command is stored"]]);
  showMapLegend();
  const lastStep = Math.max(getStepCount(details), ...otherRuns.map((otherRun) => getStepCount(otherRun.details)));
  getElement("step-slider").max = lastStep;
  showStep(episode.video_url ? 0 : lastStep);
}

function formatOutcome(episode, details) {
  const description = TERMINATION_DESCRIPTIONS[episode.termination] ?? "";
  if (!details) {
    return description;
  }
  const goalName = details.object_category ? `a viewpoint of the nearest ${details.object_category}` : "the goal";
  const radiusM = details.goal_radius_cm / CM_PER_M;
  if (episode.geodesic_error_m === null) {
    return `${description} It ended with no route to ${goalName}.`;
  }
  const distanceM = episode.geodesic_error_m.toFixed(2);
  return `${description} It ended ${distanceM} m from ${goalName} by route, and the goal radius is ${radiusM} m.`;
}

function setInstructionExpanded(isExpanded) {
  const instruction = getElement("episode-instruction");
  const button = getElement("expand-instruction");
  instruction.classList.toggle("expanded", isExpanded);
  button.hidden = !isExpanded && instruction.scrollHeight <= instruction.clientHeight + 1;
  button.ariaExpanded = String(isExpanded);
  button.textContent = isExpanded ? "Show less" : "Show the whole instruction";
}

function showVideo(url) {
  const video = getElement("episode-video");
  getElement("video-error").textContent = "";
  video.hidden = !url;
  if (url) {
    video.src = url;
  } else if (video.hasAttribute("src")) {
    video.removeAttribute("src");
    video.load();
  }
}

function showVideoError() {
  const video = getElement("episode-video");
  const path = decodeURIComponent(video.getAttribute("src")).replace(/^\.\//, "");
  getElement("video-error").textContent =
    `The video ${path} is missing, or this browser cannot play it. Its path is relative to this page.`;
  video.hidden = true;
}

/** Shows [step, text] entries. An entry whose step is null is not on the timeline. */
function showLog(id, entries) {
  const log = getElement(id);
  log.replaceChildren();
  for (const [step, text] of entries) {
    const line = createElement("div", {}, step === null ? text : `step ${step}: ${text}`);
    if (step !== null) {
      line.dataset.step = step;
    }
    log.append(line);
  }
}

function markLogStep(id, step) {
  const log = getElement(id);
  log.querySelector("[aria-current]")?.removeAttribute("aria-current");
  const line = [...log.children].findLast((child) => Number(child.dataset.step) <= step);
  if (line) {
    line.ariaCurrent = "step";
    log.scrollTop = line.offsetTop - Math.max(log.clientHeight - line.offsetHeight, 0) / 2;
  }
}

function formatCommand([, forwardM, leftM, turnRad, isStop]) {
  if (isStop) {
    return "stop";
  }
  const components = [];
  if (Math.abs(forwardM) >= MIN_TRANSLATION_M) {
    components.push(`${forwardM > 0 ? "forward" : "backward"} ${Math.abs(forwardM).toFixed(3)} m`);
  }
  if (Math.abs(leftM) >= MIN_TRANSLATION_M) {
    components.push(`${leftM > 0 ? "left" : "right"} ${Math.abs(leftM).toFixed(3)} m`);
  }
  if (Math.abs(turnRad) >= MIN_TURN_RAD) {
    const turnDeg = (Math.abs(turnRad) * 180) / Math.PI;
    components.push(`turn ${turnRad > 0 ? "left" : "right"} ${turnDeg.toFixed(1)}\u00b0`);
  }
  return components.join(", ") || "no motion";
}

// Timeline

/** Moves the slider, the map and the logs to a step. In a comparison, it may be past the end of this run's episode. */
function showStep(timelineStep) {
  const details = state.content.details;
  const stepCount = getStepCount(details);
  const step = Math.min(timelineStep, stepCount);
  getElement("step-slider").value = timelineStep;
  drawMap();
  markLogStep("reply-log", step);
  markLogStep("command-log", step);
  const goalDistanceCm = details.goal_distances_cm[step];
  const goalDistance = goalDistanceCm < 0 ? "no route" : `${(goalDistanceCm / CM_PER_M).toFixed(1)} m`;
  const contact = details.pedestrian_contact_steps.includes(step) ? ", touching a person" : "";
  getElement("step-status").textContent = `Step ${step} of ${stepCount}: ${goalDistance} to the goal${contact}`;
}

/** Returns the duration of one frame, or NaN if no video is loaded. A video has one frame for each state. */
function getFrameDurationS() {
  return state.content ? getElement("episode-video").duration / (getStepCount(state.content.details) + 1) : NaN;
}

function seekToStep(timelineStep) {
  showStep(timelineStep);
  const frameDurationS = getFrameDurationS();
  if (Number.isFinite(frameDurationS)) {
    const step = Math.min(timelineStep, getStepCount(state.content.details));
    getElement("episode-video").currentTime = (step + 0.5) * frameDurationS;
  }
}

function followVideo() {
  const frameDurationS = getFrameDurationS();
  if (Number.isFinite(frameDurationS)) {
    const stepCount = getStepCount(state.content.details);
    const videoStep = Math.min(Math.floor(getElement("episode-video").currentTime / frameDurationS), stepCount);
    if (videoStep !== Math.min(getElement("step-slider").valueAsNumber, stepCount)) {
      showStep(videoStep);
    }
  }
}

function startPlaybackTimer(onTick, intervalMs) {
  clearInterval(playbackTimerId);
  playbackTimerId = setInterval(onTick, intervalMs);
  getElement("play-button").textContent = "Pause";
}

function pausePlayback() {
  clearInterval(playbackTimerId);
  playbackTimerId = null;
  getElement("episode-video").pause();
  getElement("play-button").textContent = "Play";
}

/** The video is the clock if there is one. Otherwise a timer advances by one step in each simulated time step. */
function togglePlayback() {
  if (playbackTimerId !== null) {
    pausePlayback();
    return;
  }
  const slider = getElement("step-slider");
  if (slider.valueAsNumber >= getStepCount(state.content.details)) {
    seekToStep(0);
  }
  if (Number.isFinite(getFrameDurationS())) {
    getElement("episode-video").play().catch(pausePlayback);
    return;
  }
  const intervalMs = Math.min(Math.max(1000 * state.run.dt_s, MIN_PLAYBACK_INTERVAL_MS), MAX_PLAYBACK_INTERVAL_MS);
  const advanceStep = () => (slider.value === slider.max ? pausePlayback() : showStep(slider.valueAsNumber + 1));
  startPlaybackTimer(advanceStep, intervalMs);
}

function initializeEpisodePanel() {
  const slider = getElement("step-slider");
  const video = getElement("episode-video");
  slider.addEventListener("input", () => seekToStep(slider.valueAsNumber));
  video.addEventListener("loadedmetadata", () => seekToStep(slider.valueAsNumber));
  video.addEventListener("timeupdate", followVideo);
  video.addEventListener("play", () => startPlaybackTimer(followVideo, MIN_PLAYBACK_INTERVAL_MS));
  video.addEventListener("pause", pausePlayback);
  // The native controls would be a second timeline, and would cover the sensors at the bottom of the video.
  video.addEventListener("click", () => document.fullscreenElement || togglePlayback());
  video.addEventListener("dblclick", () => document.fullscreenElement || video.requestFullscreen());
  video.addEventListener("error", showVideoError);
  getElement("play-button").addEventListener("click", togglePlayback);
  getElement("expand-instruction").addEventListener("click", (event) => {
    setInstructionExpanded(event.target.ariaExpanded !== "true");
  });
  for (const id of ["reply-log", "command-log"]) {
    getElement(id).addEventListener("click", (event) => {
      if (event.target.dataset.step && getSelection().isCollapsed) {
        seekToStep(Number(event.target.dataset.step));
      }
    });
  }
  getElement("show-walkable-map").checked = !report.background_maps.some((background) => background.render_url);
  getElement("show-walkable-map").addEventListener("input", showMapLegend);
  for (const id of ["show-walkable-map", "show-full-scene"]) {
    getElement(id).addEventListener("input", drawMap);
  }
  new ResizeObserver(drawMap).observe(getElement("map-canvas"));
}
