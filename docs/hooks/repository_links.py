"""Puts the changelog, the examples and the like in the site, so that links to them work there too.

Pages link by the repository's paths. In the site, what is in `docs/` is at the top, beside these.
"""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
OUTSIDE_DOCS = ["CHANGELOG.md", "SECURITY.md", "LICENSE", "examples/*.py"]
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files: Files, config: MkDocsConfig) -> None:
    for pattern in OUTSIDE_DOCS:
        for path in sorted(ROOT.glob(pattern)):
            name = path.relative_to(ROOT).as_posix()
            files.append(File.generated(config, name, abs_src_path=str(path)))


def on_page_markdown(markdown: str, page: Page, **others: object) -> str:
    folder = Path(page.file.abs_src_path).parent.relative_to(ROOT).as_posix()

    def in_site(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(folder, link[0])).removeprefix("docs/")
        return posixpath.relpath(target, posixpath.dirname(page.file.src_uri) or ".")

    return RELATIVE_LINK.sub(in_site, markdown)
