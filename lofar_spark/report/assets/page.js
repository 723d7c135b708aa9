"use strict";

const FIRST_ROWS = 200;

async function drawChart(element) {
  const chart = JSON.parse(element.nextElementSibling.textContent);
  // On a phone, a swipe has to scroll the page.
  const isStill = matchMedia("(pointer: coarse), (max-width: 860px)").matches;
  const axis = { fixedrange: isStill, automargin: true, gridcolor: "#edf0f4", zerolinecolor: "#c3cad4", ticklabelstandoff: 6 };
  const legendOnTop = { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", maxheight: 0.35 };
  const layout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#46505e" },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    xaxis: { ...axis, ...chart.x },
    yaxis: { ...axis, ...chart.y },
    showlegend: true,
    legend: chart.is_wide && element.clientWidth > 700 ? {} : legendOnTop,
    dragmode: isStill ? false : "zoom",
    hoverlabel: { namelength: -1 },
    bargap: 0.08,
  };
  const buttons = [["resetScale2d", "toImage"]];
  const config = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: buttons };
  drawValues(element.parentElement.querySelector("details div"), chart);
  await Plotly.newPlot(element, chart.traces, layout, config);
  element.on("plotly_afterplot", () => makeScalable(element));
  makeScalable(element);
}

// Plotly does not draw again for paper. With a viewBox, its picture shrinks to the page.
function makeScalable(chart) {
  for (const layer of chart.querySelectorAll(".main-svg")) {
    layer.setAttribute("viewBox", `0 0 ${layer.getAttribute("width")} ${layer.getAttribute("height")}`);
  }
}

// Names come from the user's data, so they only ever enter the page through textContent.
function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// Plotly's texts are escaped, and may hold line breaks.
function unescaped(text) {
  return new DOMParser().parseFromString(text.replaceAll("<br>", ", "), "text/html").body.textContent;
}

// A chart's values as a table, for the keyboard and for screen readers.
function drawValues(parent, chart) {
  const table = append(parent, "table");
  const headings = append(append(table, "thead"), "tr");
  const axes = [chart.x, chart.y];
  for (const title of ["Series", "Point", ...axes.map((axis) => unescaped(axis.title.text))]) {
    append(headings, "th", title);
  }
  const format = { maximumFractionDigits: 3, signDisplay: "negative" };
  const fill = () => {
    const body = append(table, "tbody");
    for (const trace of chart.traces) {
      trace.x.forEach((x, point) => {
        const line = append(body, "tr");
        for (const text of [trace.name, trace.hovertext?.[point] ?? ""]) append(line, "td", unescaped(text), "name");
        [x, trace.y[point]].forEach((value, axis) => {
          append(line, "td", value === null ? "" : value.toLocaleString("en-US", format) + (axes[axis].ticksuffix ?? ""));
        });
      });
    }
  };
  parent.parentElement.addEventListener("toggle", fill, { once: true });
}

// Where a row is stacked to fit a phone or paper, each cell shows its column's title.
function labelCells(table) {
  const titles = [...table.tHead.rows[0].cells].map((heading) => heading.textContent.trim());
  for (const cell of table.querySelectorAll("td")) cell.dataset.title = titles[cell.cellIndex];
}

function appendCell(line, column, row) {
  const value = column.values[row];
  if (column.kind === "decision") {
    append(append(line, "td", "", "tags"), "span", value, "tag").dataset.tag = value;
  } else {
    append(line, "td", column.texts?.[row] ?? value?.toLocaleString("en-US") ?? "", column.kind);
  }
}

// Missing values go last in both directions.
function comparing(column, direction) {
  const collator = new Intl.Collator("en", { numeric: true });
  return (first, second) => {
    const [a, b] = [column.values[first], column.values[second]];
    if (a === null || b === null) return (a === null) - (b === null) || first - second;
    return direction * (column.kind === "number" ? a - b : collator.compare(String(a), String(b))) || first - second;
  };
}

