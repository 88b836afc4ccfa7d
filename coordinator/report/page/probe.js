// A figure: a picture that follows the page's width, colours and focused rank, and whose values
// are read with the pointer or the arrow keys.
//
// `draw(width)` returns {title, about, nodes, legend, spots}. `spots` is a list of rows, each a
// list of {x, y, w, h, tip(), rank}.

const tip = html("div", { id: "tip", role: "status" });
const KEYS = {
  ArrowLeft: [0, -1],
  ArrowRight: [0, 1],
  ArrowUp: [-1, 0],
  ArrowDown: [1, 0],
  Home: [0, -Infinity],
  End: [0, Infinity],
  PageUp: [-10, 0],
  PageDown: [10, 0],
};
const REACH = 24; // of the pointer, in pixels

function showTip(text, x, top, bottom) {
  tip.textContent = text;
  const { offsetWidth: width, offsetHeight: height } = tip;
  const below = bottom + 12 + height < innerHeight;
  tip.style.left = `${clamp(x + 12, 4, document.documentElement.clientWidth - width - 4)}px`;
  tip.style.top = `${below ? bottom + 12 : Math.max(4, top - height - 12)}px`;
}

function nearestSpot(rows, x, y) {
  let best = null;
  let least = Infinity;
  rows.forEach((row, down) =>
    row.forEach((spot, across) => {
      const away = Math.hypot(
        x - clamp(x, spot.x, spot.x + spot.w),
        y - clamp(y, spot.y, spot.y + spot.h),
      );
      if (away < least) [best, least] = [[down, across], away];
    }),
  );
  return best && { place: best, away: least };
}

function figure(draw) {
  const caption = html("figcaption");
  const legend = html("div", { class: "legend" });
  const cursor = html("div", { class: "cursor", hidden: "" });
  const frame = html("div", { class: "frame", tabindex: 0, role: "application" });
  const node = html("figure", {}, caption, frame, legend);
  let rows = [];
  let place = null;
  const current = () => place && rows[place[0]]?.[place[1]];

  function show(pointer) {
    const spot = current();
    cursor.hidden = !spot;
    frame.classList.toggle("pointing", known(spot?.rank));
    if (!spot) return void (tip.textContent = "");
    Object.assign(cursor.style, {
      left: `${spot.x - 2}px`,
      top: `${spot.y - 2}px`,
      width: `${spot.w + 4}px`,
      height: `${spot.h + 4}px`,
    });
    const { left, top, bottom } = cursor.getBoundingClientRect();
    const text = spot.tip().filter(Boolean).join("\n");
    if (pointer) showTip(text, pointer.clientX, pointer.clientY, pointer.clientY);
    else showTip(text, left, top, bottom);
  }

  function point(event) {
    const { left, top } = frame.getBoundingClientRect();
    const found = nearestSpot(rows, event.clientX - left, event.clientY - top);
    place = found?.away <= REACH ? found.place : null;
    show(event);
  }

  function move([down, across]) {
    const from = current();
    if (!from) return [0, 0];
    const row = clamp(place[0] + down, 0, rows.length - 1);
    if (!down) return [row, clamp(place[1] + across, 0, rows[row].length - 1)];
    return [row, nearestSpot([rows[row]], from.x + from.w / 2, rows[row][0].y).place[1]];
  }

  function choose() {
    const rank = current()?.rank;
    if (known(rank)) setFocus(rank === focused ? null : rank);
  }

  function leave() {
    place = null;
    show();
  }

  fill(
    frame,
    {
      onpointermove: point,
      onpointerleave: leave,
      onblur: leave,
      onclick(event) {
        point(event);
        choose();
      },
      onkeydown(event) {
        if (event.altKey || event.ctrlKey || event.metaKey || !rows.length) return;
        if (event.key === "Enter" || event.key === " ") choose();
        else if (event.key in KEYS) place = move(KEYS[event.key]);
        else return;
        event.preventDefault();
        show();
      },
    },
    [],
  );

  node.refresh = () => {
    if (!frame.clientWidth) return;
    const drawn = draw(frame.clientWidth);
    rows = drawn.spots.filter((row) => row.length);
    caption.replaceChildren(html("b", {}, drawn.title), " ", html("span", {}, drawn.about));
    frame.setAttribute("aria-label", `${drawn.title} The arrow keys read its values.`);
    frame.replaceChildren(...drawn.nodes, cursor);
    legend.replaceChildren(...drawn.legend.filter(Boolean));
    cursor.hidden = true;
  };
  node.classList.add("view");
  return node;
}
