"""A MkDocs hook that puts every verb's help into the reference."""

import contextlib
import io

from twinlens.cli import main
from twinlens.verbs import VERBS

MARKER = "<!-- every verb's help -->"


def help_of(verb: str) -> str:
    text = io.StringIO()
    with contextlib.redirect_stdout(text), contextlib.suppress(SystemExit):
        main([verb, "--help"])
    return f"### {verb}\n\n```text\n{text.getvalue()}```\n"


def on_page_markdown(markdown: str, **_: object) -> str:
    if MARKER not in markdown:
        return markdown
    return markdown.replace(MARKER, "\n".join(map(help_of, VERBS)))