const folded = (text) => text.toLowerCase().replace(/[\s_]+/g, " ").trim();

// The whole phrase, or else all its words. Unless the reader has sorted, the nearest names come first.
function searched(rows, names, words, query, isSorted) {
  const phrase = folded(query);
  let found = rows.filter((row) => words[row].includes(phrase));
  if (!found.length) found = rows.filter((row) => phrase.split(" ").every((word) => words[row].includes(word)));
  const distance = (row) => (names[row] !== phrase) + !names[row].includes(phrase);
  return phrase && !isSorted ? found.sort((a, b) => distance(a) - distance(b)) : found;
}

function drawLongTable(card) {
  const [data, table, search, decision, count, showAll] = ["script", "table", "input", "select", "[role=status]", ".show-all"]
    .map((selector) => card.querySelector(selector));
  const columns = JSON.parse(data.textContent);
  const rows = [...columns[0].values.keys()];
  const worded = columns.filter((column) => column.kind !== "number");
  const words = rows.map((row) => folded(worded.map((column) => column.values[row]).join(" | ")));
  const names = columns[0].values.map(folded);
  let limit = FIRST_ROWS;

  function drawRows(found, most) {
    const lines = document.createDocumentFragment();
    for (const row of found.slice(0, most)) {
      const line = append(lines, "tr");
      for (const column of columns) appendCell(line, column, row);
    }
    table.tBodies[0].replaceChildren(lines);
    labelCells(table);
    count.textContent = `${found.length.toLocaleString("en-US")} of ${rows.length.toLocaleString("en-US")}`;
    showAll.textContent = `Show all ${found.length.toLocaleString("en-US")}`;
    showAll.hidden = found.length <= most;
  }

  function drawFound() {
    const chosen = rows.filter((row) => !decision.value || columns[1].values[row] === decision.value);
    drawRows(searched(chosen, names, words, search.value, table.querySelector("[aria-sort]")), limit);
  }

  function drawFromTheTop() {
    drawFound();
    table.parentElement.scrollTo(0, 0);
  }

  const headings = append(table.tHead, "tr");
  for (const column of columns) {
    const heading = append(headings, "th", "", column.kind);
    append(heading, "button", column.title);
    heading.addEventListener("click", () => {
      const ascending = heading.ariaSort !== "ascending";
      for (const other of headings.children) other.ariaSort = null;
      heading.ariaSort = ascending ? "ascending" : "descending";
      rows.sort(comparing(column, ascending ? 1 : -1));
      drawFromTheTop();
    });
  }
  showAll.addEventListener("click", () => {
    limit = Infinity;
    drawFound();
  });
  card.addEventListener("input", drawFromTheTop);
  // After Back, the browser fills the search box in again, and sends no event for that.
  addEventListener("pageshow", () => setTimeout(drawFound));
  addEventListener("beforeprint", () => drawRows(rows, Infinity));
  addEventListener("afterprint", drawFound);
  drawFound();
}

function followLink(event) {
  const { hash, dataset } = event.currentTarget;
  const section = document.querySelector(hash);
  if (dataset.decision) {
    section.querySelector("input").value = "";
    section.querySelector("select").value = dataset.decision;
    section.querySelector("select").dispatchEvent(new Event("input", { bubbles: true }));
  }
  // In a notebook's frame, the link would load the notebook's own address.
  if (location.protocol === "about:") {
    event.preventDefault();
    section.scrollIntoView();
  }
}

// One chart at a time, so that the page can be read and scrolled while the rest are drawn.
async function drawPage() {
  document.querySelectorAll(".long").forEach(drawLongTable);
  document.querySelectorAll(".stacks").forEach(labelCells);
  for (const link of document.links) link.addEventListener("click", followLink);
  for (const element of document.querySelectorAll(".chart")) {
    await drawChart(element);
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "true";
}

drawPage();
