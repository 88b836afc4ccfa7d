// A table that sorts, and shows more rows on demand.
//
// A column is {name, value(row), say(value), cell(row), kind, about}, and is left out if no row has
// a value. Options: `sortBy` a column's name, `first` rows to show, `isFocused(row)` and
// `isNamed(row)`, whose rows always show, and `arrange(rows, compare)` for a tree.

const field = (name, key, say, about) => ({ name, value: (row) => row[key], say, about });
const textField = (name, key, kind = "text") => ({ name, value: (row) => row[key], kind });
const nameField = (name, key = "name") => textField(name, key, "text name");
// For a figure that is nearly always 0.
const rareField = (rows, name, key, say) =>
  rows.some((row) => row[key] > 0) && field(name, key, say);
const rankField = (attempt, name, value) => ({
  name,
  value,
  kind: name === "rank" ? "text" : null,
  cell: (row) => rankButton(attempt, value(row)),
});

// The options of a table with a row for each rank.
const ofRanks = (attempt, options) => ({
  first: 8,
  isFocused: (row) => row.rank === focused,
  isNamed: (row) => attempt.culprits.has(row.rank),
  ...options,
});

const MOST_PINNED = 8;
const MORE_ROWS = 200;
const collator = new Intl.Collator("en", { numeric: true });

function comparer(column, sign) {
  return (left, right) => {
    const [a, b] = [column.value(left), column.value(right)];
    if (!known(a) || !known(b)) return known(b) - known(a);
    return sign * (typeof a === "string" ? collator.compare(a, b) : a - b);
  };
}

function tableCell(column, row) {
  const value = column.value(row);
  if (!known(value)) return html("td", { class: column.kind, title: "not measured" }, "–");
  return html("td", { class: column.kind }, column.cell?.(row) ?? (column.say ?? String)(value));
}

function table(rows, allColumns, { sortBy, first = 12, isFocused, isNamed, arrange } = {}) {
  if (!rows.length) return null;
  const columns = allColumns.filter(
    (column) => column && rows.some((row) => known(column.value(row))),
  );
  let sorted = columns.find((column) => column.name === sortBy);
  let sign = -1;
  let ordered = null;
  let limit = rows.length <= first + 4 ? rows.length : first;

  function sort(column) {
    sign = column === sorted ? -sign : column.kind?.startsWith("text") ? 1 : -1;
    sorted = column;
    ordered = null;
    node.refresh();
  }
  const heads = columns.map((column) =>
    html(
      "th",
      { class: column.kind, scope: "col", title: column.about },
      html("button", { onclick: () => sort(column) }, column.name),
    ),
  );
  const body = html("tbody");
  const more = html("button", {
    class: "more",
    onclick() {
      limit += MORE_ROWS;
      node.refresh();
    },
  });
  const node = html(
    "div",
    { class: "view" },
    html(
      "div",
      { class: "scroll" },
      html("table", {}, html("thead", {}, html("tr", {}, heads)), body),
    ),
    more,
  );

  // Rows keep their elements, so that the keyboard keeps its place.
  const elements = new Map();
  function elementOf(row) {
    if (!elements.has(row))
      elements.set(
        row,
        html(
          "tr",
          {},
          columns.map((column) => tableCell(column, row)),
        ),
      );
    const element = elements.get(row);
    element.classList.toggle("focused", known(focused) && Boolean(isFocused?.(row)));
    element.classList.toggle("named", Boolean(isNamed?.(row)));
    return element;
  }

  node.refresh = () => {
    const compare = sorted ? comparer(sorted, sign) : () => 0;
    const all = arrange ? arrange(rows, compare) : (ordered ??= [...rows].sort(compare));
    const rest = arrange ? [] : all.slice(limit);
    const pinned = new Set([
      ...rest.filter((row) => known(focused) && isFocused?.(row)).slice(0, MOST_PINNED),
      ...rest.filter((row) => isNamed?.(row)).slice(0, MOST_PINNED),
    ]);
    const shown = [...all.slice(0, limit), ...rest.filter((row) => pinned.has(row))];
    const active = document.activeElement;
    body.replaceChildren(...shown.map(elementOf));
    if (body.contains(active)) active.focus({ preventScroll: true });
    heads.forEach((head, index) => {
      if (columns[index] === sorted)
        head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      else head.removeAttribute("aria-sort");
    });
    more.hidden = shown.length === all.length;
    more.textContent = `Show more (${sayCount(shown.length)} of ${sayCount(all.length)} rows)`;
  };
  return node;
}

// `parts` are [kind, share] pairs.
const bar = (parts, title) =>
  html(
    "div",
    { class: "bar", title },
    parts.map(([kind, share]) => html("i", { class: kind, style: { width: `${100 * share}%` } })),
  );

function barField(name, rows, value) {
  const most = largest(rows.map(value));
  return { name, value, kind: "slim", cell: (row) => bar([["compute", value(row) / most || 0]]) };
}

const titled = (title, node, about) =>
  node && [html("h3", {}, title), about && note(about), node].filter(Boolean);
