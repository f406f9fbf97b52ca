from calc.ui.navigation import run_app

run_app()
