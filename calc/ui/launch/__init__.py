"""What `vramplan app` runs. It has its own folder because Streamlit takes a `pages` folder beside a script as pages."""
