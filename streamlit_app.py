"""The dashboard: `streamlit run streamlit_app.py`."""

from calc.ui.navigation import run_app

run_app()
