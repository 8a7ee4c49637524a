"""Writing `metrics.json` and `report.html`."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from shared_models.evaluation import figures, tables
from shared_models.evaluation.results import METRICS_FILE, METRICS_FORMAT, REPORT_FILE, Results
from shared_models.storage import write_atomically, write_json


def write_results(results: Results, folder: Path) -> None:
    """`metrics.json` comes last, so that it marks a finished folder."""
    environment = Environment(
        loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined
    )
    environment.filters["data_url"] = _data_url
    page = environment.get_template("report.html.jinja")
    write_atomically(folder / REPORT_FILE, page.render(r=results, tables=tables, figures=figures))
    content = {"notices": results.notices, **results.model_dump(mode="json")}
    write_json(folder / METRICS_FILE, content, version=METRICS_FORMAT)


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
