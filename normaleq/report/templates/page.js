// Everything here only shows, hides and looks up what Python has already worked out.
"use strict";
document.documentElement.classList.add("js");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const data = (root) => JSON.parse(root.querySelector("script").textContent);
for (const control of all("[disabled]")) control.disabled = false;

// Switch a chart's lines. Beyond its limit, the line that was chosen first goes.
for (const chart of all(".chart")) {
  const boxes = all(".lines input", chart);
  let chosen = boxes.filter((box) => box.checked);
  chart.addEventListener("change", ({ target }) => {
    chosen = [...chosen.filter((box) => box !== target), ...(target.checked ? [target] : [])];
    if (chosen.length > chart.dataset.most) chosen.shift().checked = false;
    const names = chosen.map((box) => box.value);
    for (const part of all("[data-line]", chart)) {
      part.toggleAttribute("hidden", !names.includes(part.dataset.line));
    }
  });
}

// Read the point that is nearest the pointer, among the lines that show.
for (const figure of all("figure")) {
  const svg = figure.querySelector("svg"), reading = figure.querySelector(".reading");
  const ring = svg.appendChild(document.createElementNS(svg.namespaceURI, "circle"));
  ring.classList.add("ring");
  let lines;
  const hide = () => { reading.hidden = true; ring.setAttribute("r", 0); };
  const read = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
    const boxes = all(".lines input:checked", figure.closest(".chart"));
    let best = { distance: 40 };
    for (const [name, ...points] of (lines ??= data(figure))) {
      const box = boxes.find((one) => one.value === name);
      for (const [x, y, words] of box ? points : []) {
        const distance = Math.hypot(x - at.x, y - at.y);
        if (distance < best.distance) best = { distance, x, y, words, box };
      }
    }
    if (!best.box) return hide();
    for (const [key, value] of [["cx", best.x], ["cy", best.y], ["r", 4.5]]) ring.setAttribute(key, value);
    reading.textContent = `${best.box.parentNode.textContent.trim()}\n${best.words}`;
    reading.hidden = false;
    const frame = figure.getBoundingClientRect(), spot = ring.getBoundingClientRect();
    const left = spot.left - frame.left - reading.offsetWidth / 2;
    reading.style.left = `${Math.max(0, Math.min(left, frame.width - reading.offsetWidth))}px`;
    reading.style.top = `${spot.top - frame.top - reading.offsetHeight - 6}px`;
  };
  svg.addEventListener("pointermove", read);
  svg.addEventListener("pointerdown", read);
  svg.addEventListener("pointerleave", (event) => event.pointerType === "touch" || hide());
  figure.closest(".chart").addEventListener("change", hide);
}

// Switch the goal and the problems of the first plots.
const [goal, problem] = all("#series select");
if (goal) {
  const panels = all(".panel");
  panels[0].after(...panels.slice(1));
  let wanted = "", ticked;  // what the reader last chose, which carries over where it can
  const show = () => {
    const own = panels.filter((panel) => panel.dataset.goal === goal.value);
    const chosen = own.find((panel) => panel.dataset.problem === wanted) ?? own[0];
    const option = ({ dataset }) => new Option(dataset.problem, dataset.problem, false, dataset === chosen.dataset);
    problem.replaceChildren(...own.map(option));
    for (const panel of panels) panel.hidden = panel !== chosen;
    const boxes = all(".lines input", chosen), names = ticked;
    if (!boxes.some((box) => names?.includes(box.value))) return;
    for (const on of [false, true]) {
      for (const box of boxes) if (names.includes(box.value) === on && box.checked !== on) box.click();
    }
    ticked = names;
  };
  for (const panel of panels) {
    panel.addEventListener("change", () => (ticked = all("input:checked", panel).map((box) => box.value)));
  }
  problem.addEventListener("change", () => { wanted = problem.value; show(); });
  goal.addEventListener("change", show);
  show();
}

// Look up the reader's problem in the grid of predictions.
const calculator = document.getElementById("calculator");
if (calculator) {
  const { grid, sizes, lists, words, usable } = data(calculator), selects = all("select", calculator);
  const [n, p, kappa, accuracy] = selects, rows = all("tbody tr", calculator);
  const say = (selector, text) => (calculator.querySelector(selector).textContent = text);
  const show = () => {
    const place = (list) => lists[list][n.selectedIndex * p.length + p.selectedIndex];
    const found = grid[kappa.selectedIndex * accuracy.length + accuracy.selectedIndex];
    const time = (row) => place(found.times[row.dataset.place]), winner = words[place(found.winner)];
    say(".method", winner);
    say(".size", words[place(sizes)]);
    say(".options", selects.map((select) => `--${select.name} ${select.value}`).join(" "));
    say(".basis", "");
    const note = (row) => words[place(found.notes[row.dataset.place])];
    const able = (row) => usable.includes(note(row));
    for (const row of rows.sort((a, b) => able(b) - able(a) || time(a) - time(b))) {
      row.cells[1].textContent = words[time(row)];
      row.cells[2].textContent = note(row);
      if (row.classList.toggle("winner", row.cells[0].textContent === winner)) {
        say(".basis", `: about ${row.cells[1].textContent} (${row.cells[2].textContent})`);
      }
      row.parentNode.append(row);
    }
  };
  calculator.addEventListener("change", show);
  show();
}
