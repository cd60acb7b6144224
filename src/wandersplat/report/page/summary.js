// The header, and the scores and charts of the episodes that match the filters.

const TARGET_BIN_COUNT = 6;
const MIN_BIN_WIDTH_M = 1;
const TERMINATION_DESCRIPTIONS = {
  "goal reached": "The robot entered the success region, which ended the episode.",
  stopped: "The policy sent STOP inside the success region.",
  "stopped off goal": "The policy sent STOP outside the success region.",
  stuck: "The robot made no progress for too many steps in a row.",
  "frame cap": "The episode reached its step limit, max_steps.",
  "policy error": "The policy raised an exception, or sent an invalid reply.",
  unparsable: "The model's reply contained no action.",
  skipped: "No policy could solve the episode, so it has no score.",
  error: "The scene, a server or a worker failed, so the episode has no score.",
  "not run": "The run has not reached this episode yet.",
};
const GENERAL_DESCRIPTIONS = {
  "Success region": "The ground within the goal radius by route. It goes around walls, and not through them.",
  Route: "The shortest walkable path, whose length is the geodesic distance.",
  "95% confidence interval": "The range in which the mean over many more such episodes is likely to lie.",
};

function showHeader() {
  document.title = `${report.title}: Wandersplat report`;
  getElement("run-title").textContent = report.title;
  for (const run of report.runs) {
    const prefix = isComparison ? `${run.name}: ${run.label}, in ${run.directory_name}/. ` : "";
    const text = `${prefix}${run.episode_counts}. Task: ${run.task}. Policy inputs: ${run.policy_inputs}. ${run.origin}`;
    getElement("run-description").append(createElement("p", {}, text));
  }
  getElement("remark-list").append(...report.remarks.map((remark) => createElement("li", {}, remark)));
  getElement("comparison-grid").hidden = !isComparison;
  if (isComparison) {
    getElement("comparison-tables").append(...report.comparison_tables.map(createTable));
    const hasDifferences = report.setting_differences.length > 1;
    getElement("setting-differences").append(hasDifferences ? createTable(report.setting_differences) : "None.");
  }
}

function createTable([header, ...rows]) {
  return createElement("table", {}, createRow(header, "th"), ...rows.map((row) => createRow(row)));
}

/** Shows the config of the current run, and the definitions of the terms that occur in it. */
function showRunDetails() {
  const run = state.run;
  getElement("rule-fields").textContent = run.rule_fields.join(", ");
  getElement("simulation-fields").textContent = run.simulation_fields.join(", ");
  const descriptions = Object.fromEntries(run.metrics.map((metric) => [metric.label, metric.description]));
  if (run.metrics.some((metric) => metric.scoring === "gn0")) {
    descriptions["wandersplat and gn0"] = "The same episodes under Wandersplat's definitions and under GN0's.";
  }
  for (const termination of new Set(run.episodes.map((episode) => episode.termination))) {
    descriptions[termination] = TERMINATION_DESCRIPTIONS[termination] ?? "";
  }
  const entries = Object.entries({ ...descriptions, ...GENERAL_DESCRIPTIONS }).map(([term, description]) =>
    createElement("div", {}, createElement("dt", {}, `${term}: `), createElement("dd", {}, description)),
  );
  getElement("glossary").replaceChildren(...entries);
}

/** `sceneEpisodes` match every filter except that of the scene, so that the other scenes stay selectable. */
function showSummary(episodes, sceneEpisodes) {
  const isScored = (episode) => episode.scores !== null;
  const scoredEpisodes = episodes.filter(isScored);
  const scope = episodes.length < state.run.episodes.length ? ", filtered" : "";
  const runName = isComparison ? `${state.run.name} on ` : "";
  getElement("score-title").textContent = `Scores of ${runName}${formatCount(scoredEpisodes.length, "episode")}${scope}`;
  showScoreTable(scoredEpisodes);
  showSceneTable(sceneEpisodes.filter(isScored));
  showDistanceChart(scoredEpisodes.filter((episode) => episode.start_distance_m !== null));
  showTerminationChart(episodes, scoredEpisodes.length);
}

