// Each rank's compute, wait and transfer over the whole run.

const USES = [
  ["compute", "compute_s"],
  ["wait", "wait_s"],
  ["transfer", "transfer_s"],
  ["unknown", "unattributed_s"],
];
const USE_NAMES = {
  compute: "compute",
  wait: "wait for another rank",
  transfer: "transfer",
  unknown: "in a call, unattributed",
};
const FEW_RANKS = 16;
const MOST_BARS = 128;

const timeOf = (row) => (known(row.compute_s) ? sum(USES.map(([, key]) => row[key])) : undefined);
const useLegend = (unknown) =>
  USES.slice(0, unknown ? 4 : 3).map(([kind]) => swatch(kind, USE_NAMES[kind]));
const hasUnknown = (rows) => rows.some((row) => row.unattributed_s > timeOf(row) / 200);
const sayUses = (row) =>
  USES.filter(([, key]) => row[key] > 0).map(
    ([kind, key]) =>
      `${kind === "unknown" ? "unattributed" : kind} ${saySeconds(row[key])} (${sayShare(row[key] / timeOf(row))})`,
  );

// Where ranks share a bar, it is that of a focused or blamed one, or else of the busiest.
function drawRankBars(attempt, width) {
  const rows = attempt.ranks.filter((row) => timeOf(row) > 0);
  const [left, right, top, bottom] = [44, width - 12, 14, 134];
  const each = Math.ceil(rows.length / Math.min(MOST_BARS, Math.floor(width / 6)));
  const weight = (row) =>
    4 * (row.rank === focused) + 2 * attempt.culprits.has(row.rank) + row.compute_s / timeOf(row);
  const groups = range(Math.ceil(rows.length / each)).map((at) =>
    rows.slice(at * each, (at + 1) * each),
  );
  const w = (right - left) / groups.length;
  const labelled = 2 ** Math.max(0, Math.ceil(Math.log2(44 / w)));
  const picture = svg(
    "svg",
    { width, height: bottom + 18 },
    [0, 0.5, 1].map((share) =>
      label(left - 6, bottom + 4 - share * (bottom - top), sayShare(share), "end"),
    ),
  );
  const spots = groups.map((group, at) => {
    const row = group.reduce((best, other) => (weight(other) > weight(best) ? other : best));
    const x = left + at * w;
    let y = bottom;
    for (const [kind, key] of USES) {
      const h = ((row[key] ?? 0) / timeOf(row)) * (bottom - top);
      picture.append(box(x, (y -= h), w - 1, h, kind));
    }
    fill(picture, {}, [
      attempt.culprits.has(row.rank) && label(x + w / 2, top - 3, "▼", "middle", "culprit"),
      row.rank === focused && box(x - 1, top, w + 1, bottom - top, "outline"),
      at % labelled === 0 && label(x + w / 2, bottom + 14, String(group[0].rank), "middle"),
    ]);
    return {
      x,
      y: top,
      w: w - 1,
      h: bottom - top,
      rank: row.rank,
      tip: () => [
        attempt.name(row.rank),
        group.length > 1 && `drawn for ranks ${group[0].rank}-${group.at(-1).rank}`,
        ...sayUses(row),
      ],
    };
  });
  return {
    title: "Where each rank's time goes.",
    nodes: [picture],
    spots: [spots],
    legend: useLegend(hasUnknown(rows)),
    about: each > 1 ? `A bar is the busiest of ${each} ranks.` : "",
  };
}

function ranksSection(attempt) {
  const rows = attempt.ranks;
  const longest = largest(rows.map(timeOf));
  if (!(longest > 0)) return null;
  const many = rows.length > FEW_RANKS;
  return [
    many && figure((width) => drawRankBars(attempt, width)),
    table(
      rows,
      [
        rankField(attempt, "rank", (row) => row.rank),
        textField("host", "host"),
        {
          name: "time",
          value: timeOf,
          kind: "text wide",
          cell: (row) =>
            bar(
              USES.map(([kind, key]) => [kind, row[key] / longest || 0]),
              sayUses(row).join("\n"),
            ),
        },
        field("compute", "compute_s", saySeconds),
        field("wait", "wait_s", saySeconds),
        field("transfer", "transfer_s", saySeconds),
        rareField(rows, "unattributed", "unattributed_s", saySeconds),
        field("peak memory", "peak_resident_bytes", sayBytes),
        field("events", "events", sayCount),
        rows.some((row) => row.dropped_events > 0 || row.loss_unknown) && {
          ...field("dropped", "dropped_events", sayCount),
          cell: (row) => sayCount(row.dropped_events) + (row.loss_unknown ? "?" : ""),
        },
      ],
      ofRanks(attempt, { sortBy: many ? "compute" : null, first: many ? 8 : FEW_RANKS }),
    ),
    !many && html("div", { class: "legend" }, useLegend(hasUnknown(rows))),
  ];
}
