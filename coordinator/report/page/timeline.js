// One step on the aligned clock: a lane for each rank, and arrows to those that were waited for.

const MOST_ARROWS = 24;
const LEAST_ARROW_WAIT = 0.015; // of the step

// A lane's pieces: {kind, from, to} in shares of the step, with their call's fields.
function piecesOf(timeline, lane) {
  const pieces = [];
  let at = 0;
  lane.work.forEach((work, i) => {
    const call = {
      op: timeline.ops[lane.op[i]],
      bytes: lane.bytes[i],
      calls: lane.calls[i],
      awaited: lane.awaited[i],
    };
    at += lane.gap[i];
    for (const [kind, ticks] of [
      ["compute", work],
      ["wait", lane.wait[i]],
      [lane.known[i] ? "transfer" : "unknown", lane.rest[i]],
    ]) {
      if (ticks)
        pieces.push({
          ...call,
          kind,
          rank: lane.rank,
          from: at / timeline.ticks,
          to: (at + ticks) / timeline.ticks,
        });
      at += ticks;
    }
  });
  return pieces;
}

// The ranks that were waited for, the longest first: {rank, ticks, waiters}.
function awaitedIn(timeline) {
  if (timeline.awaited) return timeline.awaited;
  const waits = timeline.lanes.flatMap((lane) =>
    lane.awaited.map((awaited, i) => ({ awaited, rank: lane.rank, ticks: lane.wait[i] })),
  );
  timeline.awaited = [
    ...groupBy(
      waits.filter((wait) => wait.awaited >= 0 && wait.ticks),
      (wait) => wait.awaited,
    ),
  ]
    .map(([rank, list]) => ({
      rank,
      ticks: sum(list.map((wait) => wait.ticks)),
      waiters: [...new Set(list.map((wait) => wait.rank))],
    }))
    .sort((a, b) => b.ticks - a.ticks);
  return timeline.awaited;
}

// Lanes come in the order of their interest.
function chooseLanes(attempt, timeline, awaited, most) {
  const byRank = new Map(timeline.lanes.map((lane) => [lane.rank, lane]));
  const wanted = [
    focused,
    timeline.rank,
    ...awaited.slice(0, 3).map((entry) => entry.rank),
    ...[...attempt.culprits].slice(0, 3),
    ...(awaited[0]?.waiters.slice(0, 2) ?? []),
    ...byRank.keys(),
  ];
  return [...new Set(wanted.filter((rank) => byRank.has(rank)))]
    .slice(0, most)
    .sort((a, b) => a - b)
    .map((rank) => byRank.get(rank));
}

function pieceTip(attempt, timeline, piece) {
  const time = (share) => saySeconds(share * timeline.duration_s);
  const call = `${piece.op}${piece.bytes ? ` of ${sayBytes(piece.bytes)}` : ""}`;
  const what = {
    compute: `before ${call}`,
    transfer: `in ${call}`,
    unknown: `in ${call}, which cannot be split into wait and transfer`,
    wait: `in ${call}${piece.awaited >= 0 ? `, for ${attempt.name(piece.awaited)}` : ""}`,
  }[piece.kind];
  return [
    `${attempt.name(piece.rank)}: ${piece.kind === "unknown" ? "" : piece.kind} ${time(piece.to - piece.from)}`,
    what,
    `from ${time(piece.from)} to ${time(piece.to)}`,
    piece.calls > 1 && `${piece.calls} short calls are drawn as one`,
  ];
}

// Each runs from the end of a wait to the rank whose coming ended it.
function drawArrows(lanes, x, middle) {
  const long = lanes
    .flat()
    .filter(
      (piece) =>
        piece.kind === "wait" &&
        known(middle(piece.awaited)) &&
        piece.to - piece.from >= LEAST_ARROW_WAIT &&
        piece.to < 1,
    );
  const chosen = long.filter((piece) => piece.rank === focused || piece.awaited === focused);
  return (chosen.length ? chosen : long)
    .sort((a, b) => b.to - b.from - (a.to - a.from))
    .slice(0, MOST_ARROWS)
    .map((piece) => {
      const [at, from, to] = [x(piece.to) - 6, middle(piece.rank), middle(piece.awaited)];
      const back = Math.sign(from - to);
      return [
        svg("path", { class: "arrow", d: `M${at} ${from}V${to + 9 * back}` }),
        svg("circle", { class: "head", cx: at, cy: from, r: 2.5 }),
        svg("path", { class: "head", d: `M${at} ${to + back}l-5 ${9 * back}h10z` }),
      ];
    });
}

