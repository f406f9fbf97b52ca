"""The yardstick: a Streamlit page with the training page's number of metrics and charts, and nothing behind them."""

import time

import plotly.graph_objects as go
import streamlit as st

PAINT_SECONDS = 0.12  # as in calc/ui/answer.py, which this page must not import

size = st.sidebar.number_input("Microbatch size", 1, 65_536)
for column, label in zip(st.columns(9), ("GPU total", *"ABCDEFGH"), strict=True):
    column.metric(label, size)
time.sleep(PAINT_SECONDS)
for index in range(4):
    st.plotly_chart(go.Figure(go.Bar(y=[size, index, 3]), {"height": 250}), key=f"chart{index}")
