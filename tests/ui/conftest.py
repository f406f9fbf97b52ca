import pytest

from calc.ui import answer


@pytest.fixture(autouse=True)
def no_wait_for_a_browser(monkeypatch):
    """Streamlit's test runner paints nothing, so the page need not pause for it."""
    monkeypatch.setattr(answer, "PAINT_SECONDS", 0)