function sayWaits(timeline, awaited, whole) {
  const most = awaited.find((entry) => entry.rank === timeline.rank) ?? awaited[0];
  const share = most && most.ticks / most.waiters.length / timeline.ticks;
  if (!(share >= LEAST_ARROW_WAIT)) return "";
  const own = sum(timeline.lanes.find((lane) => lane.rank === most.rank)?.wait ?? []) / timeline.ticks;
  const time = (part) => saySeconds(part * timeline.duration_s);
  if (own >= share && most.rank !== timeline.rank)
    return (
      `Ranks wait for each other in turn: rank ${most.rank}, which is waited for the most, ` +
      `waits ${time(own)} itself. `
    );
  const who = whole
    ? sayRanks(most.waiters, 3)
    : `${most.waiters.length} of the ${timeline.lanes.length} ranks kept`;
  return (
    `${capital(who)} waited ${most.waiters.length > 1 ? "on average " : ""}` +
    `${time(share)} for rank ${most.rank}` +
    `${own >= share / 2 ? `, which waited ${time(own)} itself` : ""}. `
  );
}

const timelineName = (timeline) =>
  known(timeline.first_step) ? saySteps(timeline.first_step, timeline.last_step) : "the last calls";

function drawTimeline(attempt, timeline, width, most) {
  const awaited = awaitedIn(timeline);
  const chosen = chooseLanes(attempt, timeline, awaited, most);
  const lanes = chosen.map((lane) => piecesOf(timeline, lane));
  const [left, right, pitch] = [labelWidth(attempt), width - 12, lanes.length > 8 ? 17 : 22];
  const x = (share) => left + share * (right - left);
  const bottom = lanes.length * pitch;
  const middles = new Map(chosen.map((lane, row) => [lane.rank, (row + 0.5) * pitch]));
  const spots = lanes.map((pieces, row) =>
    pieces.map((piece) => ({
      x: x(piece.from),
      y: row * pitch + 2,
      w: x(piece.to) - x(piece.from),
      h: pitch - 4,
      kind: piece.kind,
      rank: piece.rank,
      tip: () => pieceTip(attempt, timeline, piece),
    })),
  );
  const ticks = roundTicks(0, timeline.duration_s, Math.max(2, Math.floor(width / 90)));
  const picture = svg(
    "svg",
    { width, height: bottom + 18 },
    ticks.map((at) => [
      rule(x(at / timeline.duration_s), 0, x(at / timeline.duration_s), bottom + 3, "grid"),
      label(x(at / timeline.duration_s), bottom + 15, saySeconds(at), "middle"),
    ]),
    [...groupBy(spots.flat(), (spot) => spot.kind)].map(([kind, list]) =>
      svg("path", {
        class: kind,
        d: list
          .map(
            (spot) =>
              `M${spot.x.toFixed(2)} ${spot.y}h${spot.w.toFixed(2)}v${spot.h}h${-spot.w.toFixed(2)}z`,
          )
          .join(""),
      }),
    ),
    [...middles].map(([rank, y]) => rankLabel(attempt, rank, left - 6, y + 4)),
    middles.has(focused) &&
      box(left - 1, middles.get(focused) - pitch / 2 + 1, right - left + 2, pitch - 2, "outline"),
    drawArrows(lanes, x, (rank) => middles.get(rank)),
  );
  const seen = attempt.ranks.length;
  return {
    title: `Who waited for whom in ${timelineName(timeline)}.`,
    nodes: [picture],
    spots,
    about:
      sayWaits(timeline, awaited, timeline.lanes.length === seen) +
      (lanes.length < seen ? `Drawn: ${lanes.length} of ${sayCount(seen)} ranks. ` : "") +
      (attempt.byRank.has(focused) && !middles.has(focused)
        ? `Rank ${focused} was not kept for this step.`
        : ""),
    legend: [
      ...useLegend(lanes.flat().some((piece) => piece.kind === "unknown")),
      picture.querySelector(".arrow") && html("span", {}, "→ the rank that is waited for"),
    ],
  };
}

function timelineSection(attempt) {
  const { timelines } = attempt;
  if (!timelines.length) return null;
  let chosen = 0;
  const picture = figure((width) => drawTimeline(attempt, timelines[chosen], width, 24));
  const names = timelines.map(
    (timeline) =>
      `${timelineName(timeline)}: ${known(timeline.rank) ? `rank ${timeline.rank} is slow` : "of usual length"}`,
  );
  const bound = largest(report.hosts.map((host) => host.clock?.error_bound_ns));
  return [
    timelines.length > 1 &&
      choices(names, chosen, (index) => {
        chosen = index;
        picture.refresh();
      }),
    picture,
    note(
      report.hosts.length > 1 &&
        bound > 0 &&
        `The hosts' clocks are aligned to within ${saySeconds(bound / 1e9)}. `,
      attempt.rows("gpus").length > 0 && "A GPU may go on computing while its collective waits. ",
      "Coming last in one step proves no fault: some rank always does.",
    ),
  ];
}
