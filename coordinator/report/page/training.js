// Loss, gradient norms, and where the replicas parted.

const VALUE_KINDS = {
  divergence: "diverged",
  non_finite: "NaN or Inf",
  gradient_outlier: "outlier",
  gradient_health: "",
};

// A series that spans more than this factor gets a logarithmic axis.
const LOG_SPAN = 50;

const stepMark = (finding, text) =>
  known(finding.first_step)
    ? [{ x: finding.first_step, text: `${text}step ${finding.first_step}` }]
    : [];
const valueMarks = (findings) =>
  findings
    .filter((finding) => Object.hasOwn(VALUE_KINDS, finding.kind))
    .slice(0, 3)
    .flatMap((finding) => stepMark(finding, `${VALUE_KINDS[finding.kind] || finding.cause}: `));

const lossOf = (attempt) =>
  attempt.rows("scalars").find((row) => row.name === "loss" && row.history.length);

// Those of all gradients together come first, and the ranks' own before the reduced ones.
function normsOf(attempt) {
  const rank = (row) => 2 * (row.name === "all gradients") + (row.role === "local_gradient");
  return attempt
    .rows("gradients")
    .filter((row) => row.history.length)
    .sort((a, b) => rank(b) - rank(a));
}

const seriesName = (row) =>
  row.role ? `norm of ${row.name} (${row.role.replace("_", " ")})` : row.name;

function drawValues(row, width, marks, height) {
  const points = pointsOf(row.history);
  const [low, high] = [smallest(points.map((p) => p.low)), largest(points.map((p) => p.high))];
  const log = low > 0 && high > LOG_SPAN * low;
  return chart(width, {
    title: `The ${seriesName(row)}, by step.`,
    marks,
    height,
    about:
      (points.some((p) => p.high > p.low)
        ? "The band spans the lowest and the highest rank."
        : "") + (log ? " The scale is logarithmic." : ""),
    x: STEP_AXIS,
    y: { say: sayNumber, log, zero: low >= 0 },
    series: [{ name: "mean of the ranks", points }],
  });
}

function seriesFigure(name, rows, marks) {
  if (!rows.length) return null;
  let chosen = 0;
  const picture = figure((width) => drawValues(rows[chosen], width, marks));
  return html(
    "div",
    {},
    picture,
    rows.length > 1 &&
      html(
        "div",
        { class: "controls" },
        menu(name, rows.map(seriesName), 0, (index) => {
          chosen = index;
          picture.refresh();
        }),
      ),
  );
}

function drawAgreement(attempt, width, marks) {
  const points = attempt.agreement;
  const stride =
    points.length > 1 ? smallest(points.slice(1).map((p, i) => p.step - points[i].step)) : 1;
  const x = makeScale(
    STEP_AXIS,
    [points[0].step - 0.5, points.at(-1).step + stride - 0.5],
    68,
    width - 12,
    Math.floor(width / 90),
  );
  const spots = points.map((p) => ({
    x: x(p.step - 0.5),
    y: p.differed ? 40 : 18,
    w: Math.max(1, x(p.step + stride - 0.5) - x(p.step - 0.5)),
    h: 20,
    tip: () => [
      stride > 1 ? `from step ${p.step}` : `step ${p.step}`,
      `${p.differed} of ${plural(p.compared, "comparison")} differed`,
    ],
  }));
  const differed = points.some((p) => p.differed);
  const bottom = differed ? 62 : 40;
  const picture = svg(
    "svg",
    { width, height: bottom + 18 },
    spots.map((spot, i) =>
      box(
        spot.x,
        spot.y,
        spot.w > 4 ? spot.w - 1 : spot.w + 0.5,
        spot.h,
        points[i].differed ? "differs" : "compute",
      ),
    ),
    label(62, 32, "same bits", "end"),
    differed && label(62, 54, "differ", "end", "culprit"),
    label(50, bottom + 13, "step", "end"),
    x.ticks.map((step) => label(x(step), bottom + 13, String(step), "middle")),
    drawMarks(marks, (step) => x(step - 0.5), 14, bottom, width),
  );
  return {
    title: "Do the replicas agree?",
    nodes: [picture],
    legend: [],
    spots: [spots],
    about: differed
      ? `Their checksums, by step.${
          points.some((p) => !p.differed && p.step > marks[0]?.x)
            ? " Tensors are read in turns, so a lasting difference need not show in every step."
            : ""
        }`
      : `Yes, in all ${plural(sum(points.map((p) => p.compared)), "comparison")}.`,
  };
}

function voteTable(attempt, vote) {
  const total =
    vote.versions.length === vote.version_count
      ? sum(vote.versions.map((v) => v.ranks.length))
      : Infinity;
  return html(
    "figure",
    {},
    html(
      "figcaption",
      {},
      html("b", {}, `${vote.tensor} in step ${vote.step}:`),
      " ",
      html("span", {}, `${plural(vote.version_count, "version")}, where there should be one.`),
    ),
    table(
      vote.versions,
      [
        {
          name: "ranks",
          kind: "text",
          value: (v) => v.ranks[0],
          cell: (v) => rankButtons(attempt, v.ranks, 6),
        },
        {
          name: "replicas",
          value: (v) => v.ranks.length,
          say: (count) => count + (2 * count > total ? " (the majority)" : ""),
        },
        { ...textField("checksum", "checksum"), say: (text) => html("code", {}, text) },
        field("norm", "norm", sayNumber),
      ],
      { isFocused: (v) => v.ranks.includes(focused) },
    ),
  );
}

function tensorTable(attempt, rows, options) {
  return table(
    rows,
    [
      nameField("tensor"),
      textField("role", "role"),
      field("norm", "norm", sayNumber, "in its latest reading"),
      field("least", "min_norm", sayNumber, "among the ranks"),
      field("most", "max_norm", sayNumber, "among the ranks"),
      field("at step", "step"),
      field("checks", "checks", sayCount),
      field("compared", "compared", sayCount),
      rareField(rows, "differed", "differed", sayCount),
      rareField(rows, "NaNs", "nans", sayCount),
      rareField(rows, "Infs", "infs", sayCount),
    ],
    { first: 8, isNamed: (row) => isLocation(attempt, row.name), ...options },
  );
}

function trainingSection(attempt) {
  const marks = valueMarks(attempt.findings);
  const scalars = attempt
    .rows("scalars")
    .filter((row) => row.history.length)
    .sort((a, b) => (b.name === "loss") - (a.name === "loss"));
  const charts = [
    seriesFigure("Value", scalars, marks),
    seriesFigure(
      "Tensor",
      [...normsOf(attempt), ...attempt.rows("tensors").filter((row) => row.history.length)],
      marks,
    ),
  ].filter(Boolean);
  const diverged = valueMarks(attempt.findings.filter((finding) => finding.kind === "divergence"));
  return [
    charts.length > 0 && html("div", { class: "pair" }, charts),
    attempt.agreement.length > 0 && figure((width) => drawAgreement(attempt, width, diverged)),
    tensorTable(attempt, [...attempt.rows("gradients"), ...attempt.rows("tensors")], {
      sortBy: "differed",
    }),
  ];
}
