// Lines, bands and dots on two axes.
//
// An axis is {say, log, zero, whole, binary, name}. A series is {name, points, colour, dots, line,
// faint}, and a point {x, y, low, high, tip, rank}. Series differ in dash or shape as well.

const DASHES = [null, "6 3", "2 3", "9 3 2 3", "12 4", "1 5"];
const SHAPES = [
  "m-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0",
  "m-4-4h8v8h-8z",
  "m0-5l5 9h-10z",
  "m0-5l5 5l-5 5l-5-5z",
  "m0 5l5-9h-10z",
  "m-2-5h4v3h3v4h-3v3h-4v-3h-3v-4h3z",
];

function roundTicks(low, high, most, { whole, binary } = {}) {
  const rough = (high - low) / most;
  const power = 10 ** Math.floor(Math.log10(rough));
  let step = [1, 2, 5, 10].find((factor) => factor * power >= rough) * power;
  if (binary) step = 2 ** Math.ceil(Math.log2(rough));
  if (whole) step = Math.max(1, step);
  const first = Math.ceil(low / step - 1e-9);
  const count = clamp(Math.floor(high / step + 1e-9) - first + 1, 0, most + 1);
  return range(count || 0).map((index) => (first + index) * step);
}

function makeScale(axis, values, from, to, mostTicks) {
  const base = axis.binary ? 2 : 10;
  const warp = axis.log ? (value) => Math.log(value) / Math.log(base) : (value) => value;
  const usable = values.filter((value) => known(value) && (!axis.log || value > 0)).map(warp);
  let [low, high] = usable.length ? [smallest(usable), largest(usable)] : [0, 1];
  if (axis.log) [low, high] = [Math.floor(low - 0.05), Math.ceil(high + 0.05)];
  else if (axis.zero) [low, high] = [Math.min(low, 0), Math.max(high * 1.12, 0)];
  if (high - low <= 1e-9 * Math.abs(high)) {
    const margin = axis.whole ? 1 : Math.abs(high) / 10 || 1;
    [low, high] = [low === 0 ? 0 : low - margin, high + margin];
  }
  const scale = (value) =>
    from + (to - from) * clamp((warp(value) - low) / (high - low) || 0, 0, 1);
  scale.ticks = axis.log
    ? roundTicks(low, high, mostTicks, { whole: true }).map((power) => base ** power)
    : roundTicks(low, high, mostTicks, axis);
  return scale;
}

function drawSeries(series, style, x, y) {
  const { points } = series;
  const colour = series.colour ?? colours("--series")[style];
  const path = (list, key) =>
    list.map((p) => `${x(p.x).toFixed(1)} ${y(p[key] ?? p.y).toFixed(1)}`);
  const line = (d) =>
    svg("path", {
      d,
      fill: "none",
      stroke: colour,
      "stroke-width": 2,
      "stroke-dasharray": DASHES[style],
      "stroke-linejoin": "round",
    });
  const dots = (places) =>
    svg("path", { d: places.map((at) => `M${at}${SHAPES[style]}`).join(""), fill: colour });
  const lined = series.line ?? !series.dots;
  const dotted = series.dots || (series.dots !== false && points.length === 1);
  return {
    node: svg(
      "g",
      { class: series.faint ? "faint" : null },
      points.some((p) => p.high > p.low) &&
        svg("path", {
          fill: colour,
          opacity: 0.2,
          d: `M${[...path(points, "high"), ...path([...points].reverse(), "low")].join("L")}z`,
        }),
      lined && line(`M${path(points, "y").join("L")}`),
      dotted && dots(path(points, "y")),
    ),
    key:
      series.name &&
      html(
        "span",
        {},
        svg(
          "svg",
          { width: 24, height: 12, class: series.faint ? "faint" : null },
          lined && line("M0 6h24"),
          dotted && dots(["12 6"]),
        ),
        shorten(series.name, 60),
      ),
  };
}

function pointTip(point, series, axes) {
  const spread =
    point.high > point.low ? ` (${axes.y.say(point.low)} to ${axes.y.say(point.high)})` : "";
  return `${series.name}: ${axes.y.say(point.y)}${spread}`;
}

// Dots are read one by one, and lines together.
function chartSpots(all, axes, x, y, top, bottom) {
  if (all.some((series) => series.dots))
    return all.map((series) =>
      series.points
        .filter((p) => p.tip)
        .map((p) => ({ x: x(p.x) - 4, y: y(p.y) - 4, w: 8, h: 8, tip: p.tip, rank: p.rank })),
    );
  const columns = groupBy(
    all.flatMap((series) => series.points.map((p) => [p, series])),
    ([p]) => p.x,
  );
  return [
    [...columns]
      .sort(([a], [b]) => a - b)
      .map(([at, pairs]) => ({
        x: x(at),
        y: top,
        w: 0,
        h: bottom - top,
        rank: pairs[0][0].rank,
        tip: () => [
          ...(pairs[0][0].tip?.() ?? [`${axes.x.name} ${axes.x.say(at)}`]),
          ...pairs.map(([p, series]) => pointTip(p, series, axes)),
        ],
      })),
  ];
}

function drawMarks(marks, x, top, bottom, width) {
  return marks.flatMap((mark, index) => {
    const flipped = x(mark.x) > width - 7 * mark.text.length;
    return [
      rule(x(mark.x), top - 8, x(mark.x), bottom, "mark"),
      label(
        x(mark.x) + (flipped ? -4 : 4),
        top - 3 + 13 * index,
        mark.text,
        flipped ? "end" : "start",
        "strong halo",
      ),
    ];
  });
}

// For a figure's draw(). A mark is {x, text}.
function chart(width, { title, about, series, marks = [], height = 190, ...axes }) {
  const all = series
    .filter(Boolean)
    .map((one) => ({ ...one, points: one.points.filter((p) => known(p.y)) }))
    .filter((one) => one.points.length);
  const points = all.flatMap((one) => one.points);
  const [left, right, top, bottom] = [68, width - 12, 16, height - 32];
  const x = makeScale(
    axes.x,
    [...points, ...marks].map((p) => p.x),
    left,
    right,
    Math.max(2, Math.floor(width / 90)),
  );
  const y = makeScale(
    axes.y,
    points.flatMap((p) => [p.y, p.low, p.high]),
    bottom,
    top,
    5,
  );
  const drawn = all.map((one, index) =>
    drawSeries(one, (one.style ?? index) % SHAPES.length, x, y),
  );
  const picture = svg(
    "svg",
    { width, height },
    y.ticks.map((at) => [
      rule(left, y(at), right, y(at), "grid"),
      label(left - 6, y(at) + 4, axes.y.say(at), "end"),
    ]),
    x.ticks.map((at) => [
      rule(x(at), bottom, x(at), bottom + 4, "grid"),
      label(x(at), bottom + 15, axes.x.say(at), "middle"),
    ]),
    rule(left, bottom, right, bottom, "grid"),
    label((left + right) / 2, height - 3, axes.x.name, "middle"),
    drawn.map((one) => one.node).reverse(),
    drawMarks(marks, x, top, bottom, width),
  );
  return {
    title,
    about,
    nodes: [picture],
    legend: drawn.map((one) => one.key),
    spots: chartSpots(all, axes, x, y, top, bottom),
  };
}

const STEP_AXIS = { name: "step", say: String, whole: true };
const TIME_AXIS = { say: saySeconds, zero: true };

// The points of one of the report's series.
const pointsOf = (history) =>
  history.map((p) => ({ x: p.step ?? p.time_s, y: p.mean, low: p.min, high: p.max }));
