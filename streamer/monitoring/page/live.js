// Draws live.json. Field names and values are users' text, so everything goes in as text nodes.
"use strict";

const REFRESH_MS = 2000;
const TIMEOUT_MS = 10000;
const NARROW_COLUMNS = 5;
const LEVELS = { critical: "bad", warning: "warn", note: "none" };
const charts = new Map();
let moments = [];
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 });
// In the reader's time zone, as the charts are.
const dayAndTime = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
const byId = (id) => document.getElementById(id);
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function panel({ title, note }, body) {
  return element("section", "", element("h2", "", title), element("p", "note", note), body);
}

// Messages put commands between backticks.
function prose(text) {
  const parts = text.split(/`(streamer [a-z ]+)`/);
  return element("p", "", ...parts.map((part, i) => (i % 2 ? element("code", "", part) : part)));
}

function answer({ question, level, headline, detail }) {
  const parts = [element("h2", "", question), element("strong", "", headline), prose(detail)];
  return element("section", level, ...parts);
}

function alarm({ severity, since, until, message, fix }) {
  const [start, end] = [new Date(since), new Date(until)];
  const when = until ? dayAndTime.formatRange(start, end) : `since ${dayAndTime.format(start)}`;
  const isOver = until && severity !== "note";
  const label = element("b", "", isOver ? "ended" : severity);
  const parts = [label, element("p", "message", `${message}.`), element("p", "note", when)];
  if (isOver) return element("li", "none", ...parts);
  return element("li", LEVELS[severity], ...parts, prose(fix));
}

function table(spec) {
  const row = (tag, cells, className) => element("tr", className, ...cells.map((cell) => element(tag, "", cell)));
  const rows = spec.rows.map((cells, i) => row("td", cells, spec.flagged.includes(i) ? "flagged" : ""));
  const made = panel(spec, element("table", "", row("th", spec.header, ""), ...rows));
  made.classList.toggle("wide", spec.header.length > NARROW_COLUMNS);
  return made;
}

// A Chart.js plugin that marks each promotion, rollback and hold.
const markMoments = {
  id: "moments",
  afterDatasetsDraw({ ctx, chartArea, scales }) {
    ctx.save();
    ctx.strokeStyle = ctx.fillStyle = colour("soft");
    ctx.setLineDash([3, 3]);
    ctx.font = "11px system-ui, sans-serif";
    moments.forEach(({ time_ms, label }, i) => {
      const x = Math.min(scales.x.getPixelForValue(time_ms), chartArea.right);
      if (x < chartArea.left) return;
      ctx.beginPath();
      ctx.moveTo(x, chartArea.top);
      ctx.lineTo(x, chartArea.bottom);
      ctx.stroke();
      const isLeft = x < (chartArea.left + chartArea.right) / 2;
      ctx.textAlign = isLeft ? "left" : "right";
      // Labels take turns on three lines, so that neighbours do not overlap.
      ctx.fillText(label, x + (isLeft ? 4 : -4), chartArea.top + 10 + 12 * (i % 3));
    });
    ctx.restore();
  },
};

function createChart(spec) {
  const canvas = element("canvas", "");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${spec.title}: ${spec.note}`);
  byId("charts").append(panel(spec, element("div", "plot", canvas)));
  const clock = { displayFormats: { second: "HH:mm:ss", minute: "HH:mm" }, minUnit: "second", tooltipFormat: "HH:mm:ss" };
  const soft = () => colour("soft");
  const x = { grid: { display: false }, ticks: { color: soft, maxRotation: 0, autoSkipPadding: 18 } };
  const y = {
    border: { display: false },
    grid: { color: ({ tick }) => colour(spec.mark && tick?.value === spec.mark ? "soft" : "rule") },
    ticks: { color: soft, maxTicksLimit: 6, callback: (value) => compact.format(value) },
    ...(spec.mark ? { suggestedMin: spec.mark - 0.05, suggestedMax: spec.mark } : { beginAtZero: true }),
  };
  return new Chart(canvas, {
    type: spec.kind,
    plugins: spec.kind === "line" ? [markMoments] : [],
    options: {
      animation: false,
      maintainAspectRatio: false,
      interaction: { mode: "index", intersect: false },
      elements: { point: { radius: 0 }, line: { borderWidth: 2 } },
      scales: { x: spec.kind === "line" ? { ...x, type: "time", time: clock } : x, y },
      plugins: {
        legend: {
          display: spec.kind === "line",
          align: "end",
          labels: { color: soft, boxWidth: 12, boxHeight: 1 },
        },
      },
    },
  });
}

function drawChart(spec) {
  if (!charts.has(spec.title)) charts.set(spec.title, createChart(spec));
  const chart = charts.get(spec.title);
  chart.data.labels = spec.x;
  Object.entries(spec.series).forEach(([label, data], i) => {
    // Changed in place, so that a line which the reader has switched off stays off.
    const shade = colour(`series-${i}`);
    Object.assign((chart.data.datasets[i] ??= {}), { label, data, borderColor: shade, backgroundColor: shade });
  });
  chart.update();
}

function draw(live) {
  const roles = live.roles.map((role) => (role === "join" ? "joiner" : `learner of model ${live.model}`));
  document.title = `${live.name} · Streamer`;
  byId("identity").textContent = `${live.name}: ${roles.join(" and ")}`;
  byId("answers").replaceChildren(...live.answers.map(answer));
  byId("alarms").replaceChildren(...live.alarms.map(alarm));
  byId("tables").replaceChildren(...live.tables.map(table));
  moments = live.moments;
  if (window.Chart) live.charts.forEach(drawChart);
  else byId("charts").textContent = `The charts need an extra. Install it, and start again: ${live.to_install_charts}`;
}

let heard = new Date();

async function refresh() {
  try {
    if (!document.hidden) {
      const response = await fetch("live.json", { signal: AbortSignal.timeout(TIMEOUT_MS) });
      draw(await response.json());
      heard = new Date();
      byId("lost").hidden = true;
    }
  } catch (error) {
    console.warn(error);
    byId("lost").textContent = `No answer from the service since ${heard.toLocaleTimeString()}. These figures are old.`;
    byId("lost").hidden = false;
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
