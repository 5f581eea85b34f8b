"""What a reader of a plain notebook would meet, found without the converter's help."""

import re

import nbformat
from markdown_it import MarkdownIt

RAW = re.compile(r"\{[\w:-]+\}`|(?:```|:::)\{|^\W*\(\S+\)=$|\$\$ *\(\S+\)$|^\W*:(?:label|name|class):", re.MULTILINE)


def prose(notebook):
    return "\n\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")


def links(notebook):
    return re.findall(r'href="([^"]*)"', MarkdownIt().render(prose(notebook)))


def check_reads_well(notebook, folder, site=None, html=None):
    """No raw MyST, and each link leads to a place in the notebook, in `folder`, or in the pages `html` at `site`."""
    assert not RAW.findall(prose(notebook))
    for link in links(notebook):
        path, _, anchor = link.partition("#")
        if not path:
            text = prose(notebook)
        elif site and path.startswith(site):
            text = (html / path.removeprefix(f"{site}/")).read_text(encoding="utf-8")
        elif path.startswith("https://"):
            continue
        elif path.endswith(".ipynb"):
            text = prose(nbformat.read(folder / path, as_version=4))
        else:
            text = (folder / path).read_text(encoding="utf-8")
            headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
            if anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]:
                continue
        assert not anchor or f'id="{anchor}"' in text, link
