from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from mimoagent.environments.framing import Frame

NONCE = "0123456789abcdef" * 2
# Everything that looks like framing but for the whole nonce.
outputs = st.lists(
    st.binary(max_size=40)
    | st.sampled_from([NONCE[:-1].encode(), NONCE[1:].encode(), b">0 0\n", b"<", b"\n"])
).map(b"".join)
outputs = outputs.filter(lambda data: NONCE.encode() not in data)
cuts = st.lists(st.integers(0, 400))


def fed(wire, cuts, limit=10_000, announced=True):
    frame = Frame(limit, announced=announced)
    frame.nonce = NONCE
    for start, stop in pairwise([0, *sorted(cuts), None]):
        frame.feed(wire[start:stop])
    return frame


@given(outputs, outputs, outputs, st.integers(0, 255), st.booleans(), st.booleans(), cuts, st.integers(0, 99))
def test_a_frame_is_found_however_the_stream_is_cut(
    before, output, after, status, new, announced, cuts, limit
):
    start = before + f"{NONCE}<".encode() if announced else b""
    frame = fed(start + output + f"{NONCE}>{status} {new:d}\n".encode() + after, cuts, limit, announced)
    result, half = frame.result("timeout"), limit // 2
    assert (result.returncode, result.reason, frame.left_processes) == (status, "ok", new)
    assert result.data == (output if len(output) <= limit else output[:half] + output[len(output) - half :])
    assert len(result.data) + result.omitted == len(output)


@given(outputs, cuts, st.sampled_from(["", f"{NONCE}>", f"{NONCE}>12", f"{NONCE}>0 0"]))
def test_an_unfinished_frame_gives_the_output_so_far_and_no_status(output, cuts, torn):
    result = fed(f"{NONCE}<".encode() + output + torn.encode(), cuts).result("stream_lost")
    assert (result.data, result.returncode, result.reason) == (output, None, "stream_lost")


@given(outputs, cuts)
def test_nothing_before_the_start_is_output(noise, cuts):
    result = fed(noise + f"{NONCE}>0 0\n".encode(), cuts).result("timeout")
    assert (result.data, result.returncode) == (b"", None)
