"""The manual's C++ examples are those that the tests compile, and its links lead somewhere."""

import re
import unittest
from pathlib import Path

PAGES = [Path("README.md"), *sorted(Path("docs").glob("*.md"))]


def squeeze(code):
    return re.sub(r"\s+", "", code)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


class DocsTest(unittest.TestCase):
    def test_examples_are_compiled(self):
        compiled = squeeze("".join(path.read_text() for path in Path("docs/snippets").glob("*.cc")))
        blocks = [
            (page, block)
            for page in PAGES
            for block in re.findall(r"```cpp\n(.*?)```", page.read_text(), re.DOTALL)
        ]
        self.assertGreater(len(blocks), 10)
        for page, block in blocks:
            for paragraph in block.split("\n\n"):
                self.assertTrue(squeeze(paragraph) in compiled, f"{page}:\n{paragraph}")

    def test_links_between_pages(self):
        for page in PAGES:
            for name, anchor in re.findall(r"\]\(([\w/]+\.md)?(?:#([\w-]+))?\)", page.read_text()):
                target = page.parent / name if name else page
                self.assertTrue(target.exists(), f"{page} links to {target}")
                self.assertTrue(not anchor or anchor in anchors(target), f"{page}: {name}#{anchor}")


if __name__ == "__main__":
    unittest.main()
