#!/usr/bin/env python3
"""Build the manual and the API reference as a site, with Doxygen and Sphinx. `make docs` runs it.

The pages are written for GitHub, so this copies them with their links adapted. The menu follows
the table of pages in the README. The exit status is not 0 if a link is broken.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TOOLS = Path(sys.executable).parent
SITE = ROOT / "build/docs"
WORK = ROOT / "build/docs-work"
README = ROOT / "README.md"
HEADERS = sorted((ROOT / "include/einloom").glob("*.h"))
LINK = re.compile(r"\]\((?!https?:)([^)#\s]+)(#[^)\s]*)?\)")

DOXYGEN = f"""
INPUT = "{ROOT}/include/einloom"
XML_OUTPUT = "{WORK}/xml"
GENERATE_XML = YES
GENERATE_HTML = NO
GENERATE_LATEX = NO
XML_PROGRAMLISTING = NO
EXCLUDE_SYMBOLS = detail
EXTRACT_ALL = YES
DISTRIBUTE_GROUP_DOC = YES
AUTOLINK_SUPPORT = NO
QUIET = YES
WARN_IF_DOC_ERROR = NO
"""

SPHINX = """
project = html_title = "einloom"
extensions = ["breathe", "myst_parser"]
breathe_projects = {"einloom": "xml"}
breathe_default_project = "einloom"
breathe_domain_by_extension = {"h": "cpp"}
breathe_show_include = False
suppress_warnings = ["duplicate_declaration.cpp"]  # each header opens the namespace again
myst_heading_anchors = 4
smartquotes = False
html_theme = "furo"
html_show_copyright = False
html_copy_source = False
"""

# Doxygen's names for all that is public, without the macros.
SECTIONS = ["briefdescription", "detaileddescription", "innernamespace", "typedef", "enum", "var"]
SECTIONS += ["public-type", "public-attrib", "public-static-func", "public-func"]
SECTIONS += ["innerclass", "func", "user-defined"]


def page_of(file: Path) -> Path:
    """The page that shows a file of the repository."""
    if file == README:
        return WORK / "index.md"
    if file in HEADERS:
        return WORK / "api" / f"{file.stem}.md"
    page = WORK / file.relative_to(ROOT)
    return page if file.suffix in (".md", ".png") else page.with_name(f"{file.name}.md")


def toctree(caption: str, files: list[Path]) -> str:
    names = "\n".join(str(page_of(file).relative_to(WORK)) for file in files)
    return f"\n```{{toctree}}\n:caption: {caption}\n:hidden:\n\n{names}\n```\n"


def menu() -> str:
    rows = re.findall(r"^\| ([^|]+) \|(.*)", README.read_text().split("## Documentation")[1], re.M)
    sections = {title: [ROOT / path for path, _ in LINK.findall(cells)] for title, cells in rows}
    sections["API reference"] = HEADERS
    return "".join(toctree(title, files) for title, files in sections.items() if files)


def api_page(header: Path) -> str:
    comment = itertools.takewhile(lambda line: line[:2] == "//", header.read_text().splitlines())
    # Indented lines are examples, which Markdown wants four spaces in.
    introduction = "\n".join(re.sub(r"^ +", "    ", line[3:]) for line in comment)
    introduction = re.sub(r"docs/[\w-]+\.md", r"[](../\g<0>)", introduction)
    introduction = re.sub(r"<einloom/\w+\.h>", r"`\g<0>`", introduction)
    return f"""# {header.name}

{introduction}

```{{eval-rst}}
.. doxygenfile:: {header.name}
   :sections: {" ".join(SECTIONS)}
```
"""


def source_page(file: Path) -> str:
    language = {".cpp": "cpp", ".h": "cpp", ".py": "python", ".yml": "yaml"}.get(
        file.suffix, "text"
    )
    return f"# {file.relative_to(ROOT)}\n\n`````{language}\n{file.read_text()}`````\n"


def add(file: Path) -> None:
    """Writes the page of a file, and those of the files that it links to."""
    page = page_of(file)
    if page.exists():
        return
    page.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, page)
    if file.suffix == ".png":
        return

    def adapt(link: re.Match[str]) -> str:
        target = (file.parent / link[1]).resolve()
        if not target.is_file():
            sys.exit(f"{file.relative_to(ROOT)}: {link[1]} is not a file")
        add(target)
        return f"]({os.path.relpath(page_of(target), page.parent)}{link[2] or ''})"

    if file.suffix == ".md":
        text = LINK.sub(adapt, file.read_text())
    else:
        text = api_page(file) if file in HEADERS else source_page(file)
    # An orphan is a page that need not be in the menu.
    page.write_text(text + menu() if file == README else f"---\norphan: true\n---\n{text}")


def main() -> int:
    for folder in (SITE, WORK):
        shutil.rmtree(folder, ignore_errors=True)
    for file in (README, *HEADERS):
        add(file)
    (WORK / "conf.py").write_text(SPHINX)
    subprocess.run([TOOLS / "doxygen", "-"], input=DOXYGEN, text=True, check=True)
    options = ["--quiet", "--fail-on-warning", "--doctree-dir", str(WORK / ".doctrees")]
    return subprocess.run([TOOLS / "sphinx-build", *options, WORK, SITE], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
