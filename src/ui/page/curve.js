// From the server's buckets to points that can be drawn.

const DENSE = 1.5; // Points a bucket, beyond which a line shows the means, and a band the extremes.
const LARGEST = 1e300; // An axis must be able to subtract any two values.

/** `origin` is the x that becomes 0. A point without a y is a gap. */
export function toCurve({ from, to, buckets }, origin) {
  const curve = { from: from - origin, to: to - origin, raw: [], means: [], odd: [] };
  let total = 0;
  curve.oddCount = 0;
  for (const [count, oddCount, mean, ...pairs] of buckets) {
    const points = pairs.map(([x, y]) => ({ x: x - origin, y: Number(y) }));
    total += count;
    curve.oddCount += oddCount;
    if (oddCount > 0) curve.odd.push(points.pop());
    if (points.length === 0) {
      const gap = { x: curve.odd.at(-1).x, y: NaN, value: curve.odd.at(-1).y };
      curve.raw.push(gap);
      curve.means.push(gap);
      continue;
    }
    const [low, high = low] = points;
    curve.means.push({ x: (low.x + high.x) / 2, y: Number(mean), low: low.y, high: high.y, count });
    curve.raw.push(...points.sort((a, b) => a.x - b.x));
  }
  curve.exact = total === buckets.length;
  curve.dense = total > DENSE * buckets.length;
  return curve;
}

/** An exponential moving average, corrected so that it does not begin at zero. */
export function smoothed(points, weight) {
  let sum = 0;
  let mass = 0;
  return points.map((point) => {
    if (Number.isNaN(point.y)) return point;
    sum = weight * sum + (1 - weight) * point.y;
    mass = weight * mass + (1 - weight);
    return { ...point, y: sum / mass, value: point.y };
  });
}

/** Copies in which whatever the scale cannot show is a gap. */
export function drawable(points, log) {
  return points.map(({ x, y }) => ({
    x,
    y: log && y <= 0 ? NaN : Math.max(-LARGEST, Math.min(LARGEST, y)),
  }));
}

export function nearest(points, x) {
  let low = 0;
  let high = points.length - 1;
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (points[middle].x < x) low = middle;
    else high = middle;
  }
  return high >= 0 && x - points[low].x > points[high].x - x ? points[high] : points[low];
}
