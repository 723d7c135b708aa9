"use strict";

const FIRST_ROWS = 200;

function drawChart(element) {
  const chart = JSON.parse(element.nextElementSibling.textContent);
  const axis = { automargin: true, gridcolor: "#edf0f4", zerolinecolor: "#c3cad4", ticklabelstandoff: 6 };
  const legendOnTop = { orientation: "h", x: 0, y: 1.01, yanchor: "bottom", maxheight: 0.35 };
  const layout = {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: "#46505e" },
    margin: { l: 10, r: 10, t: 30, b: 10 },
    xaxis: { ...axis, ...chart.x },
    yaxis: { ...axis, ...chart.y },
    showlegend: true,
    legend: chart.is_wide && element.clientWidth > 700 ? {} : legendOnTop,
    hovermode: "closest",
    hoverlabel: { namelength: -1 },
    barmode: "overlay",
    bargap: 0.08,
  };
  const buttons = [["resetScale2d", "toImage"]];
  const config = { responsive: true, displaylogo: false, showTips: false, modeBarButtons: buttons };
  return Plotly.newPlot(element, chart.traces, layout, config);
}

// Names come from the user's data, so they only ever enter the page through textContent.
function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function appendCell(line, column, row) {
  const value = column.values[row];
  const text = column.texts?.[row] ?? value?.toLocaleString("en-US") ?? "";
  if (column.kind === "decision" || column.kind === "flags") {
    const cell = append(line, "td");
    for (const word of text.split(" ").filter(Boolean)) append(cell, "span", word, "tag").dataset.tag = word;
  } else {
    const cell = append(line, "td", text, column.kind);
    if (column.kind === "name") cell.title = text;
  }
}

// Missing values go last in both directions.
function comparing(column, direction) {
  const collator = new Intl.Collator("en", { numeric: true });
  return (first, second) => {
    const [a, b] = [column.values[first], column.values[second]];
    if (a === null || b === null) return (a === null) - (b === null) || first - second;
    return direction * (column.kind === "number" ? a - b : collator.compare(a, b)) || first - second;
  };
}

function drawFeatureTable() {
  const [data, table, search, count, showAll] = ["feature-columns", "feature-table", "search", "count", "show-all"]
    .map((id) => document.getElementById(id));
  const columns = JSON.parse(data.textContent);
  const rows = [...columns[0].values.keys()];
  const worded = columns.filter((column) => column.kind !== "number");
  const words = rows.map((row) => worded.map((column) => column.values[row]).join("\n").toLowerCase());
  const reasons = columns.find((column) => column.kind === "prose");
  let limit = FIRST_ROWS;

  function drawRows() {
    const wanted = search.value.trim().toLowerCase();
    const found = rows.filter((row) => words[row].includes(wanted));
    const lines = document.createDocumentFragment();
    for (const row of found.slice(0, limit)) {
      const line = append(lines, "tr");
      line.title = reasons.values[row];
      for (const column of columns) appendCell(line, column, row);
    }
    table.tBodies[0].replaceChildren(lines);
    count.textContent = `${found.length.toLocaleString("en-US")} of ${rows.length.toLocaleString("en-US")}`;
    showAll.textContent = `Show all ${found.length.toLocaleString("en-US")}`;
    showAll.hidden = found.length <= limit;
  }

  const headings = append(table.tHead, "tr");
  for (const column of columns) {
    const heading = append(headings, "th", "", column.kind);
    const button = append(heading, "button");
    if (column.group) append(button, "small", column.group);
    button.append(column.title);
    heading.addEventListener("click", () => {
      const ascending = heading.ariaSort !== "ascending";
      for (const other of headings.children) other.ariaSort = null;
      heading.ariaSort = ascending ? "ascending" : "descending";
      rows.sort(comparing(column, ascending ? 1 : -1));
      drawRows();
    });
  }
  search.addEventListener("input", drawRows);
  showAll.addEventListener("click", () => {
    limit = Infinity;
    drawRows();
  });
  drawRows();
}

// One chart at a time, so that the page can be read and scrolled while the rest are drawn.
async function drawPage() {
  drawFeatureTable();
  for (const element of document.querySelectorAll(".chart")) {
    await drawChart(element);
    await new Promise((resume) => setTimeout(resume));
  }
  document.body.dataset.drawn = "true";
}

drawPage();
