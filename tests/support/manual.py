"""The manual's pages and their samples of code."""

import re

from support.server import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_ADDRESS = re.compile(r"[\w.:/-]+:7410|unix:/[\w./]+")


def samples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def sample(page, language, words):
    """The only one on the page that has `words`."""
    [found] = [text for text in samples(ROOT / page, language) if words in text]
    return found


def readdressed(text, stand_ins):
    """Fails for an address that has no stand-in, so that a test reaches only its own servers."""
    return _ADDRESS.sub(lambda address: stand_ins[address[0]], text)
