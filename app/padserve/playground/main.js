// Starts the playground.

import { refreshConvolution } from "./convolution.js";
import { byId } from "./dom.js";
import { acceptDrops } from "./drop.js";
import { refreshGateways } from "./gateway.js";
import { onKey } from "./key.js";
import { refreshModel } from "./model.js";
import { refreshPad } from "./pad.js";
import { refreshReach } from "./reach.js";
import { refreshTranslator } from "./translator.js";

const PANELS = [refreshPad, refreshTranslator, refreshReach, refreshConvolution, refreshModel, refreshGateways];

/** The panels' heights follow their answers, so the browser's own scrolling to the address's `#` misses. */
function goToFragment() {
  const target = byId(location.hash.slice(1));
  target?.scrollIntoView();
  target?.focus({ preventScroll: true });
}

async function refreshAll() {
  await Promise.all(PANELS.map((refresh) => refresh()));
  if (document.activeElement === document.body) goToFragment();
}

addEventListener("hashchange", goToFragment);
acceptDrops();
onKey(refreshAll);
refreshAll();
