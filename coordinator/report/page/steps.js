// The charts that are drawn from the heat map's cells, and their section.

function drawWork(attempt, rank, width, marks) {
  const { heat } = attempt;
  const own = heat.line("compute", heat.rowOf(rank));
  const excess = heat.line("excess", heat.rowOf(rank));
  const peered = excess.some(known);
  const others = peered
    ? own.map((share, column) => share - excess[column])
    : heat.medians("compute");
  const exact =
    (heat.first_rank[heat.rowOf(rank) + 1] ?? attempt.size) - heat.first_rank[heat.rowOf(rank)] ===
    1;
  return chart(width, {
    title: `Work in a step: rank ${rank} against ${peered ? "its peers" : "all ranks"}.`,
    about: exact ? "" : "It shares a row with its neighbours, and the slowest of them is drawn.",
    x: STEP_AXIS,
    y: TIME_AXIS,
    marks,
    height: 160,
    series: [
      {
        name: `rank ${rank}`,
        points: heat.points(own),
        colour: `var(${attempt.culprits.has(rank) ? "--culprit" : "--focus"})`,
      },
      {
        name: peered ? "median peer" : "median rank",
        points: heat.points(others),
        colour: "var(--soft)",
      },
    ],
  });
}

function drawStepTime(attempt, width, marks) {
  const { heat } = attempt;
  const part = (key) =>
    heat[key].some((value) => value > 0) && { name: key, points: heat.points(heat.medians(key)) };
  return chart(width, {
    title: "The length of a step,",
    about: "and what the median rank does in it.",
    x: STEP_AXIS,
    y: TIME_AXIS,
    marks,
    height: 170,
    series: [
      { name: "step", points: heat.points(heat.step_s.map(() => 1)), colour: "var(--ink)" },
      { ...part("compute"), colour: colours("--series")[0] },
      { ...part("wait"), colour: "var(--wait)" },
      { ...part("transfer"), colour: colours("--series")[2] },
    ].filter((series) => series.points),
  });
}

function stepsSection(attempt) {
  if (!attempt.heat) return null;
  let measure = firstMeasure(attempt);
  const offered = MEASURES.filter(
    ({ key }) => key !== "peak" || attempt.heat.peak !== attempt.heat.excess,
  );
  const map = figure((width) => drawHeat(attempt, measure, width));
  const own = figure((width) => drawWork(attempt, focused, width));
  const drawOwn = own.refresh;
  own.refresh = () => {
    own.hidden = !attempt.byRank.has(focused);
    drawOwn();
  };
  const marker = attempt.rows("attempts")[0]?.step_marker;
  return [
    choices(
      offered.map((entry) => entry.name),
      offered.indexOf(measure),
      (index) => {
        measure = offered[index];
        map.refresh();
      },
    ),
    map,
    own,
    figure((width) => drawStepTime(attempt, width)),
    marker && note(`A step is ${marker}. Warm-up steps are left out.`),
  ];
}
