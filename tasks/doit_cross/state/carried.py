"""The place of the files that a test archive carries from outside the builder's checkout."""

from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import StrPath


def carried_folder(root: StrPath) -> str:
    """Return the folder that has each outside file at the path that it had on the builder."""
    return f"{root}/{STATE_FOLDER}/carried"


def as_on_builder(text: str, root: StrPath) -> str:
    """Return a text with each carried file under its first name, so that both machines give a test the same keys."""
    return text.replace(carried_folder(root), "")
