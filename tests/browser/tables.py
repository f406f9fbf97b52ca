"""An editable table is a canvas. Its cells are reached by keyboard, and read from the copy kept for screen readers."""

from playwright.sync_api import TimeoutError, expect

from tests.support.browser import until

_ROW_PIXELS = 35


class Table:
    def __init__(self, page, key):
        self.page, self.whole = page, page.locator(f".st-key-{key} [data-testid=stDataFrame]:visible")

    def cell(self, row, column):
        return self.whole.get_by_test_id(f"glide-cell-{column + 1}-{row}")  # the first column holds the tick boxes

    def expect_names(self, *names):
        expect(self.whole.locator("td[data-testid^=glide-cell-1-]")).to_have_text(list(names))

    def _edit(self, row, column):
        expect(self.cell(row, 0)).to_be_attached()
        until(self.page, self._selects_first_cell, "the table to take the keyboard")
        for passed in range(row):
            self.page.keyboard.press("ArrowDown")
            self._wait_until_selected(passed + 1, 0)
        for passed in range(column):
            self.page.keyboard.press("ArrowRight")
            self._wait_until_selected(row, passed + 1)
        self.page.keyboard.press("Enter")

    def _selects_first_cell(self):
        """The table takes a selection only once it has noticed the pointer moving over it."""
        for x in (60, 70):
            self.whole.locator(".dvn-scroller").hover(position={"x": x, "y": 1.5 * _ROW_PIXELS})
        self.whole.get_by_test_id("data-grid-canvas").evaluate("canvas => { canvas.blur(); canvas.focus() }")
        self.page.keyboard.press("Control+Home")
        try:
            self._wait_until_selected(0, 0, timeout=1500)
        except TimeoutError:
            return False
        return True

    def _wait_until_selected(self, row, column, **options):
        self.cell(row, column).and_(self.page.locator("[aria-selected=true]")).wait_for(state="attached", **options)

    def start_typing(self, row, column, text):
        self._edit(row, column)
        editor = self.page.locator(".gdg-input")
        editor.fill(str(text))
        return editor

    def type(self, row, column, text):
        editor = self.start_typing(row, column, text)
        editor.press("Enter")
        expect(editor).to_have_count(0)

    def choose(self, row, column, option):
        self._edit(row, column)
        self.page.locator("#portal input").fill(option)
        self.page.get_by_role("option", name=option, exact=True).click()

    def _tool(self, label):
        self.whole.hover()
        self.whole.get_by_role("button", name=label).click()

    def add_row(self):
        self._tool("Add row")

    def delete_row(self, row):
        self.whole.locator(".dvn-scroller").click(position={"x": 15, "y": _ROW_PIXELS * (row + 1.5)})
        self._tool("Delete row(s)")

    def download(self):
        self.page.evaluate("delete window.showSaveFilePicker")  # a dialog of the system's, which no test can answer
        with self.page.expect_download() as started:
            self._tool("Download as CSV")
        return started.value.path().read_bytes()
