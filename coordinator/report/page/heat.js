// The heat map of ranks by steps.

const MEASURES = [
  {
    key: "excess",
    name: "Extra work",
    about: "Its work less that of its peers, as a share of the step.",
  },
  {
    key: "peak",
    name: "Worst step",
    about: "Its extra work in the worst single step of each column.",
  },
  { key: "compute", name: "Compute", about: "The share of the step outside communication calls." },
  {
    key: "wait",
    name: "Wait",
    about:
      "The share of the step spent waiting for other ranks. The one that is waited for waits least.",
  },
  { key: "transfer", name: "Transfer", about: "The share of the step spent moving data." },
];

const measureOf = (key) => MEASURES.find((measure) => measure.key === key);

// With no culprit to set the scale, ordinary noise must look calm.
const CALM_SCALE = 0.3;
const SCALES = [0.05, 0.1, 0.2, 0.3, 0.5, 1];
const SAMPLED_CELLS = 5000; // the scale holds nearly all of these
const FAINT_EXCESS = 0.025;
const NAMED_ROWS = 32; // more ranks than this share bands, and culprits get rows above them
const MOST_BANDS = 64;
const MOST_SINGLED = 6;

function columnMedian(map, key, column) {
  const [cells, values] = [map[key], new Int32Array(map.first_rank.length)];
  let count = 0;
  for (let at = column; at < cells.length; at += map.step_s.length)
    if (cells[at] !== map.unknown) values[count++] = cells[at];
  const sorted = values.subarray(0, count).sort();
  return (sorted[(count - 1) >> 1] + sorted[count >> 1]) / 2 / map.whole;
}

function readHeat(map) {
  const columns = map.step_s.length;
  const medians = new Map();
  if (!map.peak.length) map.peak = map.excess;
  const heat = {
    ...map,
    columns,
    rows: map.first_rank.length,
    share(key, row, column) {
      const value = map[key][row * columns + column];
      return value === map.unknown ? NaN : value / map.whole;
    },
    rowOf: (rank) => map.first_rank.findLastIndex((first) => first <= rank),
    line: (key, row) => range(columns).map((column) => heat.share(key, row, column)),
    // The place of a step, in columns.
    place(step) {
      const column = Math.max(
        0,
        map.first_step.findLastIndex((first) => first <= step),
      );
      const steps = map.last_step[column] + 1 - map.first_step[column];
      return column + clamp((step - map.first_step[column]) / steps, 0, 1);
    },
    medians(key) {
      if (!medians.has(key))
        medians.set(
          key,
          range(columns).map((column) => columnMedian(map, key, column)),
        );
      return medians.get(key);
    },
    say: (column) => saySteps(map.first_step[column], map.last_step[column]),
    points: (shares) =>
      shares.map((share, column) => ({
        x: (map.first_step[column] + map.last_step[column]) / 2,
        y: share * map.step_s[column],
        tip: () => [heat.say(column)],
      })),
  };
  return heat;
}

// What the culprits' cells reach, but for their few highest.
function culpritLevel(attempt, key) {
  const { heat } = attempt;
  const timed = attempt.findings
    .filter((finding) => finding.kind === "straggler")
    .slice(0, MOST_SINGLED);
  return largest(
    timed.flatMap((finding) =>
      finding.ranks.slice(0, MOST_SINGLED).map((rank) =>
        quantile(
          heat
            .line(key, heat.rowOf(rank))
            .filter(
              (_, column) =>
                heat.last_step[column] >= finding.first_step &&
                heat.first_step[column] <= finding.last_step,
            ),
          0.9,
        ),
      ),
    ),
  );
}

function firstMeasure(attempt) {
  const { heat } = attempt;
  const measured = (values) => values.reduce((count, value) => count + (value !== heat.unknown), 0);
  if (2 * measured(heat.excess) < measured(heat.compute)) return measureOf("compute");
  const level = culpritLevel(attempt, "excess");
  return measureOf(
    Number.isFinite(level) && level < FAINT_EXCESS && heat.peak !== heat.excess ? "peak" : "excess",
  );
}

