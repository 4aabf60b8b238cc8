// A form whose answer follows it. Only the newest request may show its reply or its error, and until it does, the
// old answer is marked as out of date and cannot be copied or saved.

import { get } from "./api.js";
import { html } from "./dom.js";
import { clearError, OutageError, showError } from "./errors.js";
import { remember } from "./forms.js";

const TYPING_PAUSE_MS = 120;
const PROBE_PAUSE_MS = 1500;
/** So that a request which a healthy server never answers is not sent for ever. */
const MOST_RETRIES = 3;

const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

async function serverIsBack(signal) {
  const isReady = () => get("health/ready", signal).then(Boolean, () => false);
  do await pause(PROBE_PAUSE_MS);
  while (!signal.aborted && !(await isReady()));
  return !signal.aborted;
}

/** `fetchAnswer(signal)` changes nothing on the page; `show(answer)` does. Returns a function that runs both. */
export function livePanel(form, fetchAnswer, show) {
  const section = form.closest("section");
  const stateText = html("span", { role: "status" });
  // Even while it is hidden, this button is what lets Enter submit the form.
  const again = html("button", { form: form.id }, "Try again");
  section.querySelector(".answer").before(html("p", { class: "state" }, stateText, again));
  let newest = new AbortController();

  function setState(state, text = "") {
    section.dataset.state = state;
    section.setAttribute("aria-busy", state === "busy");
    stateText.textContent = text;
    for (const button of section.querySelectorAll(".answer button")) button.disabled = state !== "current";
  }

  async function refresh({ wait = 0, retries = 0 } = {}) {
    newest.abort();
    const { signal } = (newest = new AbortController());
    setState("busy", "Waiting for the server…");
    await pause(wait);
    try {
      signal.throwIfAborted();
      const answer = await fetchAnswer(signal);
      signal.throwIfAborted();
      clearError(form);
      show(answer);
      setState("current");
    } catch (error) {
      if (signal.aborted) return;
      const isOutage = error instanceof OutageError;
      clearError(form);
      setState(isOutage ? "outage" : "refused", showError(form, error));
      if (isOutage && retries < MOST_RETRIES && (await serverIsBack(signal))) refresh({ retries: retries + 1 });
    }
  }

  remember(form);
  form.addEventListener("input", () => refresh({ wait: TYPING_PAUSE_MS }));
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    refresh();
  });
  return refresh;
}
