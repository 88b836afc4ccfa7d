// Bandwidth against message size, and the tables of collectives and messages.

const MOST_DOTS = 3000;

const trafficOf = (attempt) => [...attempt.rows("collectives"), ...attempt.rows("messages")];
const ratedOf = (attempt) => trafficOf(attempt).filter((row) => row.bus_gb_s > 0 && row.size_bytes > 0);
const sayGroup = (row) => `${row.group} (ranks ${row.members})`;

function trafficPoint(row) {
  return { x: row.size_bytes, y: row.bus_gb_s, tip: () => [
    `${row.op} of ${row.size_varies ? "about " : ""}${sayBytes(row.size_bytes)}`, `in ${sayGroup(row)}`,
    `bus bandwidth: ${row.nonblocking ? "at least " : ""}${sayRate(row.bus_gb_s)}`, plural(row.calls, "call"),
    known(row.transfer_s) && `transfer: ${saySeconds(row.transfer_s / row.calls)} a call`] };
}

// Groups that lack `rank` are faint.
function drawBandwidth(attempt, width, rank = focused, height = 240) {
  const has = (row) => !known(rank) || listHas(row.members, rank);
  const rows = ratedOf(attempt).sort((a, b) => has(b) - has(a)).slice(0, MOST_DOTS);
  const ops = [...new Set(ratedOf(attempt).map((row) => row.op))];
  const series = [...groupBy(rows, (row) => `${row.op} ${has(row)}`).values()].map((list) => ({
    name: list[0].op + (has(list[0]) ? "" : `, without rank ${rank}`), style: ops.indexOf(list[0].op),
    dots: true, faint: !has(list[0]), line: list.length > 1 && list.every((row) => row.group === list[0].group),
    points: list.map(trafficPoint).sort((a, b) => a.x - b.x || a.y - b.y) }));
  return chart(width, { title: "Bus bandwidth against message size.", series, height,
    about: "A dot is one operation and size in one group. Waiting for late ranks is left out.",
    x: { name: "size", say: sayBytes, log: true, binary: true }, y: { say: sayRate, log: true } });
}

function networkSection(attempt) {
  const rows = trafficOf(attempt);
  return rows.length > 0 && [
    ratedOf(attempt).length > 0 && figure((width) => drawBandwidth(attempt, width)),
    table(rows, [
      textField("operation", "op"), textField("group", "group"), textField("ranks", "members"),
      field("size", "size_bytes", sayBytes), field("calls", "calls", sayCount),
      field("wait", "wait_s", saySeconds, "in all calls, of the average rank"),
      field("transfer", "transfer_s", saySeconds, "in all calls, of the average rank"),
      field("bus bandwidth", "bus_gb_s", sayRate),
    ], { first: 8, isFocused: (row) => row.ranks < attempt.size && listHas(row.members, focused) })];
}

