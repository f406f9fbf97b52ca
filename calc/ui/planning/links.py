"""Plans and pinned scenarios, packed into URL parameters."""

from collections.abc import Mapping
from urllib.parse import urlencode

import streamlit as st

from calc.planning.fleet.files import MAX_LINK_CHARACTERS


def publish(packed: Mapping[str, str]) -> list[str]:
    """Writes each parameter that still has room, in order, and removes the others. Gives those that had none."""
    current = st.query_params.to_dict()
    wanted = {name: value for name, value in current.items() if name not in packed}
    too_large: list[str] = []
    for name, value in packed.items():
        if value and (too_large or len(urlencode(wanted | {name: value})) > MAX_LINK_CHARACTERS):
            too_large.append(name)
        elif value:
            wanted[name] = value
    if wanted != current:
        st.query_params.from_dict(wanted)
    return too_large
