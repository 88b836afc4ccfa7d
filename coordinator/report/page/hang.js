// The pictures of a hang or a death: where each rank stands, who waits for whom, and stacks.

const MOST_SQUARES = 16384;
const OPEN_STACKS = 2;

// The ranks in a list such as 0-6,9, as far as it goes.
function ranksIn(list, size) {
  return list
    .split(",")
    .filter(Boolean)
    .flatMap((run) => {
      const [first, last = first] = run.split("-").map(Number);
      return range(clamp(Math.min(last, size - 1) - first + 1, 0, size) || 0).map(
        (index) => first + index,
      );
    });
}

function drawStanding(attempt, finding, width) {
  const { size } = attempt;
  const waitOf = new Map(
    (finding.hang?.waits ?? []).flatMap((wait) =>
      ranksIn(wait.ranks, size).map((rank) => [rank, wait]),
    ),
  );
  const blamed = new Set(finding.ranks);
  const pitch = size <= 64 ? 34 : clamp(Math.floor(Math.sqrt((width * 150) / size)), 3, 20);
  const across = Math.min(size, 2 ** Math.floor(Math.log2(width / pitch)));
  const side = pitch - (pitch > 12 ? 4 : 1);
  const spots = range(size).map((rank) => {
    const wait = waitOf.get(rank);
    return {
      x: 2 + (rank % across) * pitch,
      y: 2 + Math.floor(rank / across) * pitch,
      w: side,
      h: side,
      rank,
      kind: blamed.has(rank) ? "differs" : wait ? "stalled" : "box",
      tip: () => [
        attempt.name(rank),
        blamed.has(rank) && "named by this finding",
        wait && `in ${wait.call}`,
        wait?.waits_for && `waits for ${wait.waits_for}`,
        !attempt.byRank.has(rank) && "not seen",
      ],
    };
  });
  const numbered = pitch > 20;
  const picture = svg(
    "svg",
    { width, height: spots.at(-1).y + pitch },
    [...groupBy(spots, (spot) => spot.kind)].map(([kind, list]) =>
      svg("path", {
        class: kind,
        d: list.map((spot) => `M${spot.x} ${spot.y}h${side}v${side}h${-side}z`).join(""),
      }),
    ),
    numbered
      ? spots.map((spot) =>
          label(
            spot.x + side / 2,
            spot.y + side / 2 + 4,
            String(spot.rank),
            "middle",
            `on-${spot.kind}`,
          ),
        )
      : finding.ranks
          .slice(0, 8)
          .filter((rank) => spots[rank])
          .map((rank) => {
            const { x, y } = spots[rank];
            const flipped = x > across * pitch - 80;
            return label(
              flipped ? x - 3 : x + pitch + 2,
              y + side / 2 + 4,
              flipped ? `rank ${rank} ▶` : `◀ rank ${rank}`,
              flipped ? "end" : "start",
              "culprit halo",
            );
          }),
    spots[focused] &&
      box(spots[focused].x - 1, spots[focused].y - 1, side + 2, side + 2, "outline"),
  );
  return {
    title: "Where the ranks stand.",
    about: "A square is a rank.",
    nodes: [picture],
    spots: [...groupBy(spots, (spot) => spot.y).values()],
    legend: [
      blamed.size > 0 &&
        swatch(
          "differs",
          finding.kind === "hang" ? "the rest wait for it" : "named by this finding",
        ),
      spots.some((spot) => spot.kind === "stalled") && swatch("stalled", "waits in a call"),
      spots.some((spot) => spot.kind === "box") &&
        swatch("box", waitOf.size ? "not listed as waiting" : "the others"),
    ],
  };
}

// Waits for a culprit come first.
function waitTable(attempt, waits) {
  const list = (name, key) => ({
    name,
    kind: "text",
    value: (wait) => wait[key],
    cell: (wait) => [
      key === "waits_for" && "→ ",
      /^[\d,-]+$/.test(wait[key])
        ? rankButtons(attempt, ranksIn(wait[key], attempt.size), 6)
        : wait[key],
    ],
  });
  const direct = (wait) =>
    ranksIn(wait.waits_for ?? "", attempt.size).some((rank) => attempt.culprits.has(rank));
  const weight = new Map(
    waits.map((wait) => [
      wait,
      direct(wait) * attempt.size + ranksIn(wait.ranks, attempt.size).length,
    ]),
  );
  return table(
    [...waits].sort((a, b) => weight.get(b) - weight.get(a)),
    [list("ranks", "ranks"), nameField("wait in", "call"), list("for", "waits_for")],
    { first: 6, isFocused: (wait) => ranksIn(wait.ranks, attempt.size).includes(focused) },
  );
}

function culpritDetails(attempt, culprit, index) {
  return html(
    "details",
    { class: "stack", open: index < OPEN_STACKS ? "" : null },
    html("summary", {}, html("b", {}, attempt.name(culprit.rank))),
    facts([
      ["pid", culprit.pid],
      ["state", culprit.state],
      ["signal", culprit.signal],
      ["exit status", culprit.exit_status],
      ["in the kernel", culprit.kernel_wait],
      ["region", culprit.region],
      ["in", culprit.call],
      ["last call", culprit.last_call],
      ["error", culprit.error],
    ]),
    culprit.stack.length > 0 &&
      html("pre", { "aria-label": "Its stack, innermost first" }, culprit.stack.join("\n")),
    culprit.no_stack && note(`No stack: ${culprit.no_stack}`),
  );
}

function hangEvidence(attempt, finding) {
  const { waits = [], culprits = [], cleared } = finding.hang ?? {};
  return [
    cleared && note("The hang has cleared, and the job went on."),
    attempt.size > 0 &&
      attempt.size <= MOST_SQUARES &&
      figure((width) => drawStanding(attempt, finding, width)),
    waits.length > 0 && html("figure", {}, waitTable(attempt, waits)),
    culprits.map((culprit, index) => culpritDetails(attempt, culprit, index)),
  ];
}
