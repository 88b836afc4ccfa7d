// Numbers and names as a person reads them, in step with model/words.c.

const known = (value) => value !== undefined && value !== null && !Number.isNaN(value);
const plural = (count, noun) => `${sayCount(count)} ${noun}${count === 1 ? "" : "s"}`;
const sayCount = (count) => Math.round(count).toLocaleString("en-US");

function sayNumber(value) {
  const size = Math.abs(value);
  if (size >= 1e6 || (size < 1e-3 && size > 0)) return Number(value.toPrecision(3)).toExponential();
  return String(size >= 1000 ? Math.round(value) : Number(value.toPrecision(3)));
}

function saySeconds(seconds) {
  const size = Math.abs(seconds);
  if (size === 0) return "0";
  if (size >= 0.9995) return `${sayNumber(seconds)} s`;
  if (size >= 0.9995e-3) return `${sayNumber(seconds * 1e3)} ms`;
  return size >= 0.9995e-6 ? `${sayNumber(seconds * 1e6)} µs` : `${sayNumber(seconds * 1e9)} ns`;
}

function inUnits(value, base, units) {
  let unit = 0;
  for (; Math.abs(value) >= base && unit + 1 < units.length; unit++) value /= base;
  return `${sayNumber(value)} ${units[unit]}`.trim();
}

const sayBytes = (bytes) => inUnits(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
const sayAmount = (amount) => inUnits(amount, 1000, ["", "k", "M", "G", "T", "P"]);
const sayShare = (share) => `${Number((100 * share).toFixed(Math.abs(share) < 0.1 ? 1 : 0))}%`;
const sayRate = (gbPerSecond) => inUnits(gbPerSecond * 1e9, 1000, ["B/s", "kB/s", "MB/s", "GB/s"]);
const signed = (say) => (value) => (value > 0 ? "+" : "") + say(value);
const saySteps = (first, last) => (first === last ? `step ${first}` : `steps ${first}-${last}`);

const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);

// A metric's name less its unit, and how to say its values.
function unitOf(metric) {
  const [ending, say] = [
    ["_gb_s", sayRate],
    ["_per_s", sayAmount],
    ["_s", saySeconds],
    ["_bytes", sayBytes],
  ].find(([text]) => metric.endsWith(text)) ?? ["", sayNumber];
  return {
    name: metric
      .slice(0, metric.length - (say === sayAmount ? 0 : ending.length))
      .replaceAll("_", " "),
    say,
  };
}

// As [first, last] pairs.
function runsOf(ranks) {
  const runs = [];
  for (const rank of [...new Set(ranks)].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === rank - 1) runs.at(-1)[1] = rank;
    else runs.push([rank, rank]);
  }
  return runs;
}

// 0-6,9
function sayRankList(ranks, mostRuns = 8) {
  const runs = runsOf(ranks);
  const text = runs
    .slice(0, mostRuns)
    .map(([a, b]) => (a === b ? a : `${a}-${b}`))
    .join(",");
  return runs.length > mostRuns ? `${text},... (${ranks.length} in all)` : text;
}

const sayRanks = (ranks, most) =>
  `rank${ranks.length === 1 ? "" : "s"} ${sayRankList(ranks, most)}`;

// Whether a list such as 0-6,9 has the rank. One that was cut short may have any.
function listHas(list, rank) {
  return list.split(",").some((run) => {
    const [first, last = first] = run.split("-").map(Number);
    return run.startsWith("...") || (rank >= first && rank <= last);
  });
}

const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
