import runpy
from pathlib import Path

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "study_reference"))


def test_the_committed_page_is_current():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["page"](), "Run scripts/study_reference"


def test_a_row_gives_the_range_each_recipes_value_and_the_meaning():
    table = SCRIPT["page"]().partition("## `[preprocess]`")[2].partition("\n## ")[0]
    row = "| `cae_size` | integer, ≥ 32, ≤ 512, a multiple of 32 | `128` | `256` | `64` | Side of"
    assert row in table
