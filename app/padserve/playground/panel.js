// A form whose answer follows it. Only the newest request may show its reply or its error, and until it does, the
// old answer is marked as out of date and cannot be copied or saved.

import { html } from "./dom.js";
import { clearError, OutageError, showError } from "./errors.js";
import { remember } from "./forms.js";

const TYPING_PAUSE_MS = 120;
/** A poll that takes longer than this puts the last answer in doubt. */
const POLL_PATIENCE_MS = 5000;
/** Longer than after an answer, since the server logs each refusal. */
const FAILED_POLL_PAUSE_MS = 2500;
/** So that a request which a healthy server never answers is not sent for ever. */
const MOST_RETRIES = 3;

/** The panel that polls tells the others here each time that the server answers. */
const heartbeat = new EventTarget();

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/**
 * `fetchAnswer(signal)` changes nothing on the page; `show(answer)` does. Returns a function that runs both.
 * With `pollMs`, they go on running, with that pause after each answer.
 */
export function livePanel(form, fetchAnswer, show, pollMs) {
  const section = form.closest("section");
  const stateText = html("span", { role: "status" });
  // Even while it is hidden, this button is what lets Enter submit the form.
  const again = html("button", { form: form.id }, "Try again");
  section.querySelector(".answer").before(html("p", { class: "state" }, stateText, again));
  let newest = new AbortController();

  function setState(state, text = "") {
    section.dataset.state = state;
    section.setAttribute("aria-busy", state === "busy");
    if (stateText.textContent !== text) stateText.textContent = text;
    for (const button of section.querySelectorAll(".answer button")) button.disabled = state !== "current";
  }

  async function refresh({ wait = 0, retries = 0, isPoll = false } = {}) {
    newest.abort();
    const { signal } = (newest = new AbortController());
    const markBusy = () => setState("busy", "Waiting for the server…");
    const patience = isPoll ? setTimeout(markBusy, POLL_PATIENCE_MS) : markBusy();
    await pause(wait);
    try {
      signal.throwIfAborted();
      const answer = await fetchAnswer(signal);
      signal.throwIfAborted();
      clearError(form);
      show(answer);
      setState("current");
      if (pollMs) heartbeat.dispatchEvent(new Event("answer"));
    } catch (error) {
      if (signal.aborted) return;
      const isOutage = error instanceof OutageError;
      clearError(form);
      setState(isOutage ? "outage" : "refused", showError(form, error));
      const retry = () => refresh({ retries: retries + 1 });
      if (isOutage && retries < MOST_RETRIES) heartbeat.addEventListener("answer", retry, { signal });
    } finally {
      clearTimeout(patience);
    }
    // A tab that is out of sight gets no frames, and so asks for nothing.
    const poll = () => requestAnimationFrame(() => signal.aborted || refresh({ isPoll: true }));
    if (pollMs) setTimeout(poll, section.dataset.state === "current" ? pollMs : FAILED_POLL_PAUSE_MS);
  }

  remember(form);
  form.addEventListener("input", () => refresh({ wait: TYPING_PAUSE_MS }));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    refresh();
  });
  return refresh;
}
