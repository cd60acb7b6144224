// The sortable, paginated table of episodes. Its body is one tab stop, and the arrow keys move the selection.

const ROWS_PER_PAGE = 100;
const hasVideos = report.runs.some((run) => run.episodes.some((episode) => episode.video_url));
// A column without `decimals` holds text. `classField` names the field that gives a cell's colour.
const TABLE_COLUMNS = [
  { field: "session_id", title: "Episode" },
  hasVideos && { field: "video_label", title: "Video" },
  isComparison && { field: "change", title: "Change" },
  isComparison && { field: "baseline_termination", title: "In A", classField: "baseline_outcome" },
  { field: "termination", title: "Termination", classField: "outcome" },
  { field: "start_distance_m", title: "Route (m)", decimals: 1 },
  { field: "path_length_m", title: "TL (m)", decimals: 1 },
  { field: "geodesic_error_m", title: "NE (m)", decimals: 1 },
  { field: "spl", title: "SPL", decimals: 2 },
  { field: "step_count", title: "Steps", decimals: 0 },
  { field: "collision_count", title: "Collisions", decimals: 0 },
  { field: "instruction", title: "Instruction" },
].filter(Boolean);

/** Orders null last in both directions. */
function compareEpisodes(firstEpisode, secondEpisode) {
  const first = firstEpisode[state.sortField];
  const second = secondEpisode[state.sortField];
  if (first === null || second === null) {
    return Number(first === null) - Number(second === null);
  }
  return state.sortSign * (typeof first === "string" ? collator.compare(first, second) : first - second);
}

function showTablePage(pageIndex) {
  state.pageIndex = pageIndex;
  const totalCount = state.filteredEpisodes.length;
  const startIndex = pageIndex * ROWS_PER_PAGE;
  const endIndex = Math.min(startIndex + ROWS_PER_PAGE, totalCount);
  const rows = state.filteredEpisodes.slice(startIndex, endIndex).map(createEpisodeRow);
  getElement("episode-table").tBodies[0].replaceChildren(...rows);
  getElement("episode-scroller").scrollTop = 0;
  getElement("page-range").textContent =
    totalCount > 0 ? `${startIndex + 1} to ${endIndex} of ${totalCount}` : "No episode matches";
  getElement("previous-page").disabled = pageIndex === 0;
  getElement("next-page").disabled = endIndex === totalCount;
  markSelectedRow();
}

function createEpisodeRow(episode) {
  const cells = TABLE_COLUMNS.map((column) => {
    const value = episode[column.field];
    if (column.decimals !== undefined) {
      return createElement("td", {}, value?.toFixed(column.decimals) ?? "-");
    }
    return createElement("td", { className: `text-column ${episode[column.classField] ?? ""}` }, value ?? "");
  });
  const row = createElement("tr", { episode }, ...cells);
  row.addEventListener("click", async () => {
    await selectEpisode(episode);
    revealEpisodePanel();
  });
  return row;
}

/** Marks the selected row as the tab stop, and returns it, or undefined if it is not on this page. */
function markSelectedRow() {
  const rows = [...getElement("episode-table").tBodies[0].rows];
  const selectedRow = rows.find((row) => row.episode === state.selectedEpisode);
  for (const row of rows) {
    row.ariaSelected = String(row === selectedRow);
    row.tabIndex = row === (selectedRow ?? rows[0]) ? 0 : -1;
  }
  return selectedRow;
}

/** Shows the page of the selected episode, with its row near the top. It scrolls only the table, not the window. */
function showSelectedPage() {
  showTablePage(Math.floor(Math.max(state.filteredEpisodes.indexOf(state.selectedEpisode), 0) / ROWS_PER_PAGE));
  const row = markSelectedRow();
  if (row) {
    const headerHeightPx = getElement("episode-table").tHead.offsetHeight;
    getElement("episode-scroller").scrollTop = row.offsetTop - headerHeightPx - 2 * row.offsetHeight;
  }
}

function createHeaderCell(column) {
  const className = column.decimals === undefined ? "text-column" : "";
  const cell = createElement("th", { className }, createElement("button", {}, column.title));
  cell.addEventListener("click", () => {
    state.sortSign = state.sortField === column.field ? -state.sortSign : 1;
    state.sortField = column.field;
    for (const headerCell of cell.parentNode.children) {
      headerCell.ariaSort = null;
    }
    cell.ariaSort = state.sortSign > 0 ? "ascending" : "descending";
    state.filteredEpisodes.sort(compareEpisodes);
    showTablePage(0);
  });
  return cell;
}

async function handleRowKey(event) {
  const episode = event.target.episode;
  const index = state.filteredEpisodes.indexOf(episode);
  const targetIndex = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: state.filteredEpisodes.length - 1 };
  const targetEpisode = state.filteredEpisodes[targetIndex[event.key]];
  if (targetEpisode) {
    event.preventDefault();
    selectEpisode(targetEpisode);
    if (!markSelectedRow()) {
      showSelectedPage();
    }
    markSelectedRow().focus({ preventScroll: true });
    markSelectedRow().cells[0].scrollIntoView({ block: "nearest" });
  } else if (event.key === "Enter" || event.key === " ") {
    event.preventDefault();
    await selectEpisode(episode);
    revealEpisodePanel();
    getElement(state.content ? "timeline" : "episode-panel").focus({ preventScroll: true });
  }
}

function initializeEpisodeTable() {
  const table = getElement("episode-table");
  table.tHead.append(createElement("tr", {}, ...TABLE_COLUMNS.map(createHeaderCell)));
  table.tBodies[0].addEventListener("keydown", handleRowKey);
  getElement("previous-page").addEventListener("click", () => showTablePage(state.pageIndex - 1));
  getElement("next-page").addEventListener("click", () => showTablePage(state.pageIndex + 1));
}
