from hypothesis import given
from hypothesis import strategies as st

from mimoagent.environments.remote.notes import Notes

OUTPUT = st.lists(
    st.sampled_from([b"\x1e", b"\x1etok", b"token ", b"\n", b"\0", b"x" * 150]).map(lambda b: b + b".")
)


@given(st.lists(OUTPUT.map(b"".join), min_size=1), st.integers(1, 200))
def test_notes_come_out_wherever_the_stream_is_split(outputs, size):
    notes, stream, wanted = Notes("token"), b"", []
    for number, output in enumerate(outputs):
        stream += output + notes.encode(f"fed {number} 12")
        wanted.append((("fed", number, 12), len(stream)))
    pieces = [notes.split(stream[start : start + size]) for start in range(0, len(stream), size)]
    assert b"".join(output for output, _ in pieces) == b"".join(outputs)
    assert [note for _, found in pieces for note in found] == wanted
    assert notes.position == len(stream)
