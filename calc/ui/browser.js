// What only the browser can tell: what the visitor did, what a double click is, and that an entry is yet to be sent.
if (!window.vramplanLoaded) {
  window.vramplanLoaded = true;

  // Streamlit makes a history entry for each URL that it writes. Opening a page writes two, of which the first is the
  // bare address, or the new page's parameters under the old page's path. Here one action makes one entry.
  let acted = false;
  for (const type of ["pointerdown", "click", "keydown", "input", "drop"]) {
    window.addEventListener(type, () => (acted = true), true);
  }
  const pushState = history.pushState.bind(history);
  history.pushState = (...entry) => {
    if (acted) pushState(...entry);
    else history.replaceState(...entry);
    acted = false;
  };

  // The page is redrawn between the two clicks, and the second would press whichever button is then under the pointer.
  window.addEventListener("click", (event) => {
    if (event.detail === 2 && event.target.closest?.("[data-testid=stButton]")) event.stopPropagation();
  }, true);

  // A click on a download also ends the edit of a cell or a box, and the file on offer is still the one from before
  // that edit. So the click waits until the button has been drawn again. A table takes 150 ms to report an edit.
  const DOWNLOAD = "[data-testid=stDownloadButton] button";
  const SETTLED_MS = 400, RECENT_MS = 1000, POLL_MS = 40;
  const waiting = new Set();
  let editedAt = -Infinity;
  for (const type of ["pointerdown", "keydown"]) {
    window.addEventListener(type, () => {
      if (document.activeElement?.matches("input, textarea")) editedAt = performance.now();
    }, true);
  }
  const scriptState = () => document.querySelector("[data-testid=stApp]")?.dataset.testScriptState;
  const labelOf = (button) => button.querySelector("p")?.textContent;
  const isCurrent = (button) => scriptState() !== "rerunRequested" && !button.closest("[data-stale=true]");

  function downloadWhenCurrent(label) {
    let unsettledAt = performance.now();
    waiting.add(label);
    const timer = setInterval(() => {
      const button = [...document.querySelectorAll(DOWNLOAD)].find((it) => it.offsetParent && labelOf(it) === label);
      if (button ? !isCurrent(button) : scriptState() !== "notRunning") unsettledAt = performance.now();
      if (performance.now() - unsettledAt < SETTLED_MS) return;
      clearInterval(timer);
      waiting.delete(label);
      button?.click();
    }, POLL_MS);
  }

  window.addEventListener("click", (event) => {
    const button = event.isTrusted && event.target.closest?.(DOWNLOAD);
    if (!button) return;
    const isWaiting = waiting.has(labelOf(button));
    if (!isWaiting && isCurrent(button) && performance.now() - editedAt > RECENT_MS) return;
    event.stopPropagation();
    if (!isWaiting) downloadWhenCurrent(labelOf(button));
  }, true);
}
