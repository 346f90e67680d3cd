import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mimoagent import InputError
from mimoagent.trajectory.recorder import Recorder, read_record
from mimoagent.trajectory.storage import Folder

ANY_TEXT = st.text(st.characters()) | st.sampled_from(["\ud83d", "\u2028\r\n\0"])


@given(st.lists(st.tuples(st.booleans(), ANY_TEXT), max_size=6), st.floats(0, 1))
def test_a_record_cut_anywhere_gives_back_every_whole_message(messages, share):
    with tempfile.TemporaryDirectory() as folder:
        recorder = Recorder(Folder(Path(folder)))
        segments = [recorder.segment("main"), recorder.segment("main")]
        for second, text in messages:
            recorder.append(segments[second], {"role": "user", "content": text})
        path = Path(folder) / "record.jsonl"
        whole = read_record(path)[1]
        assert {name: vars(s) for name, s in whole.items()} == {s.name: vars(s) for s in segments}

        kept = path.read_bytes()[: int(path.stat().st_size * share)]
        path.write_bytes(kept)
        torn = read_record(path)[1]
        assert sum(len(segment.messages) for segment in torn.values()) == max(kept.count(b"\n") - 3, 0)
        assert all(s.messages == whole[name].messages[: len(s.messages)] for name, s in torn.items())


def test_a_later_segment_knows_where_it_branched_off():
    recorder = Recorder()
    main = recorder.segment()
    recorder.append(main, {"role": "user", "content": "hi"})
    later = recorder.segment(parent=main, reason="compaction")
    assert (later.name, later.parent) == ("main#2", {"segment": "main", "at": 1, "reason": "compaction"})


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "record.jsonl").write_text('{"type": "start", "format_version": 99}\n')
    with pytest.raises(InputError, match="newer mimoagent"):
        read_record(tmp_path / "record.jsonl")