/** Shows one row for each metric, and one column for each scoring. */
function showScoreTable(episodes) {
  const metrics = state.run.metrics;
  const getCluster = selectClustering(episodes);
  const scorings = [...new Set(metrics.map((metric) => metric.scoring))];
  const rows = scorings.length > 1 ? [createRow(["Scoring", ...scorings], "th")] : [];
  for (const [label, group] of Map.groupBy(metrics, (metric) => metric.label)) {
    const cells = group.map((metric) => {
      const scoreIndex = metrics.indexOf(metric);
      const estimate = estimateMean(episodes, (episode) => episode.scores[scoreIndex], !metric.is_length, getCluster);
      const [mean, low, high] = Object.values(estimate).map((value) => formatScore(value, metric.is_length));
      const interval = Number.isNaN(estimate.low) ? "" : `[${low}, ${high}]`;
      return createElement("td", {}, `${mean} `, createElement("span", { className: "muted" }, interval));
    });
    rows.push(createElement("tr", {}, createElement("th", { title: group[0].description }, label), ...cells));
  }
  getElement("score-table").replaceChildren(...rows);
}

function showSceneTable(episodes) {
  const scenes = [...Map.groupBy(episodes, (episode) => episode.scene_id)].map(([sceneId, group]) => ({
    sceneId,
    episodeCount: group.length,
    successRate: group.filter((episode) => episode.success).length / group.length,
    spl: group.reduce((sum, episode) => sum + episode.spl, 0) / group.length,
  }));
  scenes.sort((first, second) => first.successRate - second.successRate || first.spl - second.spl);
  const selectedSceneId = getElement("scene-filter").value;
  const rows = scenes.map(({ sceneId, episodeCount, successRate, spl }) => {
    const button = createElement("button", { value: sceneId, tabIndex: -1 }, sceneId);
    const row = createRow([button, String(episodeCount), formatScore(successRate, false), formatScore(spl, false)]);
    row.ariaSelected = String(sceneId === selectedSceneId);
    return row;
  });
  getElement("scene-table").replaceChildren(createRow(["Scene", "Scored", "SR (%)", "SPL (%)"], "th"), ...rows);
}

function showDistanceChart(episodes) {
  const distancesM = episodes.map((episode) => episode.start_distance_m).sort((first, second) => first - second);
  const minWidthM = Math.max((distancesM.at(-1) - distancesM[0]) / TARGET_BIN_COUNT, MIN_BIN_WIDTH_M);
  const powerOfTen = 10 ** Math.floor(Math.log10(minWidthM));
  const widthM = powerOfTen * [1, 2, 5, 10].find((factor) => factor * powerOfTen >= minWidthM);
  const getCluster = selectClustering(episodes);
  const bins = [...Map.groupBy(episodes, (episode) => Math.floor(episode.start_distance_m / widthM))];
  bins.sort((first, second) => first[0] - second[0]);
  const rows = bins.map(([binIndex, group]) => {
    const estimate = estimateMean(group, (episode) => Number(episode.success), true, getCluster);
    return createChartRow({
      label: `${binIndex * widthM} to ${(binIndex + 1) * widthM} m`,
      fraction: estimate.mean,
      interval: Number.isNaN(estimate.low) ? null : estimate,
      caption: `${(100 * estimate.mean).toFixed(0)}% of ${group.length}`,
    });
  });
  getElement("distance-chart").replaceChildren(...rows);
}

/** Percentages are of the scored episodes, as the success rate is. */
function showTerminationChart(episodes, scoredCount) {
  const groups = [...Map.groupBy(episodes, (episode) => episode.termination).values()];
  groups.sort((first, second) => second.length - first.length);
  const rows = groups.flatMap((group) => {
    const { termination, outcome } = group[0];
    const fraction = outcome === "unscored" ? 0 : group.length / scoredCount;
    const percentage = outcome === "unscored" ? "" : ` (${formatScore(fraction, false)}%)`;
    const row = createChartRow({ label: termination, fraction, caption: group.length + percentage, className: outcome });
    return [row, createElement("p", { className: "hint", style: "margin: 0" }, TERMINATION_DESCRIPTIONS[termination] ?? "")];
  });
  getElement("termination-chart").replaceChildren(...rows);
}

function createChartRow({ label, fraction, caption, interval = null, className = "" }) {
  const bar = createElement("div", { className: `chart-bar ${className}`, style: `width: ${100 * fraction}%` });
  const track = createElement("div", { className: "chart-track" }, bar);
  if (interval) {
    const style = `left: ${100 * interval.low}%; width: ${100 * (interval.high - interval.low)}%`;
    track.append(createElement("div", { className: "chart-interval", style }));
  }
  const labelElement = createElement("span", {}, label);
  return createElement("div", { className: "chart-row" }, labelElement, track, createElement("span", {}, caption));
}
