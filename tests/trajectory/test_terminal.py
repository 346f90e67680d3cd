import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mimoagent.trajectory.terminal import Piece, pieces, plain


@pytest.mark.parametrize(
    ("output", "shown"),
    [
        ("".join(f"\r{n:3}%" for n in range(101)) + "\ndone\n", "100%\ndone\n"),
        ("one\r\ntwo\r\r\nthree\r", "one\ntwo\nthree"),
        ("downloading\rdone", "doneloading"),
        ("downloading\r\x1b[Kdone", "done"),
        ("downloading\x1b[2K\x1b[1Gdone", "done"),
        ("a 1%\nb 1%\n\x1b[2A\x1b[2Ka 9%\n\x1b[2Kb 8%\n", "a 9%\nb 8%\n"),
        ("a\nb\nc\x1b[1F\x1b[Jd", "a\nd"),
        ("N\bNA\bA _\bx", "NA x"),
        ("a\x1b[3Cb", "a   b"),
        ("se\x1b[01;31m\x1b[Kar\x1b[m\x1b[Kch", "search"),
        ("\x1b[?25l\x1b]0;title\x07a\x1b(B\x1b[m\x1b[2J\x1b[Hb\a\x1b", "ab"),
    ],
)
def test_what_is_shown(output, shown):
    assert plain(output) == shown
    assert "".join(piece.text for piece in pieces(output)) == shown


@pytest.mark.parametrize(
    ("code", "style"),
    [
        ("1;31", {"color": 1, "attributes": ["bold"]}),
        ("92;44", {"color": 10, "background": 4}),
        ("38;5;208", {"color": "#ff8700"}),
        ("48;2;1;2;3", {"background": "#010203"}),
        ("38:2::1:2:3", {"color": "#010203"}),
    ],
)
def test_colours(code, style):
    assert pieces(f"\x1b[{code}mx\x1b[0my") == [Piece("x", **style), Piece("y")]


def test_a_colour_outlasts_a_return_and_a_line():
    assert pieces("\x1b[32m1%\r9%\nok") == [Piece("9%\nok", color=2)]


@pytest.mark.parametrize("end", ["\a", "\x1b\\"])
def test_links(end):
    found = pieces(f"a\x1b]8;;file:///x{end}b\x1b]8;;{end}c")
    assert found == [Piece("a"), Piece("b", link="file:///x"), Piece("c")]


_PARTS = [*"ab \n\r\b\a\x1b[];(\\01238:mKAGCJé", "\x1b[", "\x1b[K", "\x1b[31m", "\x1b]8;;", "\x1b[1K", "\r\n"]


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(_PARTS), max_size=30).map("".join))
def test_the_pieces_join_to_the_plain_text(output):
    assert "".join(piece.text for piece in pieces(output)) == plain(output)
    assert not {*"\x1b\r\b\a"} & {*plain(output)}


@pytest.mark.parametrize(
    "unit", ["\x1b]8;", "\x1b[1", "9", "x\r", "\x1b[9999Cx", "\x1b[2Kx", "\x1b[1K\bx", "\n\x1b[A\x1b[J"]
)
def test_hostile_output_costs_no_more_than_its_length(unit):
    output = "y" * 50_000 + "\b\b\x1b[" + unit * 10_000 + "m"
    began = time.process_time()
    assert sum(len(piece.text) for piece in pieces(output)) <= len(output)
    assert time.process_time() - began < 1
