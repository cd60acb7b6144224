// The filters, and the location hash that stores them with the selected episode, as in #120&outcome=failure.

const filterForm = getElement("filter-form");

function readFilters() {
  return Object.fromEntries([...new FormData(filterForm)].filter(([, value]) => value));
}

/** Updates the scores, the table and the panel. The episode `preferredIndex` stays selected if it matches. */
function applyFilters(preferredIndex) {
  const filters = readFilters();
  state.run = report.runs.find((run) => run.name === filters.run) ?? report.runs.at(-1);
  const searchTerms = (filters.search ?? "").toLowerCase().split(/\s+/);
  const sceneEpisodes = state.run.episodes.filter(
    (episode) =>
      (!filters.outcome || episode.outcome === filters.outcome) &&
      (!filters.termination || episode.termination === filters.termination) &&
      (!filters.video || episode.video_url) &&
      (!filters.change || (episode.change && [episode.change, "flipped"].includes(filters.change))) &&
      searchTerms.every((term) => episode.searchText.includes(term)),
  );
  const episodes = sceneEpisodes.filter((episode) => !filters.scene || episode.scene_id === filters.scene);
  state.filteredEpisodes = state.sortField ? episodes.toSorted(compareEpisodes) : episodes;
  getElement("clear-filters").disabled = Object.keys(filters).every((name) => name === "run");
  showRunDetails();
  showRunCounts();
  showSummary(episodes, sceneEpisodes);
  const preferredEpisode = episodes.find((episode) => episode.index === preferredIndex);
  selectEpisode(preferredEpisode ?? findDefaultEpisode(state.filteredEpisodes));
  showSelectedPage();
}

/** Prefers an episode that flipped, then one with a video, and then a failure. It returns null for an empty list. */
function findDefaultEpisode(episodes) {
  const getRank = (episode) => 4 * Boolean(episode.change) + 2 * Boolean(episode.video_url) + (episode.success === false);
  return episodes.reduce((best, episode) => (getRank(episode) > getRank(best) ? episode : best), episodes[0] ?? null);
}

function showRunCounts() {
  const videoCount = state.run.episodes.filter((episode) => episode.video_url).length;
  getElement("video-count").textContent = `With video (${videoCount})`;
}

function writeLocationHash() {
  const query = new URLSearchParams(readFilters()).toString();
  history.replaceState(null, "", `#${state.selectedEpisode?.index ?? ""}${query && `&${query}`}`);
}

function readLocationHash() {
  const hash = location.hash.slice(1);
  const linkedIndex = Number.parseInt(hash, 10);
  const parameters = new URLSearchParams(hash);
  filterForm.reset();
  for (const control of filterForm.querySelectorAll("[name]")) {
    const value = parameters.get(control.name);
    if (control.type === "checkbox") {
      control.checked = value !== null;
    } else if (value !== null && (!control.options || [...control.options].some((option) => option.value === value))) {
      control.value = value;
    }
  }
  applyFilters(linkedIndex);
  if (state.run.episodes[linkedIndex] && state.selectedEpisode?.index !== linkedIndex) {
    clearFilters(linkedIndex);
  }
}

function clearFilters(preferredIndex) {
  filterForm.reset();
  getElement("run-filter").value = state.run.name;
  applyFilters(preferredIndex);
}

function initializeFilters() {
  const allEpisodes = report.runs.flatMap((run) => run.episodes);
  const listValues = (field) => [...new Set(allEpisodes.map((episode) => episode[field]))].sort(collator.compare);
  const sceneIds = listValues("scene_id");
  getElement("scene-filter").append(...sceneIds.map((sceneId) => new Option(sceneId, sceneId)));
  getElement("termination-filter").append(...listValues("termination").map((name) => new Option(name, name)));
  if (isComparison) {
    const options = report.runs.map((run) => new Option(`${run.name}: ${run.label}`, run.name, run === report.runs[1]));
    getElement("run-filter").append(...options);
  }
  getElement("run-filter").hidden = !isComparison;
  getElement("change-filter").hidden = !isComparison;
  getElement("scene-filter").hidden = sceneIds.length < 2;
  getElement("scene-card").hidden = sceneIds.length < 2;
  getElement("video-filter-label").hidden = !hasVideos;

  filterForm.addEventListener("input", () => applyFilters(state.selectedEpisode?.index));
  filterForm.addEventListener("submit", (event) => event.preventDefault());
  getElement("clear-filters").addEventListener("click", () => clearFilters(state.selectedEpisode?.index));
  getElement("scene-table").addEventListener("click", (event) => {
    const sceneId = event.target.closest("tr")?.querySelector("button")?.value;
    if (sceneId) {
      const sceneFilter = getElement("scene-filter");
      sceneFilter.value = sceneFilter.value === sceneId ? "" : sceneId;
      applyFilters(state.selectedEpisode?.index);
    }
  });
  window.addEventListener("hashchange", readLocationHash);
}

if (isComparison) {
  report.runs.forEach(compareWithBaseline);
}
showHeader();
initializeFilters();
initializeEpisodeTable();
initializeEpisodePanel();
readLocationHash();
