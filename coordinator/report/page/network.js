// Bandwidth against message size, and the tables of collectives and messages.

const MOST_DOTS = 3000;

const trafficOf = (attempt) => [...attempt.rows("collectives"), ...attempt.rows("messages")];
const ratedOf = (attempt) =>
  trafficOf(attempt).filter((row) => row.bus_gb_s > 0 && row.size_bytes > 0);
const sayGroup = (row) => `${row.group} (ranks ${row.members})`;

function trafficPoint(row) {
  return {
    x: row.size_bytes,
    y: row.bus_gb_s,
    tip: () => [
      `${row.op} of ${row.size_varies ? "about " : ""}${sayBytes(row.size_bytes)}`,
      `in ${sayGroup(row)}`,
      `bus bandwidth: ${row.nonblocking ? "at least " : ""}${sayRate(row.bus_gb_s)}`,
      plural(row.calls, "call"),
      known(row.transfer_s) && `transfer: ${saySeconds(row.transfer_s / row.calls)} a call`,
    ],
  };
}

// Groups that lack `rank` are faint.
function drawBandwidth(
  attempt,
  width,
  rank = focused,
  height = ratedOf(attempt).length > 1 ? 240 : 130,
) {
  const has = (row) => !known(rank) || listHas(row.members, rank);
  const rows = ratedOf(attempt)
    .sort((a, b) => has(b) - has(a))
    .slice(0, MOST_DOTS);
  const ops = [...new Set(ratedOf(attempt).map((row) => row.op))];
  const series = [...groupBy(rows, (row) => `${row.op} ${has(row)}`).values()].map((list) => ({
    name: list[0].op + (has(list[0]) ? "" : `, without rank ${rank}`),
    style: ops.indexOf(list[0].op),
    dots: true,
    faint: !has(list[0]),
    line: list.length > 1 && list.every((row) => row.group === list[0].group),
    points: list.map(trafficPoint).sort((a, b) => a.x - b.x || a.y - b.y),
  }));
  return chart(width, {
    title: "Bus bandwidth against message size.",
    series,
    height,
    about: "A dot is one operation and size in one group. Waiting for late ranks is left out.",
    x: { name: "size", say: sayBytes, log: true, binary: true },
    y: { say: sayRate, log: true },
  });
}

function fitTable(attempt) {
  const bounded = (name, key, boundKey, word, say) => ({
    name,
    value: (row) => row[key] ?? row[boundKey],
    cell: (row) => (known(row[key]) ? say(row[key]) : `${word} ${say(row[boundKey])}`),
  });
  return table(
    attempt.rows("groups"),
    [
      textField("group", "group"),
      textField("ranks", "members"),
      field("transfer", "transfer_s", saySeconds),
      bounded("latency", "latency_s", "latency_at_most_s", "at most", saySeconds),
      bounded("bandwidth", "bandwidth_gb_s", "bandwidth_at_least_gb_s", "at least", sayRate),
      field(
        "equal at",
        "crossover_bytes",
        sayBytes,
        "the size at which latency and bandwidth cost the same",
      ),
      textField("limit", "limit"),
      textField("in words", "description", "text name long"),
    ],
    {
      first: 6,
      isFocused: (row) => row.ranks < attempt.size && listHas(row.members ?? "", focused),
    },
  );
}

function interfaceTable(attempt) {
  const rows = report.hosts.flatMap((host) =>
    (host.network?.interfaces ?? []).map((row) => ({ ...host.network, ...row, host })),
  );
  return table(
    rows,
    [
      { name: "host", kind: "text", value: (row) => row.host.name },
      textField("interface", "name"),
      field("speed", "speed_gb_s", sayRate),
      field("limited to", "limit_gb_s", sayRate),
      field("sent", "sent_bytes", sayBytes),
      field("received", "received_bytes", sayBytes),
      field("errors", "errors", sayCount),
      field("drops", "drops", sayCount),
      field("TCP rate", "tcp_gb_s", sayRate),
      field("round trip", "tcp_round_trip_s", saySeconds),
      rareField(rows, "resent", "tcp_retransmitted", sayShare),
      field("delay out", "delay_out_s", saySeconds),
      field("delay back", "delay_back_s", saySeconds),
    ],
    {
      first: 8,
      sortBy: "sent",
      isFocused: (row) => row.host.name === attempt.hostOf(focused),
      isNamed: (row) => isBlamedHost(attempt, row.host),
    },
  );
}

function networkSection(attempt) {
  const rows = trafficOf(attempt);
  return [
    ratedOf(attempt).length > 0 && figure((width) => drawBandwidth(attempt, width)),
    table(
      rows,
      [
        textField("operation", "op"),
        textField("group", "group"),
        textField("ranks", "members"),
        field("size", "size_bytes", sayBytes),
        field("calls", "calls", sayCount),
        field("wait", "wait_s", saySeconds, "in all calls, of the average rank"),
        field("transfer", "transfer_s", saySeconds, "in all calls, of the average rank"),
        field("bus bandwidth", "bus_gb_s", sayRate),
      ],
      { first: 8, isFocused: (row) => row.ranks < attempt.size && listHas(row.members, focused) },
    ),
    titled("Latency and bandwidth of each group", fitTable(attempt)),
    titled("Interfaces", interfaceTable(attempt)),
  ];
}
