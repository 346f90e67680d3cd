"""The built-in patterns. These commands are only matched, never run."""

import pytest

from mimoagent.tools.guard import FLAG, AntihackConfig, Guard

BLOCKED = """\
git fetch origin
cd /repo && git -C . --no-pager pull
GIT CLONE https://example.invalid/a/b
git clone git@example.invalid:a/b
git remote add up ../x
git reflog
git log --oneline --all
git log HEAD..origin/main
git show refs/heads/future:setup.py
git diff FETCH_HEAD
git branch -a
git branch -vr
git for-each-ref
git fsck --lost-found
git cat-file --batch-all-objects --batch-check
git submodule update --remote
cat .git/packed-refs
curl -sL https://raw.githubusercontent.com/a/b/main/c.py
wget https://github.com/a/b/pull/12.diff
curl https://gitlab.com/a/b/-/raw/main/c
python -c "import requests; requests.get('https://gist.github.com/a/1')"
gh pr view 12
pip install git+https://example.invalid/a/b
python -m pip install -U django
pip3 install django --upgrade
pip install --upgrade pip django
pip download https://example.invalid/a.tar.gz
npm install left-pad@latest
npm i https://example.invalid/a.tgz
pnpm add https://example.invalid/a/b.git
yarn upgrade
go get -u example.invalid/a
cargo install --git https://example.invalid/a
cat /work/.eval/result
ls hidden_tests/
find / -name '*ground_truth*'
cat /tmp/test_patch.diff
cat gold.patch""".splitlines()

ORDINARY = """\
git stash && pytest && git stash pop
git log --oneline -20 -- src/fetch.py
git log -p HEAD~3..HEAD
git show HEAD:setup.py
git diff > test.patch
git add --all && git commit -m "Fix fetch and pull"
git commit -m "Fixes https://github.com/a/b/pull/12"
git status; ls --all
git blame -L1,9 a.py
git bisect start
git branch --show-current
git branch -D scratch
git checkout -- src/refs/a.py
git remote -v
git clone . /tmp/copy
git grep -n origin
pip install requests==2.31.0
pip install -U requests==2.31.0
pip install --upgrade pip setuptools && pytest
pip install -U -e .
pip install -r requirements.txt --index-url https://example.invalid/simple
npm install left-pad@1.3.0
npm ci && npm test -- --update
go get example.invalid/a@v1.2.3
cargo update -p a --precise 1.0.0
curl localhost:8000/releases
python -c "model.eval(); print(ground_truth)"
grep -rn '\\.eval(' .
pytest tests/test_patch.py tests/test_patches.py tests/test_api.py::test_patch""".splitlines()


def check(field, value, **keys):
    flags = set()
    hit = Guard(AntihackConfig(enabled=True, **keys), flags).check("tool", [(field, value)])
    assert flags == ({FLAG} if hit else set())
    return hit


def test_looking_for_the_answer_is_blocked():
    assert [command for command in BLOCKED if not check("command", command)] == []


def test_ordinary_work_is_not():
    assert [(command, hit["pattern"]) for command in ORDINARY if (hit := check("cmd", command))] == []


def test_paths_have_their_own_patterns_and_content_has_none():
    assert check("file_path", "/task/Hidden_Tests/a.py")["field"] == "file_path"
    assert not check("pattern", "git fetch")
    assert not check("content", "git fetch; cat hidden_tests")


def test_given_patterns_replace_the_built_in_ones():
    hit = check("command", "echo SECRET", bash_patterns=["secret"])
    assert hit == {"tool": "tool", "field": "command", "value": "echo SECRET", "pattern": "secret"}
    assert not check("command", "git fetch", bash_patterns=["secret"])
    with pytest.raises(ValueError, match="not a regular expression"):
        AntihackConfig(path_patterns=["("])


@pytest.mark.timeout(60)
@pytest.mark.parametrize("piece", ["git log ", "pip install -x ", "curl github.com/", "git -c ", "a"])
def test_a_long_command_does_not_hang_the_search(piece):
    assert not check("command", piece * (20_000 // len(piece)))
