// The intervals of runs/confidence_intervals.py, for any subset of the episodes. A test compares the two.

const NORMAL_QUANTILE = 1.96;
// Student's 97.5% quantile for 1 to 10 degrees of freedom, and the coefficients of its series in their inverse.
const T_QUANTILES = [12.706205, 4.302653, 3.182446, 2.776445, 2.570582, 2.446912, 2.364624, 2.306004, 2.262157, 2.228139];
const T_SERIES = [1.959964, 2.372271, 2.822499, 2.55585, 1.589534];

function computeTQuantile(degreeCount) {
  return T_QUANTILES[degreeCount - 1] ?? T_SERIES.reduce((sum, factor, power) => sum + factor / degreeCount ** power, 0);
}

/** Returns the function that gives an episode's cluster: its scene, or the episode itself if there are few scenes. */
function selectClustering(episodes) {
  const sceneCount = new Set(episodes.map((episode) => episode.scene_id)).size;
  return sceneCount >= report.min_cluster_scene_count ? (episode) => episode.scene_id : (episode) => episode.index;
}

/** Returns { mean, low, high } of the values that are not null. A field is NaN if there are too few values. */
function estimateMean(episodes, getValue, isFraction, getCluster = selectClustering(episodes)) {
  const definedEpisodes = episodes.filter((episode) => getValue(episode) !== null);
  const valueCount = definedEpisodes.length;
  const mean = definedEpisodes.reduce((sum, episode) => sum + getValue(episode), 0) / valueCount;
  const residuals = new Map();
  for (const episode of definedEpisodes) {
    const cluster = getCluster(episode);
    residuals.set(cluster, (residuals.get(cluster) ?? 0) + getValue(episode) - mean);
  }
  if (residuals.size < 2) {
    return { mean, low: NaN, high: NaN };
  }
  const squaredSum = [...residuals.values()].reduce((sum, residual) => sum + residual ** 2, 0);
  const standardError = Math.sqrt((squaredSum * residuals.size) / (residuals.size - 1)) / valueCount;
  const halfWidth = computeTQuantile(residuals.size - 1) * standardError;
  let low = mean - halfWidth;
  let high = mean + halfWidth;
  if (isFraction && episodes.every((episode) => getValue(episode) === 0 || getValue(episode) === 1)) {
    const correction = NORMAL_QUANTILE ** 2 / valueCount;
    const wilsonCentre = (mean + correction / 2) / (1 + correction);
    const wilsonHalfWidth = Math.sqrt(correction * mean * (1 - mean) + correction ** 2 / 4) / (1 + correction);
    low = Math.min(low, wilsonCentre - wilsonHalfWidth);
    high = Math.max(high, wilsonCentre + wilsonHalfWidth);
  }
  return { mean, low: Math.max(low, 0), high: isFraction ? Math.min(high, 1) : high };
}

/** Formats a length in metres, or else a fraction in percent. As in Python, an exact tie rounds to even. */
function formatScore(value, isLength) {
  if (Number.isNaN(value)) {
    return "-";
  }
  const decimals = isLength ? 2 : 1;
  const scaledValue = isLength ? value : 100 * value;
  const isTie = (scaledValue * 2 ** (decimals + 1)) % 2 === 1;
  const evenValue = (2 * Math.round((scaledValue * 10 ** decimals) / 2)) / 10 ** decimals;
  return (isTie ? evenValue : scaledValue).toFixed(decimals);
}
