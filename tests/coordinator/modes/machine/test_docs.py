import re
from pathlib import Path

from coordinator.modes.machine.expressions import parse
from tcc import exact_json

DOCS = Path(__file__).parents[4] / "docs"


def test_each_expression_has_the_value_shown():
    page = (DOCS / "expressions.md").read_text("utf-8")
    root = exact_json.loads(re.search("Over the root `(.*)`", page)[1].encode())
    examples = re.findall(r"^\| .* \| `(.*)` \| `(.*)` \|$", page, re.MULTILINE)
    assert len(examples) > 10
    assert [(text, exact_json.dumps(parse(text).evaluate(root)).decode()) for text, _ in examples] == examples


def test_code_blocks_are_excerpts_of_the_example():
    blocks = re.findall(r"```(yaml|py)\w*\n(.*?)```", (DOCS / "machines.md").read_text("utf-8"), re.DOTALL)
    assert blocks
    for extension, block in blocks:
        assert block in (DOCS / "examples" / "machines" / f"order.{extension}").read_text("utf-8")
