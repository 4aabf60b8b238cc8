// Starts the playground.

import { onKey } from "./api.js";
import { refreshConv, refreshReach } from "./calculators.js";
import { acceptDrops } from "./drop.js";
import { refreshModel } from "./model.js";
import { refreshPad } from "./pad.js";

function refreshAll() {
  for (const refresh of [refreshPad, refreshReach, refreshConv, refreshModel]) refresh();
}

acceptDrops();
onKey(refreshAll);
refreshAll();
