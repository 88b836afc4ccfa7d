// The report, by attempt, and the rank that all views are focused on.

let report = null;
let focused = null;
const attempts = new Map();

// Each `.view` has a refresh().
function refreshViews(root = document) {
  for (const view of root.querySelectorAll(".view")) view.refresh();
}

function setFocus(rank) {
  focused = rank;
  refreshViews();
}

// A view that is simply made anew.
function view(make) {
  const node = html("div", { class: "view" });
  node.refresh = () => node.replaceChildren(...[make()].flat().filter(Boolean));
  return node;
}

function attemptOf(number = report.job.attempt ?? 0) {
  if (attempts.has(number)) return attempts.get(number);
  const rows = (list) => report[list].filter((row) => (row.attempt ?? number) === number);
  const views = report.views?.attempts.find((entry) => entry.attempt === number);
  const ranks = rows("ranks");
  const findings = rows("findings");
  const attempt = {
    number,
    rows,
    ranks,
    findings,
    size: rows("attempts")[0]?.ranks ?? 0,
    byRank: new Map(ranks.map((row) => [row.rank, row])),
    culprits: new Set(findings.flatMap((finding) => finding.ranks)),
    blamedHosts: new Set(findings.flatMap((finding) => finding.hosts)),
    locations: [...new Set(findings.map((finding) => finding.location).filter(Boolean))],
    heat: views?.heat?.step_s.length > 1 ? readHeat(views.heat) : null,
    timelines: views?.timelines ?? [],
    agreement: views?.agreement ?? [],
    votes: views?.votes ?? [],
    hostOf: (rank) => attempt.byRank.get(rank)?.host,
    name: (rank) => `rank ${rank}${attempt.hostOf(rank) ? ` (${attempt.hostOf(rank)})` : ""}`,
  };
  attempts.set(number, attempt);
  return attempt;
}

const CULPRIT_SIGN = "▶";

function rankButton(attempt, rank, text = String(rank)) {
  return html(
    "button",
    {
      class: attempt.culprits.has(rank) ? "rank culprit" : "rank",
      title: `Focus on ${attempt.name(rank)}`,
      onclick: () => setFocus(rank === focused ? null : rank),
    },
    text,
  );
}

// 0-6,9 with each number a button.
function rankButtons(attempt, ranks, mostRuns = 12) {
  const runs = runsOf(ranks);
  return html(
    "span",
    {},
    runs
      .slice(0, mostRuns)
      .map(([first, last], index) => [
        index > 0 && ",",
        rankButton(attempt, first),
        last > first && "-",
        last > first && rankButton(attempt, last),
      ]),
    runs.length > mostRuns && `,... (${ranks.length} in all)`,
  );
}

// The name of a row in a picture.
function rankLabel(attempt, rank, x, y) {
  const blamed = attempt.culprits.has(rank);
  return label(
    x,
    y,
    `${blamed ? `${CULPRIT_SIGN} ` : ""}rank ${rank}`,
    "end",
    rank === focused ? "focused" : blamed ? "culprit" : null,
  );
}

const labelWidth = (attempt) => 54 + 7 * String(attempt.size).length;
