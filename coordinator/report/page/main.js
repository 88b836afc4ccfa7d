// Reads the report, and adds the sections to the page.

// Each: id, link, heading, what makes it, and what the job lacked if that gives nothing.
const SECTIONS = [
  ["steps", "Steps", "Ranks by steps", stepsSection, "several steps after the warm-up"],
  ["ranks", "Ranks", "Compute, wait and transfer", ranksSection, "times of ranks"],
  ["timeline", "Timeline", "One step, on the aligned clock", timelineSection, "timed calls"],
  ["network", "Network", "Communication", networkSection, "matched collectives or messages"],
  ["profile", "Profile", "Where the time goes", profileSection, "layers, kernels or regions"],
  ["training", "Gradients", "Loss and gradients", trainingSection, "gradients or loss"],
  ["memory", "Memory", "Memory", memorySection, "memory samples"],
  ["machines", "Machines", "Machines", machinesSection, "CPU or GPU samples"],
  ["clocks", "Clocks", "Clocks", clocksSection, "clock probes"],
];

async function readReport() {
  const binary = atob(document.getElementById("data").textContent);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  const stream = new DecompressionStream("deflate");
  const [writer, reader] = [stream.writable.getWriter(), stream.readable.getReader()];
  writer
    .write(bytes)
    .then(() => writer.close())
    .catch(() => {}); // the reader gets the error too
  const decoder = new TextDecoder();
  let text = "";
  for (let part; !(part = await reader.read()).done; )
    text += decoder.decode(part.value, { stream: true });
  return JSON.parse(text);
}

function focusControls(attempt) {
  const input = html("input", {
    id: "focus",
    type: "number",
    min: 0,
    max: attempt.size - 1,
    placeholder: "all",
    onchange() {
      if (input.reportValidity()) setFocus(input.value === "" ? null : Number(input.value));
    },
  });
  const clear = html("button", { onclick: () => setFocus(null), title: "Escape" }, "Clear");
  const summary = html("output", { for: "focus", class: "view" });
  summary.refresh = () => {
    const row = attempt.byRank.get(focused);
    input.value = focused ?? "";
    clear.hidden = !known(focused);
    summary.textContent = !known(focused)
      ? ""
      : [`Focused on ${attempt.name(focused)}`, ...(row ? sayUses(row) : ["not seen"])].join(" · ");
  };
  return [html("label", {}, "Focus on rank ", input), clear, summary];
}

function attemptMenu(attempt) {
  const all = report.attempts;
  const names = all.map(
    (one) => `${one.attempt}: ${plural(one.ranks, "rank")}, ${saySeconds(one.duration_s)}`,
  );
  return (
    all.length > 1 &&
    menu(
      "Attempt",
      names,
      all.findIndex((one) => one.attempt === attempt.number),
      (index) => {
        showAttempt(attemptOf(all[index].attempt));
        document.querySelector("nav select").focus({ preventScroll: true });
      },
    )
  );
}

function showAttempt(attempt) {
  for (const node of document.querySelectorAll(".of-attempt")) node.remove();
  const gaps = document.getElementById("gaps");
  const links = [["findings", "Findings"]].slice(0, report.findings.length);
  const lacking = [];
  for (const [id, link, heading, make, lack] of report.sweep ? SWEEP_SECTIONS : SECTIONS) {
    const nodes = [make(attempt)].flat(2).filter(Boolean);
    if (!nodes.length) {
      if (lack) lacking.push(lack);
      continue;
    }
    gaps.before(html("section", { id, class: "of-attempt" }, html("h2", {}, heading), nodes));
    links.push([id, link]);
  }
  if (lacking.length)
    gaps
      .querySelector("ul")
      .append(
        html(
          "li",
          { class: "of-attempt" },
          `Not recorded, and so not drawn: ${lacking.join("; ")}.`,
        ),
      );
  document.querySelector("main").prepend(
    html(
      "nav",
      { class: "of-attempt" },
      html(
        "div",
        { class: "links" },
        [...links, ["gaps", "Not seen"]].map(([id, text]) => html("a", { href: `#${id}` }, text)),
      ),
      attemptMenu(attempt),
      attempt.size > 0 && focusControls(attempt),
    ),
  );
  refreshViews();
}

function watchPage() {
  const main = document.querySelector("main");
  let width = main.clientWidth;
  new ResizeObserver(() => {
    if (main.clientWidth !== width) requestAnimationFrame(() => refreshViews());
    width = main.clientWidth;
  }).observe(main);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => refreshViews());
  addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    tip.textContent = "";
    if (known(focused)) setFocus(null);
  });
}

try {
  report = await readReport();
  document.body.append(
    tip,
    svg(
      "svg",
      { class: "patterns", width: 0, height: 0, "aria-hidden": true },
      svg(
        "pattern",
        {
          id: "stripes",
          width: 5,
          height: 5,
          patternUnits: "userSpaceOnUse",
          patternTransform: "rotate(45)",
        },
        box(0, 0, 5, 5),
        rule(0.5, 0, 0.5, 5),
      ),
    ),
  );
  illustrateFindings();
  const worst = report.findings.find((finding) => finding.kind !== "bottleneck");
  showAttempt(attemptOf(worst?.attempt));
  watchPage();
  document.body.dataset.drawn = "yes";
} catch (error) {
  document
    .getElementById("findings")
    .after(note(`The pictures could not be drawn (${error.message}). report.txt has the tables.`));
  throw error;
}
