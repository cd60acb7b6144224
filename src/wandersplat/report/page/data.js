// The embedded data, which report_data.py documents, and DOM utilities. Run data enters the page only as text nodes.
// html_report.py concatenates the scripts, so they share one scope.
"use strict";

const CM_PER_M = 100;
const collator = new Intl.Collator("en", { numeric: true });
const report = JSON.parse(getElement("report-data").textContent);
const isComparison = report.runs.length > 1;
for (const run of report.runs) {
  run.episodes = run.episodes.map(parseEpisode);
}
const state = {
  run: report.runs.at(-1),
  sortField: null,
  sortSign: 1,
  pageIndex: 0,
  filteredEpisodes: [],
  selectedEpisode: null,
  // The decoded content of the episode panel, or null. See `loadEpisodeContent`.
  content: null,
  panelPromise: null,
};

function getElement(id) {
  return document.getElementById(id);
}

function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Returns a table row whose cells are strings or nodes. */
function createRow(cells, cellTagName = "td") {
  return createElement("tr", {}, ...cells.map((cell) => createElement(cellTagName, {}, cell)));
}

function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Converts an `EpisodeRow` array to an object, and adds the fields that the filters use. */
function parseEpisode(values, index) {
  const episode = { index };
  report.episode_fields.forEach((field, fieldIndex) => {
    episode[field] = values[fieldIndex];
  });
  if (episode.success === null) {
    episode.outcome = "unscored";
  } else {
    episode.outcome = episode.success ? "success" : "failure";
  }
  const stoppedOutsideGoal = episode.termination === "stopped" && !episode.success;
  const termination = stoppedOutsideGoal ? "stopped off goal" : episode.termination.replaceAll("_", " ");
  const searchedFields = [episode.session_id, episode.termination, termination, episode.instruction];
  episode.searchText = [...searchedFields, episode.error_message].join(" ").toLowerCase();
  episode.termination = termination;
  episode.video_label = episode.video_url ? "\u25b6\ufe0e video" : null;
  return episode;
}

/** Sets the fields that compare each episode of `run` with the same episode of the first run. */
function compareWithBaseline(run) {
  for (const episode of run.episodes) {
    const baseline = report.runs[0].episodes[episode.index];
    const flipDirection = episode.success ? "gained" : "lost";
    episode.change = episode.success === baseline.success ? null : flipDirection;
    episode.baseline_termination = baseline.termination;
    episode.baseline_outcome = baseline.outcome;
  }
}

/** Returns the `EpisodeDetails` of an episode, or null if it has no score. */
async function loadDetails(run, episodeIndex) {
  const chunkText = run.details_chunks[Math.floor(episodeIndex / report.details_chunk_size)];
  const bytes = Uint8Array.from(atob(chunkText), (character) => character.charCodeAt(0));
  const jsonStream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const chunk = await new Response(jsonStream).json();
  const details = chunk[episodeIndex % report.details_chunk_size];
  if (details) {
    const { trajectory_cm, headings_deg, goal_distances_cm, pedestrians_cm } = details;
    [...trajectory_cm, headings_deg, goal_distances_cm, ...pedestrians_cm.flat()].forEach(accumulateDifferences);
  }
  return details;
}

function accumulateDifferences(values) {
  for (let index = 1; index < values.length; index++) {
    values[index] += values[index - 1];
  }
}
