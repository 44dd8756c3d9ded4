"""What a page of the manual asks its reader to save and to type."""

import doctest
import re

_FILE = re.compile(r'^```\w+ title="([^"]+)"\n(.*?)^```$', re.MULTILINE | re.DOTALL)
_SESSION = re.compile(r"^```console\n(.*?)^```$", re.MULTILINE | re.DOTALL)
_COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def files_of(page):
    """The text of each block that has a title, by that title."""
    return dict(_FILE.findall(page.read_text(encoding="utf-8")))


def save_files(page, folder):
    for name, text in files_of(page).items():
        (folder / name).write_text(text, encoding="utf-8")


def commands_of(page):
    """Each line of a `console` block that begins with `$`, with the output that the page shows for it."""
    sessions = _SESSION.findall(page.read_text(encoding="utf-8"))
    return [command for session in sessions for command in _COMMAND.findall(session)]


def definitions_of(page):
    """The names that a page's examples import or define as functions, and the lists that those use."""
    names = {}
    for example in doctest.DocTestParser().get_examples(page.read_text(encoding="utf-8")):
        if re.match(r"import |def |\w+ = \[", example.source):
            exec(example.source, names)
    return names
