import pytest


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path, no_model_settings):
    monkeypatch.setenv("MIMOAGENT_CACHE_DIR", str(tmp_path / "cache"))
