// Starts the playground.

import { refreshConvolution } from "./convolution.js";
import { acceptDrops } from "./drop.js";
import { refreshGateways } from "./gateway.js";
import { onKey } from "./key.js";
import { refreshModel } from "./model.js";
import { refreshPad } from "./pad.js";
import { refreshReach } from "./reach.js";
import { refreshTranslator } from "./translator.js";

const PANELS = [refreshPad, refreshTranslator, refreshReach, refreshConvolution, refreshModel, refreshGateways];

function refreshAll() {
  for (const refresh of PANELS) refresh();
}

acceptDrops();
onKey(refreshAll);
refreshAll();
