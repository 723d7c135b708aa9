"""The commands that the README and the guides show."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
GUIDES = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.S)


def commands(page, program):
    """The arguments of each command of this program in the page's `sh` blocks."""
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    found = map(shlex.split, re.split(r"\n(?=\S)", text))
    return [words[1:] for words in found if words[:1] == [program]]


def sessions(page):
    """Each command in the page's `console` blocks, with the lines that it is shown to print."""
    unwrapped = re.sub(r"\n {4,}", " ", "".join(blocks(page, "console")))
    steps = re.split(r"^\$ ", unwrapped, flags=re.M)[1:]
    return [
        (shlex.split(command), [line for line in shown if line not in ("", "…")])
        for command, *shown in map(str.splitlines, steps)
    ]
