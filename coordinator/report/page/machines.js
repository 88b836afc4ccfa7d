// Memory, CPUs, GPUs, hosts and their clocks.

const MOST_CLOCKS = 12;

// A column of a part of the row, such as its `resources`.
const partField = (part, name, key, say, about) => ({
  name,
  say,
  about,
  value: (row) => row[part]?.[key],
});
const isBlamedHost = (attempt, host) => attempt.blamedHosts.has(host.name);
const ofHosts = (attempt, options) => ({
  first: 8,
  isFocused: (host) => host.name === attempt.hostOf(focused),
  isNamed: (host) => isBlamedHost(attempt, host),
  ...options,
});

function drawMemory(attempt, width) {
  const { memory } = report;
  const resident = pointsOf(memory.resident_bytes);
  const peak = attempt.byRank.get(focused)?.peak_resident_bytes;
  return chart(width, {
    title: "Memory of a rank.",
    about: `The mean, and the range over the ranks. The peak is ${sayBytes(memory.peak_resident_bytes)}, in rank ${memory.peak_rank}.`,
    x: { ...TIME_AXIS, zero: false, name: "time" },
    y: { say: sayBytes, zero: true, binary: true },
    series: [
      { name: "resident", points: resident },
      { name: "heap", points: pointsOf(memory.heap_bytes) },
      {
        name: `peak of rank ${focused}`,
        colour: "var(--focus)",
        points: resident.map((p) => ({ x: p.x, y: peak })),
      },
    ],
  });
}

function memorySection(attempt) {
  const drawn = attempt.number === report.job.attempt && report.memory?.resident_bytes.length > 0;
  return [
    drawn && figure((width) => drawMemory(attempt, width)),
    titled(
      "GPU memory pools",
      table(
        attempt.rows("pools"),
        [
          rankField(attempt, "rank", (row) => row.rank),
          nameField("pool"),
          field("peak used", "peak_used_bytes", sayBytes),
          field("peak reserved", "peak_reserved_bytes", sayBytes),
          field("fragmentation", "fragmentation", sayShare),
        ],
        ofRanks(attempt, { sortBy: "peak used" }),
      ),
    ),
  ];
}

function cpuTable(attempt, options) {
  const share = (name, key, about) => partField("resources", name, key, sayShare, about);
  const total = (name, key, say) => ({ name, say, value: (row) => row.resources.process?.[key] });
  return table(
    attempt.ranks.filter((row) => row.resources),
    [
      rankField(attempt, "rank", (row) => row.rank),
      textField("host", "host"),
      { ...partField("resources", "cores", "cores"), kind: "text" },
      share("CPU use", "cpu_use"),
      share("run queue", "run_queue", "ready to run, with no core"),
      share("storage wait", "storage_wait"),
      share("memory wait", "memory_wait"),
      share("throttled", "throttled"),
      total("major faults", "major_faults", sayCount),
      total("read", "read_bytes", sayBytes),
      total("written", "written_bytes", sayBytes),
    ],
    ofRanks(attempt, options),
  );
}

function threadsView(attempt) {
  return view(() => {
    const threads = table(attempt.byRank.get(focused)?.resources?.threads ?? [], [
      nameField("thread"),
      field("id", "id"),
      textField("cores", "cores"),
      field("CPU", "cpu_s", saySeconds),
      field("in the kernel", "kernel_s", saySeconds),
      field("run queue", "run_queue_s", saySeconds),
      field("preempted", "involuntary_switches", sayCount),
    ]);
    threads?.refresh();
    return titled(`Threads of rank ${focused}`, threads);
  });
}

function gpuTable(attempt, options) {
  return table(
    attempt.rows("gpus"),
    [
      rankField(attempt, "rank", (row) => row.rank),
      textField("host", "host"),
      textField("model", "model"),
      textField("PCI", "pci"),
      field("busy", "use", sayShare),
      field("compute", "compute_s", saySeconds),
      field("collectives", "collective_s", saySeconds),
      field("overlap", "overlap", sayShare, "of collectives' time, with other kernels"),
      field("MHz", "sm_mhz", sayCount),
      field("throttled", "throttled", sayShare),
      field("peak °C", "peak_celsius", sayCount),
      field("watts", "power_w", sayCount),
      field("peak memory", "peak_memory_bytes", sayBytes),
      field("ECC errors", "uncorrected_errors", sayCount, "not corrected"),
    ],
    ofRanks(attempt, options),
  );
}

