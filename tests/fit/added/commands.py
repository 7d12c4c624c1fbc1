"""Runs the commands of a JSON list in one process, and prints each one's status and words."""

import contextlib
import io
import json
import shutil
import sys

from twinlens.cli import main

found = []
for number, words in enumerate(json.loads(sys.argv[1])):
    with contextlib.redirect_stdout(text := io.StringIO()), contextlib.redirect_stderr(text):
        try:
            status = main(words)
        except SystemExit as leaving:
            status = leaving.code
    found.append([status, text.getvalue()])
    with contextlib.suppress(FileNotFoundError):
        shutil.copytree("run", f"after-{number}")
print(json.dumps(found))
