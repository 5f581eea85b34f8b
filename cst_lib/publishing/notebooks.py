"""Execute a chapter's jupytext source with papermill, and write a notebook that is the same every time.

`python -m cst_lib.publishing.notebooks NAME...` refreshes the named chapters in a checkout.
"""

import ast
import base64
import sys
import tempfile
from pathlib import Path
from typing import Any

import jupytext
import nbformat
import papermill
from papermill.exceptions import PapermillExecutionError

from cst_lib.atomic import write_atomically
from cst_lib.checks import nearest
from cst_lib.sources import ROOT

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
QUIET = "--IPKernelApp.log_level=ERROR"


def parameter_names(source: Path) -> list[str]:
    cells = [cell for cell in jupytext.read(source).cells if "parameters" in cell.metadata.get("tags", ())]
    nodes = [node for cell in cells for node in ast.walk(ast.parse(cell.source))]
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def execute(source: Path, target: Path, parameters: dict[str, Any] | None = None) -> None:
    known = parameter_names(source)
    for name in parameters or {}:
        if name not in known:  # papermill would only warn
            raise ValueError(f"{source.name} has no parameter {name!r}. {nearest(name, known)}")
    notebook = jupytext.read(source)
    notebook.metadata = {"kernelspec": KERNEL}
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder) / target.name
        nbformat.write(notebook, draft)
        try:
            notebook = papermill.execute_notebook(
                draft, None, parameters, progress_bar=False, start_timeout=300, extra_arguments=[QUIET]
            )
        except PapermillExecutionError as error:
            raise ValueError(
                f"{source.name} failed in cell {error.exec_count}: {error.ename}: {error.evalue}"
            ) from error
    write_atomically(target, nbformat.writes(_tidied(notebook)) + "\n")


def first_png(path: Path) -> bytes:
    outputs = [output for cell in nbformat.read(path, as_version=4).cells for output in cell.get("outputs", ())]
    return base64.b64decode(next(o["data"]["image/png"] for o in outputs if "image/png" in o.get("data", {})))


def _tidied(notebook: Any) -> Any:
    """Without times, random ids or stderr, which holds progress bars and this machine's paths."""
    notebook.metadata = nbformat.from_dict({"kernelspec": KERNEL, "language_info": {"name": "python"}})
    for number, cell in enumerate(notebook.cells):
        cell.id = f"cell-{number}"
        cell.metadata = nbformat.from_dict({k: v for k, v in cell.metadata.items() if k in ("tags", "mystnb") and v})
        if figure := cell.metadata.get("mystnb", {}).get("figure"):
            cell.metadata["mystnb"]["image"] = {"alt": figure["caption"]}
        if cell.cell_type == "code":
            cell.outputs = _joined([output for output in cell.outputs if output.get("name") != "stderr"])
    return notebook


def _joined(outputs: list[Any]) -> list[Any]:
    """Where the kernel cuts printed text into messages depends on timing."""
    joined: list[Any] = []
    for output in outputs:
        if joined and output.output_type == joined[-1].output_type == "stream":
            joined[-1].text += output.text
        else:
            joined.append(output)
    return joined


if __name__ == "__main__":
    for chapter in sys.argv[1:]:
        path = ROOT / "notebooks" / Path(chapter).name
        execute(path.with_suffix(".py"), path.with_suffix(".ipynb"))
