// The ground within the goal radius by route. It is computed from the walkable map when an episode is selected,
// because storing it for each episode would multiply the size of the page. Scores never depend on it.

const REGION_RGBA = [245, 183, 0, 95];
const REGION_BORDER_RGBA = [235, 160, 0, 255];
const MIN_IMPROVEMENT_CELLS = 0.1; // A smaller one is not worth propagating again.
const MIN_WALKABLE_RED = 100; // It separates the blocked colour of the opaque palette from the others.

/** Returns { image, leftCm, topCm, cellCm }, where the image has one pixel per cell, or null if the region is empty. */
function createSuccessRegion(details, background, walkableImage) {
  const cellCm = (CM_PER_M * background.size_m[0]) / walkableImage.width;
  const mapLeftCm = CM_PER_M * background.min_corner_m[0];
  const mapTopCm = CM_PER_M * (background.min_corner_m[1] + background.size_m[1]);
  const radiusCells = details.goal_radius_cm / cellCm;
  const goalColumns = details.goal_points_cm[0].map((xCm) => (xCm - mapLeftCm) / cellCm);
  const goalRows = details.goal_points_cm[1].map((yCm) => (mapTopCm - yCm) / cellCm);
  const [firstColumn, width] = computeCellRange(goalColumns, radiusCells, walkableImage.width);
  const [firstRow, height] = computeCellRange(goalRows, radiusCells, walkableImage.height);
  if (width < 3 || height < 3) {
    return null;
  }
  const image = createElement("canvas", { width, height });
  const context = image.getContext("2d", { willReadFrequently: true });
  context.drawImage(walkableImage, -firstColumn, -firstRow);
  const pixels = context.getImageData(0, 0, width, height);
  const isWalkable = Uint8Array.from({ length: width * height }, (_, cell) =>
    background.render_url ? pixels.data[4 * cell + 3] > 0 : pixels.data[4 * cell] > MIN_WALKABLE_RED,
  );
  const goals = goalColumns.map((column, index) => [column - firstColumn, goalRows[index] - firstRow]);
  const distances = computeGridDistances(isWalkable, width, goals, radiusCells);

  const isInside = (cell) => distances[cell] <= radiusCells;
  pixels.data.fill(0);
  for (let cell = 0; cell < distances.length; cell++) {
    if (isInside(cell)) {
      const isInterior = [cell - 1, cell + 1, cell - width, cell + width].every(isInside);
      pixels.data.set(isInterior ? REGION_RGBA : REGION_BORDER_RGBA, 4 * cell);
    }
  }
  context.putImageData(pixels, 0, 0);
  const region = { image, cellCm, leftCm: mapLeftCm + firstColumn * cellCm, topCm: mapTopCm - firstRow * cellCm };
  return distances.some((distance) => distance <= radiusCells) ? region : null;
}

/** Returns the first index and the count of the cells that cover the coordinates' radius, with a border. */
function computeCellRange(coordinates, radiusCells, cellCount) {
  const [minimum, maximum] = computeExtent(coordinates);
  const firstIndex = Math.max(Math.floor(minimum - radiusCells) - 2, -1);
  return [firstIndex, Math.min(Math.ceil(maximum + radiusCells) + 2, cellCount + 1) - firstIndex];
}

function computeExtent(values) {
  return [Math.min, Math.max].map((select) => values.reduce((first, second) => select(first, second)));
}

/**
 * Returns the any-angle distance of each cell from the nearest goal, up to `maxDistance`. All lengths are in cells.
 * As in Theta*, a cell takes the straight line to its neighbour's root point if no blocked cell is in between.
 */
function computeGridDistances(isWalkable, width, goals, maxDistance) {
  const distances = new Float64Array(isWalkable.length).fill(Infinity);
  const roots = new Array(isWalkable.length);
  const queue = [];
  const getCentre = (cell) => ({ x: (cell % width) + 0.5, y: Math.floor(cell / width) + 0.5 });

  function isVisible(start, end, length) {
    for (let offset = 1; offset < length - 1; offset++) {
      const fraction = offset / length;
      const row = Math.floor(start.y + fraction * (end.y - start.y));
      if (!isWalkable[row * width + Math.floor(start.x + fraction * (end.x - start.x))]) {
        return false;
      }
    }
    return true;
  }

  function relaxCell(cell, root) {
    const centre = getCentre(cell);
    const length = Math.sqrt((centre.x - root.x) ** 2 + (centre.y - root.y) ** 2);
    if (root.distance + length < distances[cell] - MIN_IMPROVEMENT_CELLS && isVisible(centre, root, length)) {
      distances[cell] = root.distance + length;
      roots[cell] = root;
      queue.push(cell);
    }
  }

  const listNeighbours = (cell) => [cell - 1, cell + 1, cell - width, cell + width].filter((other) => isWalkable[other]);
  for (const [x, y] of goals) {
    const cell = Math.floor(y) * width + Math.floor(x);
    for (const seedCell of isWalkable[cell] ? [cell] : listNeighbours(cell)) {
      relaxCell(seedCell, { x, y, distance: 0 });
    }
  }
  for (const cell of queue) {
    if (distances[cell] <= maxDistance) {
      const ownRoot = getCentre(cell);
      ownRoot.distance = distances[cell];
      for (const neighbour of listNeighbours(cell)) {
        relaxCell(neighbour, roots[cell]);
        relaxCell(neighbour, ownRoot);
      }
    }
  }
  return distances;
}
