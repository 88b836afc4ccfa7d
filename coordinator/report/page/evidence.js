// The picture that proves each kind of finding. Each function gives a list of nodes, or of nothing
// where the report lacks what it needs.

function spanMarks(attempt, finding) {
  const late = finding.first_step > attempt.heat.first_step[0];
  const end = attempt.heat.last_step.at(-1);
  const over = finding.last_step < end - (end - attempt.heat.first_step[0]) / 10;
  return [
    ...(late ? stepMark(finding, "from ") : []),
    ...(over ? [{ x: finding.last_step, text: `to step ${finding.last_step}` }] : []),
  ];
}

const heatEvidence = (attempt, finding, measure) =>
  attempt.heat &&
  figure((width) =>
    drawHeat(attempt, measure, width, { marks: spanMarks(attempt, finding), compact: true }),
  );
const stepEvidence = (attempt, finding) =>
  attempt.heat && figure((width) => drawStepTime(attempt, width, spanMarks(attempt, finding)));
const bandwidthEvidence = (attempt, finding) =>
  ratedOf(attempt).length > 1 &&
  figure((width) => drawBandwidth(attempt, width, focused ?? finding.ranks[0], 190));
const valueEvidence = (row, finding) =>
  row && figure((width) => drawValues(row, width, valueMarks([finding]), 170));

// A step in which most of the waiting is for another rank, as down a chain, would prove nothing.
function stragglerEvidence(attempt, finding) {
  const timeline = attempt.timelines.find(
    (one) =>
      finding.ranks.includes(one.rank) &&
      one.last_step >= finding.first_step &&
      one.first_step <= finding.last_step &&
      finding.ranks.includes(awaitedIn(one)[0]?.rank),
  );
  const shown = () =>
    finding.ranks.includes(focused) ? focused : (timeline?.rank ?? finding.ranks[0]);
  return [
    attempt.heat &&
      finding.ranks.length > 0 &&
      figure((width) => drawWork(attempt, shown(), width, spanMarks(attempt, finding))),
    timeline
      ? figure((width) => drawTimeline(attempt, timeline, width, 8))
      : attempt.heat && heatEvidence(attempt, finding, firstMeasure(attempt)),
  ];
}

function divergenceEvidence(attempt, finding) {
  const votes = attempt.votes.filter(
    (vote) =>
      vote.step >= finding.first_step &&
      (!finding.ranks.length ||
        vote.versions.some((version) => version.ranks.includes(finding.ranks[0]))),
  );
  const vote = votes.find((one) => one.tensor === finding.location) ?? votes[0];
  return [
    attempt.agreement.length > 0 &&
      figure((width) => drawAgreement(attempt, width, valueMarks([finding]))),
    vote && voteTable(attempt, vote),
  ];
}

function nonFiniteEvidence(attempt, finding) {
  const series = lossOf(attempt) ?? normsOf(attempt)[0];
  const marks = valueMarks([finding]);
  if (finding.last_step > finding.first_step)
    marks.push({ x: finding.last_step, text: `last seen: step ${finding.last_step}` });
  const reached = [...attempt.rows("gradients"), ...attempt.rows("tensors")].filter(
    (row) => row.nans || row.infs,
  );
  return [
    series && figure((width) => drawValues(series, width, marks, 170)),
    table(
      reached.sort((a, b) => isLocation(attempt, b.name) - isLocation(attempt, a.name)),
      [
        nameField("tensor"),
        textField("role", "role"),
        field("NaNs", "nans", sayCount),
        field("Infs", "infs", sayCount),
      ],
      { first: 4, isNamed: (row) => isLocation(attempt, row.name) },
    ),
  ];
}

function gradientEvidence(attempt, finding) {
  const norms = normsOf(attempt);
  const byLoss = finding.cause === "loss_spike" || finding.cause === "direction";
  return [
    byLoss && valueEvidence(lossOf(attempt), finding),
    finding.cause !== "loss_spike" &&
      valueEvidence(norms.find((row) => row.name === finding.location) ?? norms[0], finding),
  ];
}

const EVIDENCE = new Map(
  Object.entries({
    straggler: stragglerEvidence,
    imbalance: (attempt, finding) => [
      heatEvidence(attempt, finding, measureOf(finding.cause === "stage" ? "compute" : "peak")),
    ],
    slowdown: (attempt, finding) => [stepEvidence(attempt, finding)],
    bottleneck: (attempt, finding) => [figure((width) => drawShares(finding, width))],
    network_bound: (attempt, finding) => [
      stepEvidence(attempt, finding),
      bandwidthEvidence(attempt, finding),
    ],
    slow_link: (attempt, finding) => [
      stepEvidence(attempt, finding),
      bandwidthEvidence(attempt, finding),
    ],
    divergence: divergenceEvidence,
    non_finite: nonFiniteEvidence,
    gradient_outlier: gradientEvidence,
    gradient_health: gradientEvidence,
    hang: hangEvidence,
    desync: hangEvidence,
    rank_died: hangEvidence,
  }),
);

function illustrate(card, finding) {
  // Its pictures mark its own culprits, and not those of other findings.
  const attempt = { ...attemptOf(finding.attempt), culprits: new Set(finding.ranks) };
  const make = EVIDENCE.get(finding.kind) ?? (finding.hang && hangEvidence);
  const nodes = (make?.(attempt, finding) ?? []).flat().filter(Boolean);
  card.querySelector(".culprits")?.replaceChildren(rankButtons(attempt, finding.ranks));
  const pairs = pairsOf(finding);
  const compared = pairs.length > 0 && figure((width) => drawPairs(finding, pairs, width));
  if (compared && nodes.length > 1) card.querySelector(".metrics").before(compared);
  else if (compared) nodes.unshift(compared);
  if (!nodes.length) return;
  const body = card.querySelector(".body");
  body.classList.add("illustrated");
  body.append(html("div", { class: "evidence" }, nodes));
}

// A card gets its pictures when it is first open.
function illustrateFindings() {
  document.querySelectorAll(".finding").forEach((card, index) => {
    let done = card.open;
    if (done) illustrate(card, report.findings[index]);
    card.addEventListener("toggle", () => {
      if (!card.open) return;
      if (!done) illustrate(card, report.findings[index]);
      done = true;
      refreshViews(card);
    });
  });
}
