// Bars of a finding's metrics.

const MOST_PAIRS = 4;

// Every rank has a few faults and bytes more or less than is normal, and those are no evidence.
const NOTABLE_TIME = 0.02; // of the longest time
const NOTABLE_FACTOR = 2;
const NOTABLE_COUNT = 10;

// For a finding of any kind: the metrics that have one named peer_, normal_, usual_ or earlier_
// and the same. Peers' come first, and then those that differ most.
function pairsOf({ metrics }) {
  const pairs = Object.entries(metrics).flatMap(([name, other]) => {
    const [, whose, rest] = name.match(/^(peer|normal|usual|earlier)_(.+)/) ?? [];
    const own = whose && (metrics[rest] ?? metrics[`peak_${rest}`]);
    return known(own) && known(other) && (own > 0 || other > 0)
      ? [{ name: rest, own, other, whose }]
      : [];
  });
  const contrast = ({ own, other }) => Math.abs(own - other) / Math.max(own, other);
  const longest = largest(pairs.filter(isTime).map((pair) => pair.own));
  const weight = (pair) =>
    2 * (pair.whose === "peer") + contrast(pair) * (isTime(pair) ? pair.own / longest : 0.1);
  const stands = ({ own, other }, time) =>
    time
      ? own - other > NOTABLE_TIME * longest
      : own > NOTABLE_FACTOR * other && own >= NOTABLE_COUNT;
  return pairs
    .filter((pair) => pair.whose !== "normal" || stands(pair, isTime(pair)))
    .sort((a, b) => weight(b) - weight(a))
    .slice(0, MOST_PAIRS);
}

const isTime = (pair) => unitOf(pair.name).say === saySeconds;

// A group is {name, say, most, bars}, and a bar [value, kind, whose].
function drawBars(groups, width) {
  const left = Math.min(150, width / 3);
  const picture = svg("svg", { width });
  let y = 2;
  const spots = groups.flatMap(({ name, say, most, bars }) => {
    picture.append(
      label(left - 6, y + 6.5 * bars.length + 3, shorten(name, Math.floor(left / 6.4)), "end"),
    );
    const rows = bars.map(([value, kind, whose], at) => {
      const spot = {
        x: left,
        y: y + 13 * at,
        w: Math.max(1, ((width - left - 70) * value) / most),
        h: 11,
        tip: () => [`${name}: ${say(value)}`, whose],
      };
      picture.append(
        box(spot.x, spot.y, spot.w, spot.h, kind),
        label(left + spot.w + 5, spot.y + 10, say(value)),
      );
      return [spot];
    });
    y += 13 * bars.length + 6;
    return rows;
  });
  return { nodes: [fill(picture, { height: y }, [])], spots, about: "", legend: [] };
}

// Times share one scale.
function drawPairs(finding, pairs, width) {
  const longest = largest(pairs.filter(isTime).flatMap((pair) => [pair.own, pair.other]));
  const others = pairs.every((pair) => pair.whose === "peer")
    ? `${finding.ranks.length === 1 || report.sweep ? "its" : "their"} peers`
    : pairs.every((pair) => pair.whose === "earlier")
      ? `earlier ${report.sweep ? "sweeps" : "steps"}`
      : "what is normal";
  const own = finding.ranks.length
    ? sayRanks(finding.ranks, 3)
    : known(finding.first_step)
      ? `from step ${finding.first_step}`
      : `this ${report.sweep ? "host" : "job"}`;
  const groups = pairs.map((pair) => {
    const { name, say } = unitOf(pair.name);
    return {
      name: (name === "location" && finding.location) || name,
      say,
      most: isTime(pair) ? longest : Math.max(pair.own, pair.other),
      bars: [
        [pair.own, "differs", own],
        [pair.other, "unknown", others],
      ],
    };
  });
  return {
    ...drawBars(groups, width),
    title: `${capital(own)} against ${others}.`,
    legend: [swatch("differs", `${own} (above)`), swatch("unknown", `${others} (below)`)],
  };
}

// The run queue is left out, as it is a part of another share.
function drawShares(finding, width) {
  const groups = Object.entries(finding.metrics)
    .filter(
      ([name, share]) => name.endsWith("_share") && name !== "run_queue_share" && share >= 0.005,
    )
    .sort(([, a], [, b]) => b - a)
    .map(([name, share]) => ({
      name: name.slice(0, -6).replaceAll("_", " "),
      say: sayShare,
      most: 1,
      bars: [[share, "compute"]],
    }));
  return { ...drawBars(groups, width), title: "Where a step's time goes." };
}
