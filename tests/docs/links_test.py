"""The manual's links lead somewhere, and a search finds the field's terms."""

import re
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
MANUAL = sorted(SOURCE.glob("docs/*.md"))
PAGES = [*SOURCE.glob("*.md"), *SOURCE.glob("examples/**/*.md"), *MANUAL]

TERMS = [
    "batch size",
    "distributed",
    "gradient accumulation",
    "gradient checkpointing",
    "gradient clipping",
    "KV cache",
    "learning rate",
    "matmul",
    "mixed precision",
    "QLoRA",
    "sequence length",
    "warmup",
]


def prose(page: Path) -> str:
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page: Path) -> list[str]:
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link into the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    found = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


class Links(unittest.TestCase):
    def test_every_link_resolves(self) -> None:
        for page in PAGES:
            for file, anchor in links(page):
                with self.subTest(page=page.name, link=f"{file.name}#{anchor}"):
                    self.assertTrue(file.exists())
                    if anchor:
                        self.assertIn(anchor, anchors(file))

    def test_the_readme_links_to_every_page(self) -> None:
        linked = {file for file, _ in links(SOURCE / "README.md")}
        self.assertEqual([page.name for page in MANUAL if page not in linked], [])

    def test_a_search_finds_the_usual_terms(self) -> None:
        text = "".join(page.read_text() for page in MANUAL).lower()
        self.assertEqual([term for term in TERMS if term.lower() not in text], [])
