import { startControls } from "./controls.js";
import { startLive } from "./live.js";
import { setClock, showTimes } from "./time.js";

setClock(document);
showTimes(document);
setInterval(() => document.hidden || showTimes(document), 1000);
document.addEventListener("htmx:afterSwap", () => showTimes(document));
startControls();
startLive();