// Extra work has warm colours, from 0. The others are no faults, and have cool ones.
function scaleOf(attempt, key) {
  const { heat } = attempt;
  const cells = heat[key];
  const sample = range(Math.min(cells.length, SAMPLED_CELLS))
    .map((i) => cells[(i * 7919) % cells.length])
    .filter((value) => value !== heat.unknown)
    .map((value) => value / heat.whole);
  if (key !== "excess" && key !== "peak") {
    const high = clamp(Math.ceil(10 * quantile(sample, 0.99)) / 10 + 0.1 || 0, CALM_SCALE, 1);
    const low = clamp(
      Math.floor(10 * quantile(sample, 0.01)) / 10 - 0.1 || 0,
      0,
      high - CALM_SCALE,
    );
    return { low, high, stops: colours("--cool-ramp") };
  }
  const noise = quantile(sample, heat.rows > 8 * MOST_BANDS ? 0.997 : 0.98) || 0;
  const level = culpritLevel(attempt, key);
  const high = SCALES.find((scale) => scale >= Math.max(noise, level > 0 ? level : CALM_SCALE));
  return { low: 0, high: high ?? 1, stops: colours("--ramp") };
}

// A band is {first, end, y, h} in the map's rows, with a `rank` if it is labelled as one.
function layBands(attempt, top, compact) {
  const { heat } = attempt;
  const bands = [];
  let y = top;
  const add = (first, end, h, rank) => {
    bands.push({ first, end, y, h, rank });
    y += h;
  };
  if (heat.rows <= NAMED_ROWS) {
    const h = clamp(Math.floor((compact ? 130 : 260) / heat.rows), 13, 26);
    heat.first_rank.forEach((rank, row) => add(row, row + 1, h, rank));
    return bands;
  }
  const singled = new Set([...attempt.culprits].slice(0, MOST_SINGLED));
  if (known(focused) && focused < attempt.size) singled.add(focused);
  for (const rank of singled) add(heat.rowOf(rank), heat.rowOf(rank) + 1, 16, rank);
  y += singled.size ? 10 : 0;
  const each = Math.ceil(heat.rows / (compact ? MOST_BANDS / 2 : MOST_BANDS));
  const h = Math.max(4, Math.floor((compact ? 130 : 320) / Math.ceil(heat.rows / each)));
  for (let row = 0; row < heat.rows; row += each) add(row, Math.min(row + each, heat.rows), h);
  return bands;
}

// A band shows its highest cell, so that one rank among many is not lost.
function highestRow(heat, key, band, column) {
  let best = band.first;
  for (let row = best + 1; row < band.end; row++)
    if (heat[key][row * heat.columns + column] > heat[key][best * heat.columns + column])
      best = row;
  return best;
}

function heatTip(attempt, band, row, column) {
  const { heat } = attempt;
  const rowsRanks = (first, end) => [
    heat.first_rank[first],
    (heat.first_rank[end] ?? attempt.size) - 1,
  ];
  const [first, last] = rowsRanks(row, row + 1);
  const stepS = heat.step_s[column];
  const line = (name, key, sign = (say) => say) => {
    const share = heat.share(key, row, column);
    return known(share) && `${name}: ${sign(saySeconds)(share * stepS)} (${sign(sayShare)(share)})`;
  };
  return [
    `${first === last ? attempt.name(first) : `the slowest of ranks ${first}-${last}`}, ${heat.say(column)}`,
    band.end - band.first > 1 &&
      `the highest of ranks ${rowsRanks(band.first, band.end).join("-")}`,
    `a step takes ${saySeconds(stepS)}`,
    line("compute", "compute") || "not seen in these steps",
    line("wait", "wait"),
    line("transfer", "transfer"),
    line("extra work", "excess", signed),
    heat.last_step[column] > heat.first_step[column] && line("in its worst step", "peak", signed),
  ];
}

function rampOf(stops) {
  const parts = stops.map((hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)));
  return range(101).map((level) => {
    const at = (level / 100) * (parts.length - 1);
    const from = Math.min(Math.floor(at), parts.length - 2);
    return `rgb(${parts[from].map((value, i) => Math.round(value + (at - from) * (parts[from + 1][i] - value)))})`;
  });
}

