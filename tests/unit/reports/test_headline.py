"""Summing an error up in one line."""

import traceback

from warlockd.model import headline


def raised(error):
    try:
        raise error
    except Exception:
        return error


def text_of(error):
    return "".join(traceback.format_exception(raised(error)))


def test_notes_and_further_lines_do_not_hide_the_exception():
    error = ValueError("declined\nby the bank")
    error.add_note("order 7")
    assert headline(text_of(error)) == "ValueError: declined"


def test_a_group_goes_by_its_own_line_or_by_what_is_left_of_it():
    text = text_of(ExceptionGroup("both", [raised(KeyError("a")), raised(OSError("b\nmore"))]))
    assert headline(text) == "ExceptionGroup: both (2 sub-exceptions)"
    assert headline(text[text.index("KeyError: ") :]) == "OSError: b"
    assert headline(text[text.index("OSError: ") :]) == "more"


def test_any_other_error_goes_by_its_last_line():
    assert [headline(text) for text in ("", "one\ntwo\n", "  +--")] == ["", "two", "  +--"]
