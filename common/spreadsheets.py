"""Writing a user's text into a CSV file."""

import re


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running it as a formula. A number stays as it is."""
    is_number = re.fullmatch(r"[-+]?[\d.]+(e[-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[-+=@].", cell, re.S) and not is_number else cell
