"use strict";
// Runs `step`, which leaves this document. The frames of a page share one history, and a step by one restarts
// the requests of the others, so they take turns. A turn ends with its document, or when the next tires of waiting.
function inTurn(step) {
  const MAX_WAIT_MS = 10000;
  if (top === self || !navigator.locks) return step();
  const hold = () => new Promise(() => step());
  navigator.locks.request("nilgate", { signal: AbortSignal.timeout?.(MAX_WAIT_MS) }, hold).catch(step);
}
