// A form whose answer follows it. Only the newest request may show its reply, or its error.

import { clearError, showError } from "./errors.js";

const TYPING_PAUSE_MS = 120;

/** `fetchAnswer(signal)` changes nothing on the page; `show(answer)` does. Returns a function that runs both. */
export function livePanel(form, fetchAnswer, show) {
  const section = form.closest("section");
  let newest = new AbortController();

  async function refresh(pause = 0) {
    newest.abort();
    const { signal } = (newest = new AbortController());
    section.setAttribute("aria-busy", "true");
    await new Promise((resolve) => setTimeout(resolve, pause));
    let failure = null;
    try {
      signal.throwIfAborted();
      const answer = await fetchAnswer(signal);
      signal.throwIfAborted();
      show(answer);
    } catch (error) {
      if (signal.aborted) return;
      failure = error;
    }
    clearError(form);
    if (failure) showError(form, failure);
    section.classList.toggle("failed", failure !== null);
    section.setAttribute("aria-busy", "false");
  }

  form.addEventListener("input", () => refresh(TYPING_PAUSE_MS));
  form.addEventListener("submit", (event) => event.preventDefault());
  return refresh;
}
