// Layers, kernels and the call tree.

// Until the user opens them, deeper nodes are folded so that about this many show.
const OPEN_NODES = 30;

const isLocation = (attempt, name) =>
  Boolean(name) &&
  attempt.locations.some((location) => location === name || location.startsWith(`${name} `));
const slowestIsFocused = (spread) => spread?.ranks > 1 && spread.max_rank === focused;

function spreadFields(attempt, spreadOf) {
  const spread = (row) => (spreadOf(row)?.ranks > 1 ? spreadOf(row) : null);
  return [
    rankField(attempt, "most on rank", (row) => spread(row)?.max_rank),
    {
      name: "over the median",
      say: signed(sayShare),
      about: "that rank's time against the median rank's",
      value: (row) =>
        spread(row)?.median_s > 0 ? spread(row).max_s / spread(row).median_s - 1 : undefined,
    },
  ];
}

function layerTable(attempt) {
  const rows = attempt.rows("layers");
  const total = (row) =>
    sum([row.device_forward_s ?? row.forward_s, row.device_backward_s ?? row.backward_s]);
  const lead = (pass) => (pass ? pass.spread.max_s - pass.spread.median_s : -1);
  const spreadOf = (row) =>
    (lead(row.backward) > lead(row.forward) ? row.backward : row.forward)?.spread;
  return table(
    rows,
    [
      nameField("layer"),
      textField("type", "type"),
      barField("time", rows, total),
      field("forward", "forward_s", saySeconds),
      field("backward", "backward_s", saySeconds),
      field("GPU forward", "device_forward_s", saySeconds),
      field("GPU backward", "device_backward_s", saySeconds),
      field("parameters", "parameters", sayAmount),
      field("output", "output_bytes", sayBytes),
      ...spreadFields(attempt, spreadOf),
    ],
    {
      sortBy: "time",
      isFocused: (row) => slowestIsFocused(spreadOf(row)),
      isNamed: (row) => isLocation(attempt, row.name),
    },
  );
}

// A collective's kernel is longest on a rank that waits, so none is named for it.
function kernelTable(attempt) {
  const rows = [...attempt.rows("kernels"), ...attempt.rows("copies")];
  return table(
    rows,
    [
      {
        ...textField("kernel", "name", "text name long"),
        cell: (row) =>
          html("span", { title: row.name }, shorten(row.name.replace(/^void /, ""), 100)),
      },
      textField("kind", "kind"),
      barField("time", rows, (row) => row.total_s),
      field("total", "total_s", saySeconds),
      field("count", "count", sayCount),
      field("mean", "mean_s", saySeconds),
      field("longest", "max_s", saySeconds),
      field("occupancy", "occupancy", sayShare),
      field("rate", "gb_s", sayRate),
      ...spreadFields(attempt, (row) => (row.kind === "collective" ? null : row.spread)),
    ],
    {
      sortBy: "total",
      isFocused: (row) => slowestIsFocused(row.spread),
      isNamed: (row) => isLocation(attempt, row.name),
    },
  );
}

function timeTable(attempt, rows, firstColumn, options) {
  return table(
    rows,
    [
      firstColumn,
      rows.some((row) => row.name) && textField("kind", "kind"),
      barField("time", rows, (row) => row.total_s),
      field("total", "total_s", saySeconds, "of all ranks"),
      field("self", "self_s", saySeconds, "less its children"),
      field("GPU", "device_s", saySeconds),
      { ...field("count", "count"), cell: (row) => (row.sampled ? "~" : "") + sayCount(row.count) },
      field("mean", "mean_s", saySeconds),
      field("p99", "p99_s", saySeconds),
      ...spreadFields(attempt, (row) => row.spread),
    ],
    {
      isFocused: (row) => slowestIsFocused(row.spread),
      isNamed: (row) => isLocation(attempt, row.name),
      ...options,
    },
  );
}

// Sorting orders each node's children.
function treeTable(attempt) {
  const rows = attempt.rows("call_tree");
  const parentOf = (row) => report.call_tree[row.parent];
  const children = groupBy(rows, parentOf);
  let depth = 0;
  while (depth < 64 && rows.filter((row) => row.depth <= depth + 1).length <= OPEN_NODES) depth++;
  const open = new Set(rows.filter((row) => row.depth < depth));
  for (const row of rows.filter((one) => isLocation(attempt, one.name)))
    for (let above = parentOf(row); above && !open.has(above); above = parentOf(above))
      open.add(above);

  function twig(row) {
    const sign = () => (open.has(row) ? "▾" : "▸");
    const toggle = html(
      "button",
      {
        "aria-expanded": open.has(row),
        "aria-label": `Children of ${row.name}`,
        onclick() {
          if (!open.delete(row)) open.add(row);
          fill(toggle, { "aria-expanded": open.has(row) }, []).textContent = sign();
          tree.refresh();
        },
      },
      sign(),
    );
    return html(
      "div",
      { class: "twig", style: { paddingLeft: `${14 * Math.min(row.depth, 12)}px` } },
      children.has(row) ? toggle : html("i"),
      row.name,
      row.shape && ` ${row.shape}`,
    );
  }
  const below = (parent, compare) =>
    [...(children.get(parent) ?? [])]
      .sort(compare)
      .flatMap((row) => (open.has(row) ? [row, ...below(row, compare)] : [row]));
  const tree = timeTable(
    attempt,
    rows,
    { ...nameField("region"), cell: twig },
    { first: 200, arrange: (_, compare) => below(undefined, compare) },
  );
  return tree;
}

function profileSection(attempt) {
  return [
    titled(
      "Layers",
      layerTable(attempt),
      "Times are for one step of the average rank, and include a layer's children.",
    ),
    titled("Kernels and copies", kernelTable(attempt)),
    titled("Call tree", treeTable(attempt)),
    titled(
      "Functions",
      timeTable(attempt, attempt.rows("functions"), nameField("function"), {
        sortBy: "self",
        first: 8,
      }),
    ),
    titled(
      "Events",
      timeTable(attempt, attempt.rows("events"), textField("event", "kind"), {
        sortBy: "total",
        first: 8,
      }),
    ),
  ];
}
