// Earns a pass, then has the browser repeat the challenged request as its first sender's.
const main = document.querySelector("main"), button = document.querySelector("button");
const bar = document.querySelector("progress"), link = document.getElementById("check");
const { puzzle, difficulty, cookie, seconds } = main.dataset;
const SLICE_MS = 50, MAX_RETURNS_A_MINUTE = 4;
const is = kind => main.classList.contains(kind), isRead = is("read"), isFramed = top !== self;
const arrival = performance.getEntriesByType("navigation")[0]?.type;
const isRepeat = arrival === "reload" || arrival === "back_forward";
// A reload or a redirect makes this site the request's sender. See sender.rs for why "user" is not enough.
const isOwn = is("own") || is("user") && arrival !== "back_forward";
// Names this history entry. With none, the way back is sandboxed, which WebKit needs. See way_back.rs.
const key = navigator.vendor.startsWith("Apple") && !isFramed ? "" : window.navigation?.currentEntry?.key ?? "";
const oldPasses = passes();

const primes = [];
for (let n = 2; primes.length < 64; n++) if (primes.every(prime => n % prime)) primes.push(n);
const fraction = root => (root % 1) * 2 ** 32;
const START = Int32Array.from(primes.slice(0, 8), prime => fraction(Math.sqrt(prime)));
const ROUND = Int32Array.from(primes, prime => fraction(Math.cbrt(prime)));
const words = new Int32Array(64);
const rotate = (word, bits) => word >>> bits | word << 32 - bits;

// The first 32 bits of the hash of a text that fits one block. Plain HTTP has no WebCrypto.
function hash(text) {
  words.fill(0, 0, 15);
  for (let i = 0; i <= text.length; i++) words[i >> 2] |= (i < text.length ? text.charCodeAt(i) : 128) << 24 - i % 4 * 8;
  words[15] = text.length * 8;
  let a = START[0], b = START[1], c = START[2], d = START[3], e = START[4], f = START[5], g = START[6], h = START[7];
  for (let i = 0; i < 64; i++) {
    if (i > 15) {
      const x = words[i - 15], y = words[i - 2];
      words[i] = words[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >>> 3) + words[i - 7] + (rotate(y, 17) ^ rotate(y, 19) ^ y >>> 10);
    }
    const sum = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + (e & f ^ ~e & g) + ROUND[i] + words[i] | 0;
    const mix = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + (a & b ^ a & c ^ b & c) | 0;
    h = g; g = f; f = e; e = d + sum | 0; d = c; c = b; b = a; a = sum + mix | 0;
  }
  return a + START[0];
}

// Finds N such that SHA-256("PUZZLE.N") starts with enough zero bits.
function search(n) {
  // Another tab or frame has earned a pass. One serves all, and an address may use only so many.
  if (passes().some(pass => !oldPasses.includes(pass))) return finish();
  const bits = Number(difficulty), pause = performance.now() + SLICE_MS;
  for (; n % 1024 || performance.now() < pause; n++) {
    const pass = puzzle + "." + n;
    if (Math.clz32(hash(pass)) >= bits) return keep(pass) ? finish() : stop(isFramed ? "framed" : "cookies");
  }
  // The chance that it would have been found by now.
  bar.value = 1 - Math.exp(-n / 2 ** bits);
  setTimeout(search, 0, n);
}

function passes() {
  try {
    return document.cookie.split("; ").filter(pair => pair.startsWith(cookie + "="));
  } catch {
    // A sandboxed frame has no cookies.
    return [];
  }
}

// Returns whether the browser holds a new pass. It may be another frame's, written just after this one.
function keep(pass) {
  // As in mod.rs. The browser takes the first only in a secure context.
  return ["; SameSite=None; Secure; Partitioned", ""].some(scope => {
    try {
      document.cookie = `${cookie}=${pass}; Max-Age=${seconds}; Path=/${scope}`;
    } catch {
      return false;
    }
    return passes().some(held => !oldPasses.includes(held));
  });
}

function finish() {
  if (isLooping()) return stop("stuck");
  // A form is sent again only when its user asks.
  if (!isRead) return stop("done");
  show("done");
  repeat();
}

function show(outcome) {
  bar.value = 1;
  for (const line of document.querySelectorAll("[role=status] p")) line.hidden = line.id !== outcome;
}

// Leaves the next step to the user. Another site's form gets no button, as nothing here can repeat it as it was.
function stop(outcome) {
  show(outcome);
  button.hidden = !isRead && !isOwn;
  if (!isFramed) button.focus();
}

// Going back to the request repeats it most exactly. The site's own is reloaded if it is a form, which browsers
// do not go back to; in a frame, which shares its page's history; and where a sandbox would cost it cookies.
function repeat() {
  if (isOwn && (!isRead || isFramed || !key)) location.reload();
  else if (isRead) leave(() => `${location.origin}${location.pathname}?nilgate-back=${key}.`);
}

function goToCheck(event) {
  event?.preventDefault();
  if (isOwn && !key) location.replace(link.dataset.direct);
  // The link ends with the way back, escaped as the value of `return`.
  else leave(length => `${link.href}%3D${key}.${length}`);
}

// Keeps this request's history entry as it is, for way_back.js to return to, and goes on in a new one.
function leave(address) {
  inTurn(() => {
    // Another frame's step can land on the new entry, which is this site's own, so it must not have this URL.
    history.pushState(null, "", `?nilgate-back=${key}`);
    location.replace(address(history.length));
  });
}

function isLooping() {
  if (!isRepeat) return false;
  try {
    const name = "nilgate " + location.href;
    const recent = JSON.parse(sessionStorage[name] ?? "[]").filter(time => time > Date.now() - 60000);
    sessionStorage[name] = JSON.stringify([...recent, Date.now()]);
    return recent.length >= MAX_RETURNS_A_MINUTE;
  } catch {
    // With nowhere to count, one return is the most.
    return true;
  }
}

function start() {
  if (puzzle) return search(0);
  if (!isRead) return stop(null);
  link.onclick = goToCheck;
  // Whoever has come back here from the check is not sent to it again unasked.
  if (arrival !== "back_forward") goToCheck();
}

document.title = document.querySelector("h1").innerText;
button.onclick = repeat;
// A page that is loaded ahead of its visit has no history yet.
if (document.prerendering) document.addEventListener("prerenderingchange", start);
else addEventListener("load", () => setTimeout(start));
