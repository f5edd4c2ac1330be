"""What the reference says by hand names exactly what the code has, and the rest is generated."""

import inspect
import json
import re

import pytest

import vfl
import vfl.horizontal
from docs.hooks import generated_reference as generated
from tests.docs.reader import FENCE
from tests.support import ROOT
from vfl._serving.policy import Policy, algorithms


def written(name):
    return (ROOT / "docs" / "reference" / name).read_text()


def built(name):
    return generated.on_page_markdown(written(name))


def rows_under(heading, page):
    """Of the table whose first column has that heading: each name there, and its next cell."""
    body = page.partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    cells = re.findall(r"^\| (.*?) \| (.*?) \|", body, re.M)
    return {name: second for first, second in cells for name in re.findall(r"`(.+?)`", first)}


def policy_keys_in(table):
    keys = generated.policy_keys().items()
    return {name.partition(".")[2]: key for name, key in keys if name.startswith(f"{table}.")}


@pytest.mark.parametrize(
    ("module", "page"), [(vfl, "python.md"), (vfl.horizontal, "python-horizontal.md")]
)
def test_every_public_argument_is_explained(module, page):
    public = {name: getattr(module, name) for name in module.__all__ if name != "__version__"}
    assert set(re.findall(r"^## (\w+)$", built(page), re.M)) - {"Results"} == set(public)
    common, arguments = set(rows_under("Argument", written(page))), set()
    for name, value in public.items():
        if inspect.isclass(value) and issubclass(value, Exception):
            continue
        text = inspect.getdoc(value)
        # A docstring may leave some to another's: "As for `Federation`".
        text += "".join(inspect.getdoc(v) for n, v in public.items() if f"`{n}`" in text)
        own = set(inspect.signature(value).parameters)
        assert not own - common - set(re.findall(r"\w+", text)), name
        arguments |= own
    assert common <= arguments


def test_a_docstring_becomes_tables():
    entry = built("python.md").partition("\n## HeteroLogisticRegression\n")[2].partition("\n## ")[0]
    assert "vfl.HeteroLogisticRegression(*, C=1.0," in entry
    assert set(rows_under("Parameters", entry)) == set(vfl.HeteroLogisticRegression().get_params())
    assert "coef_" in rows_under("Attributes", entry)
    assert "fit(parties)" in rows_under("Methods", entry)


def test_every_command_and_option_is_listed():
    commands, page = generated.commands_by_name(), built("commands.md")
    overview = written("commands.md").partition("\n## ")[0]
    leaves = {name for name, command in commands.items() if not hasattr(command, "commands")}
    assert set(re.findall(r"`(vfl [a-z -]+)`", overview)) == leaves
    for_files = page.partition("\n## Options for reading files\n")[2]
    for name, command in commands.items():
        section = page.partition(f"\n## {name}\n")[2].partition("\n## ")[0]
        section += for_files * ("#options-for-reading-files" in section)
        options = {word for each in command.params for word in each.opts if word.startswith("--")}
        assert options <= set(re.findall(r"--[\w-]+", section)), name


def test_the_policy_page_explains_every_key_and_algorithm():
    page = written("policy.md")
    assert set(rows_under("Key", page)) == set(Policy.__struct_fields__)
    assert set(rows_under("Algorithm", page)) == set(algorithms())
    assert "| `floors.min_rows` | an integer from 1 up to" in built("policy.md")


@pytest.mark.parametrize(("heading", "table"), [("Limit", "limits"), ("Rule", "horizontal")])
def test_the_policy_page_has_the_defaults(heading, table):
    stated = {
        name: None if cell == "Not set" else json.loads(cell.replace(",", ""))
        for name, cell in rows_under(heading, written("policy.md")).items()
    }
    keys = policy_keys_in(table).items()
    assert stated == {name: None if callable(k.default_factory) else k.default for name, k in keys}


def test_the_policy_pages_examples_are_valid(tmp_path):
    file = tmp_path / "policy.toml"
    file.write_text("".join(text for _, text in FENCE.findall(written("policy.md"))))
    policy = Policy.read(file)
    assert policy.grant("bank", "customers", "lr", ["customers"]).max_rows_scored == 500_000
    assert policy.privacy_floors().rows_per_column == 100


def test_the_formats_page_describes_every_format():
    source = "".join(file.read_text() for file in (ROOT / "vfl").rglob("*.py"))
    tags = set(re.findall(r'tag="(vfl/.+?)"', source))
    assert set(re.findall(r"`(vfl/.+?)`", written("formats.md"))) == tags
    assert set(generated.documents()) == tags - {"vfl/client-memory/1"}
    for tag, kind in generated.documents().items():
        revised = re.search(r"(-part|-model|/peer)$|(coordinator|member)-checkpoint", tag)
        stated = 2 if revised else 1
        assert stated == kind.VERSION, f"the page's introduction has another version for {tag}"
