"""Reads a report as its reader would: by sections, tables and facts."""

from html.parser import HTMLParser

import pandas as pd

import vfl


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.source = path.read_text("utf-8")
        self.sections, self.headings, self.facts, self._tables = [], [], {}, {}
        self.text, self._latest = "", ""
        self.feed(self.source.partition("<body>")[2])

    def handle_starttag(self, tag, attributes):
        self._latest = ""
        if tag == "table":
            self._rows = self._tables[self.headings[-1]] = []
        elif tag == "tr":
            self._rows.append([])

    def handle_data(self, data):
        self.text += data
        self._latest += data

    def handle_endtag(self, tag):
        if tag in ("th", "td"):
            self._rows[-1].append(self._latest)
        elif tag == "dt":
            self._term = self._latest
        elif tag == "dd":
            self.facts.setdefault(self._term, self._latest)
        elif tag in ("h2", "h3"):
            (self.sections if tag == "h2" else self.headings).append(self._latest)

    def table(self, title):
        """Indexed by its first column, with every cell as text."""
        header, *rows = self._tables[title]
        return pd.DataFrame(rows, columns=header).set_index(header[0])

    def numbers(self, title, column):
        return self.table(title)[column].str.replace(",", "").astype(float)


def page_of(model, folder, test=None, screening=None):
    vfl.write_report(model, folder / "report.html", test, screening)
    return Page(folder / "report.html")
