import pytest


@pytest.fixture(autouse=True)
def own_ledger(monkeypatch, tmp_path):
    """Keep every test out of the user's real ledger."""
    path = tmp_path / "ledger.chary"
    monkeypatch.setenv("CHARY_COVERT_LEDGER", str(path))
    return path
