// The sections of a sweep's report.

const SLOW_SIGNS = new Map([
  ["slow", CULPRIT_SIGN],
  ["unsure", "?"],
]);
const STATUS_ORDER = ["unhealthy", "unjudged", "healthy"];

function figureField(name, key, say) {
  return {
    name,
    value: (row) => row[key],
    cell(row) {
      const { outcome, like, past } = row.comparisons.find((one) => one.figure === key) ?? {};
      const sign = SLOW_SIGNS.get(outcome);
      const title = [known(like) && `like hosts ${say(like)}`, known(past) && `past ${say(past)}`]
        .filter(Boolean)
        .join(", ");
      return html("span", { class: outcome, title }, sign && `${sign} `, say(row[key]));
    },
  };
}

const sweptHosts = () =>
  report.hosts
    .map((host) => ({ name: host.name, ...host.probes }))
    .sort((a, b) => STATUS_ORDER.indexOf(a.status) - STATUS_ORDER.indexOf(b.status));

const isUnhealthy = (row) => row.status === "unhealthy";
const sayTflops = (value) => `${sayNumber(value)} Tflop/s`;

function sweptHostsSection() {
  const rows = sweptHosts();
  const options = { first: 32, isNamed: isUnhealthy };
  const status = {
    name: "status",
    kind: "text",
    value: (row) => row.status + (row.causes.length ? `: ${row.causes.join(", ")}` : ""),
  };
  const clock = {
    name: "clock",
    value: (row) => row.wall_clock_offset_ns,
    about: "the wall clock less that of the machine that ran the sweep",
    cell: ({ wall_clock_offset_ns: offset, wall_clock_error_ns: error }) =>
      signed(saySeconds)(Math.abs(offset) <= error ? 0 : offset / 1e9),
  };
  const figures = table(
    rows,
    [
      nameField("host"),
      status,
      figureField("compute", "compute_gop_per_s", (value) => `${sayNumber(value)} Gop/s`),
      figureField("memory", "memory_gb_s", sayRate),
      figureField("disk write", "disk_write_gb_s", sayRate),
      figureField("disk read", "disk_read_gb_s", sayRate),
      figureField("send", "send_gb_s", sayRate),
      figureField("receive", "receive_gb_s", sayRate),
      figureField("latency", "latency_s", saySeconds),
      clock,
    ],
    options,
  );
  const hardware = table(
    rows,
    [
      nameField("host"),
      textField("processor", "processor"),
      field("cores", "cores"),
      textField("disk", "disk"),
      textField("interface", "interface"),
      textField("address", "address"),
      figureField("link", "link_gb_s", sayRate),
      figureField("RDMA ports", "rdma_link_gb_s", sayRate),
    ],
    { isNamed: isUnhealthy },
  );
  return (
    figures && [
      note(
        `Each host's best readings. ${CULPRIT_SIGN} is too slow; ? is low, but not shown to be the host's fault.`,
      ),
      figures,
      titled("What was measured", hardware),
    ]
  );
}

function sweptGpusSection() {
  const hosts = sweptHosts().filter((host) => host.gpus.length);
  const gpus = hosts.flatMap((host) => host.gpus.map((gpu) => ({ name: host.name, ...gpu })));
  return [
    table(
      hosts,
      [
        nameField("host"),
        figureField("GPUs", "gpu_count", String),
        figureField("slowest GPU", "gpu_tflop_per_s", sayTflops),
        figureField("NCCL in the host", "nccl_local_gb_s", sayRate),
        figureField("NCCL in a pair", "nccl_pair_gb_s", sayRate),
      ],
      { isNamed: isUnhealthy },
    ),
    titled(
      "Each GPU",
      table(gpus, [
        nameField("host"),
        textField("PCI", "pci"),
        textField("model", "model"),
        field("matrix product", "tflop_per_s", sayTflops),
        field("MHz", "sm_mhz"),
        field("°C", "celsius"),
        field("uncorrected errors", "uncorrected_errors"),
        { name: "held back by", kind: "text", value: (row) => row.throttle_reasons.join(", ") || null },
      ]),
    ),
  ];
}

function sweptPairsSection() {
  const { pairs, network, network_choice: choice } = report.sweep;
  const slowest = (pair) =>
    Math.min(pair.send_gb_s ?? pair.nccl_pair_gb_s ?? 0, pair.receive_gb_s ?? Infinity);
  const which = !network
    ? "each host's way to the machine that ran the sweep"
    : `${network}, ${choice === "fastest" ? "the fastest" : `as ${choice} says`}`;
  return (
    pairs.length > 0 && [
      note(`The slowest first. TCP went over ${which}; --network chooses another.`),
      table(
        [...pairs].sort((a, b) => slowest(a) - slowest(b)),
        [
          nameField("from", "from"),
          nameField("to", "to"),
          field("round", "round"),
          field("there", "send_gb_s", sayRate),
          field("back", "receive_gb_s", sayRate),
          field("latency", "latency_s", saySeconds),
          field("NCCL", "nccl_pair_gb_s", sayRate),
          textField("error", "error"),
        ],
      ),
    ]
  );
}

const SWEEP_SECTIONS = [
  ["hosts", "Hosts", "Hosts", sweptHostsSection],
  ["gpus", "GPUs", "GPUs", sweptGpusSection],
  ["pairs", "Pairs", "Pairs", sweptPairsSection],
];