function hostTable(attempt) {
  const share = (name, key) => partField("resources", name, key, sayShare);
  return table(
    report.hosts.filter((host) => host.resources),
    [
      nameField("host"),
      partField("resources", "cores", "usable_cores"),
      share("CPU use", "cpu_use"),
      share("stolen", "stolen"),
      share("CPU pressure", "cpu_pressure"),
      share("memory pressure", "memory_pressure"),
      share("I/O pressure", "io_pressure"),
      partField("resources", "memory", "memory_bytes", sayBytes),
      partField("resources", "least free", "least_available_bytes", sayBytes),
    ],
    ofHosts(attempt),
  );
}

function machinesSection(attempt) {
  const advice = attempt
    .rows("advice")
    .map((row) =>
      html(
        "p",
        {},
        html("code", {}, row.kind),
        " ",
        row.basis,
        " ",
        html("b", {}, "What to do: "),
        row.suggestion,
      ),
    );
  const cpus = cpuTable(attempt);
  const { energy } = report;
  return [
    titled("GPUs", gpuTable(attempt), energy && `They used ${sayNumber(energy.kwh)} kWh.`),
    advice.length > 0 && titled("Advice on the GPUs", html("div", {}, advice)),
    titled("CPUs and storage, by rank", cpus),
    cpus && threadsView(attempt),
    titled("Hosts", hostTable(attempt)),
  ];
}

// Offsets differ by days and bounds by microseconds, so only the bounds are drawn.
function drawClocks(attempt, hosts, width) {
  const widest = [...hosts].sort((a, b) => b.clock.error_bound_ns - a.clock.error_bound_ns);
  const own = hosts.filter((host) => host.name === attempt.hostOf(focused));
  const shown = [...new Set([...own, ...widest])].slice(0, MOST_CLOCKS);
  const most = Math.max(widest[0].clock.error_bound_ns, 1) / 1e9;
  const [pitch, left] = [17, 110];
  const x = makeScale(
    {},
    [-1.1 * most, 1.1 * most],
    left,
    width - 24,
    Math.max(3, Math.floor(width / 110)),
  );
  const bottom = shown.length * pitch;
  const spots = shown.map((host, row) => {
    const bound = host.clock.error_bound_ns / 1e9;
    return [
      {
        x: x(-bound),
        y: row * pitch + 4,
        w: Math.max(1, x(bound) - x(-bound)),
        h: pitch - 8,
        tip: () => [host.name, `aligned to within ${saySeconds(bound)}`],
      },
    ];
  });
  const picture = svg(
    "svg",
    { width, height: bottom + 18 },
    x.ticks.map((at) => [
      rule(x(at), 0, x(at), bottom + 3, "grid"),
      label(x(at), bottom + 15, signed(saySeconds)(at), "middle"),
    ]),
    spots.map(([spot], row) => [
      box(spot.x, spot.y, spot.w, spot.h, "compute"),
      label(
        left - 6,
        spot.y + 8,
        shorten(shown[row].name, 16),
        "end",
        own.includes(shown[row]) ? "focused" : null,
      ),
    ]),
  );
  return {
    title: "How far each host's clock may be off after alignment.",
    nodes: [picture],
    legend: [],
    spots,
    about: `Lateness within these bounds is never blamed.${shown.length < hosts.length ? ` The widest of ${sayCount(hosts.length)} are drawn.` : ""}`,
  };
}

function clocksSection(attempt) {
  const hosts = report.hosts.filter((host) => host.clock);
  const nanoseconds = (ns) => saySeconds(ns / 1e9);
  return (
    hosts.length > 0 && [
      hosts.length > 1 && figure((width) => drawClocks(attempt, hosts, width)),
      table(
        report.hosts,
        [
          nameField("host"),
          partField(
            "clock",
            "offset",
            "offset_ns",
            signed(nanoseconds),
            "its clock less the coordinator's",
          ),
          partField("clock", "error bound", "error_bound_ns", (ns) => `±${nanoseconds(ns)}`),
          {
            ...partField("clock", "drift", "drift_ppm"),
            cell: ({ clock }) =>
              `${sayNumber(clock.drift_ppm)}${known(clock.drift_error_ppm) ? ` ±${sayNumber(clock.drift_error_ppm)}` : ""} ppm`,
          },
        ],
        ofHosts(attempt, { sortBy: "error bound" }),
      ),
    ]
  );
}
