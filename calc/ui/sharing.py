"""Share on the Hub: a preview of the post, and the click that sends it."""

import streamlit as st

from calc.errors import InputError
from calc.models.hub import Repo
from calc.report.size import post_text
from calc.sizing.result import SizeResult
from calc.sizing.sharing import TITLE, can_post, existing_post, publish
from calc.ui.model_picker import token_field
from calc.ui.text import escaped, show_error


def share_on_the_hub(result: SizeResult) -> None:
    """The Hub is asked nothing until the section is opened."""
    section = st.expander("Share on the Hub", key="size.share", on_change="rerun")
    if not section.open:
        return
    with section:
        if result.repo is None:
            st.caption("Only a model on the Hub has discussions to post in. Pick it by its Hub id.")
            return
        text = post_text(result)
        st.caption(escaped(f'This would be posted in the discussions of {result.repo.id}, as "{TITLE}":'))
        with st.container(border=True):
            st.markdown(text)
        try:
            _posting(result.repo, text)
        except InputError as error:
            show_error(error)


def _posting(repo: Repo, text: str) -> None:
    # Only the last answer is kept, so that a rerun doesn't ask the Hub again.
    asked, link = st.session_state.get("size.share.post", (None, None))
    token_field("Your Hub token (it must be able to write)", "size.share.token")
    if asked != repo:
        link = existing_post(repo)
        st.session_state["size.share.post"] = repo, link
    if link:
        st.info("A post with this model's memory requirements is already there.", icon=":material/info:")
    elif st.button("Post in my name", type="primary", disabled=not can_post()):
        link = publish(repo, text)
        st.session_state["size.share.post"] = repo, link
        st.success("Posted.", icon=":material/check_circle:")
    if link:
        st.link_button("Open the discussion", link)
