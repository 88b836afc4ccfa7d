// The picture that proves each kind of finding. Each function gives a list of nodes, or of nothing
// where the report lacks what it needs.

function spanMarks(attempt, finding) {
  const late = finding.first_step > attempt.heat.first_step[0];
  return late ? stepMark(finding, "from ") : [];
}

const heatEvidence = (attempt, finding, measure) => attempt.heat &&
  figure((width) => drawHeat(attempt, measure, width, { marks: spanMarks(attempt, finding), compact: true }));
const stepEvidence = (attempt, finding) =>
  attempt.heat && figure((width) => drawStepTime(attempt, width, spanMarks(attempt, finding)));
const bandwidthEvidence = (attempt, finding) =>
  ratedOf(attempt).length > 0 && figure((width) => drawBandwidth(attempt, width, focused ?? finding.ranks[0], 190));
const valueEvidence = (row, finding) => row && figure((width) => drawValues(row, width, valueMarks([finding]), 170));

function stragglerEvidence(attempt, finding) {
  const timeline = attempt.timelines.find((one) => finding.ranks.includes(one.rank) &&
    one.last_step >= finding.first_step && one.first_step <= finding.last_step &&
    awaitedIn(one).slice(0, 3).some((entry) => entry.rank === one.rank));
  return [attempt.heat && finding.ranks.length > 0 &&
      figure((width) => drawWork(attempt, finding.ranks[0], width, spanMarks(attempt, finding))),
    timeline ? figure((width) => drawTimeline(attempt, timeline, width, 8))
      : attempt.heat && heatEvidence(attempt, finding, firstMeasure(attempt))];
}

function divergenceEvidence(attempt, finding) {
  const votes = attempt.votes.filter((vote) => vote.step >= finding.first_step &&
    (!finding.ranks.length || vote.versions.some((version) => version.ranks.includes(finding.ranks[0]))));
  const vote = votes.find((one) => one.tensor === finding.location) ?? votes[0];
  return [attempt.agreement.length > 0 && figure((width) => drawAgreement(attempt, width, valueMarks([finding]))),
    vote && voteTable(attempt, vote)];
}

function nonFiniteEvidence(attempt, finding) {
  const reached = [...attempt.rows("gradients"), ...attempt.rows("tensors")].filter((row) => row.nans || row.infs);
  return [valueEvidence(lossOf(attempt) ?? normsOf(attempt)[0], finding),
    table(reached, [nameField("tensor"), textField("role", "role"), field("NaNs", "nans", sayCount), field("Infs", "infs", sayCount)],
      { first: 4, isNamed: (row) => isLocation(attempt, row.name) })];
}

function gradientEvidence(attempt, finding) {
  const norms = normsOf(attempt);
  const byLoss = finding.cause === "loss_spike" || finding.cause === "direction";
  return [byLoss && valueEvidence(lossOf(attempt), finding), finding.cause !== "loss_spike" &&
    valueEvidence(norms.find((row) => row.name === finding.location) ?? norms[0], finding)];
}

// For a finding of any kind: each metric beside the one that is named peer_ or usual_ and the same.
function pairsOf({ metrics }) {
  return Object.entries(metrics).flatMap(([name, other]) => {
    const [, whose, rest] = name.match(/^(peer|usual)_(.+)/) ?? [];
    const own = whose && (metrics[rest] ?? metrics[`peak_${rest}`]);
    return known(own) && known(other) && (own > 0 || other > 0) ? [{ name: rest, own, other, whose }] : [];
  });
}

function drawPairs(finding, pairs, width) {
  const [left, pitch] = [Math.min(150, width / 3), 32];
  const picture = svg("svg", { width, height: pairs.length * pitch });
  const longest = largest(pairs.filter((pair) => unitOf(pair.name).say === saySeconds).flatMap((pair) => [pair.own, pair.other]));
  const others = pairs.every((pair) => pair.whose === "peer") ? "its peers" : "usual";
  const own = finding.ranks.length ? sayRanks(finding.ranks, 3) : "this finding";
  const spots = pairs.flatMap((pair, row) => {
    const { name: metric, say } = unitOf(pair.name);
    const name = (metric === "location" && finding.location) || metric;
    const most = say === saySeconds ? longest : Math.max(pair.own, pair.other);
    picture.append(label(left - 6, row * pitch + 17, shorten(name, Math.floor(left / 6.2)), "end"));
    return [[pair.own, "differs", own], [pair.other, "unknown", others]].map(([value, kind, whose], at) => {
      const spot = { x: left, y: row * pitch + 13 * at + 1, w: Math.max(1, ((width - left - 70) * value) / most), h: 11,
        tip: () => [`${name}: ${say(value)}`, whose] };
      picture.append(box(spot.x, spot.y, spot.w, spot.h, kind), label(left + spot.w + 5, spot.y + 10, say(value)));
      return [spot];
    });
  });
  return { title: `${capital(own)} against ${others}.`, about: "", nodes: [picture], spots,
    legend: [swatch("differs", `${own} (above)`), swatch("unknown", `${others} (below)`)] };
}

const EVIDENCE = new Map(Object.entries({
  straggler: stragglerEvidence,
  imbalance: (attempt, finding) => [heatEvidence(attempt, finding, measureOf(finding.cause === "stage" ? "compute" : "peak"))],
  slowdown: (attempt, finding) => [stepEvidence(attempt, finding)],
  bottleneck: (attempt, finding) => [stepEvidence(attempt, finding)],
  network_bound: (attempt, finding) => [stepEvidence(attempt, finding), bandwidthEvidence(attempt, finding)],
  slow_link: (attempt, finding) => [bandwidthEvidence(attempt, finding), stepEvidence(attempt, finding)],
  divergence: divergenceEvidence,
  non_finite: nonFiniteEvidence,
  gradient_outlier: gradientEvidence,
  gradient_health: gradientEvidence,
  hang: hangEvidence,
  desync: hangEvidence,
  rank_died: hangEvidence,
}));

function illustrate(card, finding) {
  const attempt = attemptOf(finding.attempt);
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