function heatAxes(attempt, bands, left, right, x) {
  const { heat } = attempt;
  const bottom = bands.at(-1).y + bands.at(-1).h;
  const shared = bands.filter((band) => !known(band.rank));
  const holds = (band, rank) => heat.rowOf(rank) >= band.first && heat.rowOf(rank) < band.end;
  const ticks = roundTicks(
    heat.first_step[0],
    heat.last_step.at(-1),
    Math.max(2, Math.floor((right - left) / 80)),
    STEP_AXIS,
  );
  return [
    bands
      .filter((band) => known(band.rank))
      .map((band) => rankLabel(attempt, band.rank, left - 6, band.y + band.h / 2 + 4)),
    shared
      .filter((_, index) => index % 8 === 0)
      .map((band) => label(left - 14, band.y + 8, String(heat.first_rank[band.first]), "end")),
    shared
      .filter((band) => [...attempt.culprits].slice(0, 64).some((rank) => holds(band, rank)))
      .map((band) => label(left - 2, band.y + band.h / 2 + 4, CULPRIT_SIGN, "end", "culprit")),
    bands
      .filter((band) => known(focused) && focused < attempt.size && holds(band, focused))
      .map((band) => box(left, band.y, right - left, band.h, "outline")),
    ticks.map((step) =>
      label(x((heat.place(step) + heat.place(step + 1)) / 2), bottom + 14, String(step), "middle"),
    ),
    label(left - 14, bottom + 14, "step", "end"),
  ];
}

function drawHeat(attempt, wanted, width, { marks = [], compact } = {}) {
  const { heat } = attempt;
  const measure = heat[wanted.key] === heat.excess ? measureOf("excess") : wanted;
  const [left, right, top] = [labelWidth(attempt), width - 12, marks.length ? 16 : 2];
  const bands = layBands(attempt, top, compact);
  const bottom = bands.at(-1).y + bands.at(-1).h;
  const x = (column) => left + ((right - left) * column) / heat.columns;
  const { low, high, stops } = scaleOf(attempt, measure.key);
  const [ramp, [grey]] = [rampOf(stops), colours("--unknown")];
  const canvas = html("canvas", {
    width: heat.columns,
    height: bottom,
    style: { left: `${left}px`, width: `${right - left}px`, height: `${bottom}px` },
  });
  const pen = canvas.getContext("2d");
  let holes = false;
  const spots = bands.map((band) =>
    range(heat.columns).map((column) => {
      const row = highestRow(heat, measure.key, band, column);
      const share = heat.share(measure.key, row, column);
      const h = band.h - known(band.rank);
      holes ||= !known(share);
      pen.fillStyle = known(share)
        ? ramp[Math.round(100 * clamp((share - low) / (high - low), 0, 1))]
        : grey;
      pen.fillRect(column, known(share) ? band.y : band.y + (h >> 1), 1, known(share) ? h : 1);
      return {
        x: x(column),
        y: band.y,
        w: x(1) - left,
        h,
        rank: band.rank ?? heat.first_rank[row],
        tip: () => heatTip(attempt, band, row, column),
      };
    }),
  );
  const picture = svg(
    "svg",
    { width, height: bottom + 18 },
    heatAxes(attempt, bands, left, right, x),
    drawMarks(marks, (step) => x(heat.place(step)), top, bottom, width),
  );
  const each = Math.ceil(attempt.size / bands.filter((band) => !known(band.rank)).length);
  return {
    title: `${measure.name} of each rank, by step.`,
    spots,
    nodes: [canvas, picture],
    about:
      measure.about +
      (heat.rows > NAMED_ROWS && each > 1
        ? ` A thin row shows the highest of about ${each} ranks.`
        : ""),
    legend: [
      html(
        "span",
        {},
        sayShare(low),
        html("i", { class: "ramp", style: { background: `linear-gradient(to right, ${stops})` } }),
        `${sayShare(high)}${high < 1 ? " or more" : ""}`,
      ),
      attempt.culprits.size > 0 && html("span", {}, `${CULPRIT_SIGN} named in a finding`),
      holes && html("span", {}, "— not seen, or no peer to compare with"),
    ],
  };
}
