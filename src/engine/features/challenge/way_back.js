// Goes back to the history entry that the challenge page named, as KEY.LENGTH, when it left.
const RETRY_MS = 500;
const place = new URLSearchParams(location.search).get("nilgate-back"), [key, length] = place.split(".");

function show() {
  document.querySelector("main").hidden = false;
  document.title = document.querySelector("h1").innerText;
}

// Another frame's step can take this one back too, or cancel its step.
let isLeaving = false;
window.navigation?.addEventListener("navigate", () => isLeaving = true);

function goToKey() {
  if (isLeaving) return;
  navigation.traverseTo(key).committed.catch(() => {
    isLeaving = false;
    setTimeout(goToKey, RETRY_MS);
  });
}

function goBack() {
  if (!place) return show();
  setTimeout(show, 4 * RETRY_MS);
  if (key) {
    if (window.navigation?.entries().some(entry => entry.key === key)) inTurn(goToKey);
    // The site's own check went by way of another origin, which hides the entries before it.
    else location.replace(`?nilgate-back=.${Number(length) || ""}`);
  } else if (self.origin === "null") {
    // Only the sandboxed page steps by count. The site's own check may have added entries since LENGTH.
    const added = length ? history.length - length : 0;
    if (added >= 0) history.go(-1 - added);
  }
}

addEventListener("pageshow", () => setTimeout(goBack));
