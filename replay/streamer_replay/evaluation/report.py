"""One self-contained page of a result."""

from base64 import b64encode
from hashlib import sha256
from importlib import resources
from pathlib import Path

import jinja2
from plotly.offline import get_plotlyjs

from streamer_replay.evaluation import charts, tables
from streamer_replay.evaluation.outputs import REPORT, replacing
from streamer_replay.evaluation.results import Result

_DRAW = """
for (const chart of document.querySelectorAll("[data-figure]")) {
  const {data, layout} = JSON.parse(chart.dataset.figure);
  Plotly.newPlot(chart, data, layout, {displayModeBar: false, responsive: true});
}
const field = document.querySelector("#field");
const show = () => document.querySelectorAll(".slice").forEach((slice, i) => {
  slice.hidden = i !== field.selectedIndex;
  if (!slice.hidden) Plotly.Plots.resize(slice.querySelector("[data-figure]"));
});
if (field) { field.addEventListener("change", show); show(); }
"""


def write_report(result: Result, path: Path) -> None:
    page = render_report(result)
    with replacing(path, REPORT) as file:
        file.write(page)


def render_report(result: Result) -> str:
    source = resources.files("streamer_replay.evaluation").joinpath("report.html").read_text("utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    # The page's policy lets only these two scripts run, and lets nothing be fetched.
    scripts = [get_plotlyjs().replace("\r\n", "\n"), _DRAW]
    digests = [b64encode(sha256(script.encode()).digest()).decode() for script in scripts]
    return REPORT + template.render(
        result=result, tables=tables, charts=charts, scripts=scripts, digests=digests
    )
