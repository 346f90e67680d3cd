import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent.gateway.tunnel.frames import HEADER, MAX_PAYLOAD, Frame, Kind, Ledger, Splitter
from mimoagent.gateway.tunnel.launch import language_of

numbers = st.integers(0, 2**32 - 1)
frames = st.builds(Frame, st.sampled_from(Kind), numbers, numbers, st.binary(max_size=60))


@given(st.lists(frames, max_size=8), st.integers(1, 40))
def test_frames_survive_any_chunking(sent, size):
    data, splitter = b"".join(frame.encode() for frame in sent), Splitter()
    assert [f for at in range(0, len(data), size) for f in splitter.feed(data[at : at + size])] == sent


@given(st.lists(st.tuples(st.lists(st.binary(max_size=20), max_size=4), st.integers(0, 150)), max_size=8))
def test_every_frame_arrives_once_wherever_streams_break(streams):
    ledger, sent, arrived = Ledger(), [], []
    for payloads, cut in [*streams, ([], None)]:
        ledger.confirm(len(arrived))
        ledger.rewind()
        data = ledger.take_unwritten()
        for payload in payloads:
            ledger.add(Kind.DATA, 1, payload)
            data += ledger.take_unwritten()
        sent += payloads
        arrived += [frame.payload for frame in Splitter().feed(data[:cut])]
    assert arrived == sent


def test_a_large_write_is_split():
    ledger = Ledger()
    ledger.add(Kind.DATA, 1, bytes(MAX_PAYLOAD + 1))
    assert [len(frame.payload) for frame in Splitter().feed(ledger.take_unwritten())] == [MAX_PAYLOAD, 1]


@pytest.mark.parametrize(
    "data", [b"exec failed: no such file", HEADER.pack(Kind.DATA, 1, 0, MAX_PAYLOAD + 1)]
)
def test_what_is_no_frame_is_refused(data):
    with pytest.raises(ValueError, match=r"Kind|bytes"):
        Splitter().feed(data)


def test_a_count_of_frames_that_were_never_sent_is_refused():
    with pytest.raises(ValueError, match="never sent"):
        Ledger().confirm(1)


def test_runtimes_are_told_apart_by_name():
    runtimes = [["/p/node/bin/python3.12"], ["env", "A=1", "/python/bin/node"], ["bun", "--smol"]]
    assert list(map(language_of, runtimes)) == ["py", "js", "js"]
    with pytest.raises(ValueError, match="node, bun or python"):
        language_of(["/bin/sh"])
