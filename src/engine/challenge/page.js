// Finds N such that SHA-256("PUZZLE.N") starts with enough zero bits. Plain HTTP has no WebCrypto.
"use strict";
const main = document.querySelector("main"), button = document.querySelector("button");
const bar = document.querySelector("progress"), { puzzle, difficulty, cookie, attributes } = main.dataset;
const SLICE_MS = 50, MAX_SOLVED_A_MINUTE = 4;

const primes = [];
for (let n = 2; primes.length < 64; n++) if (primes.every(prime => n % prime)) primes.push(n);
const fraction = root => (root % 1) * 2 ** 32;
const START = Int32Array.from(primes.slice(0, 8), prime => fraction(Math.sqrt(prime)));
const ROUND = Int32Array.from(primes, prime => fraction(Math.cbrt(prime)));
const words = new Int32Array(64);
const rotate = (word, bits) => word >>> bits | word << 32 - bits;

// The first 32 bits of the hash of a text that fits one block.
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

function search(n) {
  const bits = Number(difficulty), pause = performance.now() + SLICE_MS;
  for (; n % 1024 || performance.now() < pause; n++) {
    const pass = puzzle + "." + n;
    if (Math.clz32(hash(pass)) >= bits) return finish(pass);
  }
  // The chance that it would have been found by now.
  bar.value = 1 - Math.exp(-n / 2 ** bits);
  setTimeout(search, 0, n);
}

function finish(pass) {
  bar.value = 1;
  document.cookie = `${cookie}=${pass}${attributes}`;
  const outcome = !document.cookie.includes(pass) ? "cookies" : isLooping() ? "stuck" : "done";
  document.getElementById("working").hidden = true;
  document.getElementById(outcome).hidden = false;
  // A reload keeps the URL, and for a form its method and fields. Those are sent again only when asked.
  if (outcome === "done" && main.classList.contains("read")) return location.reload();
  button.hidden = false;
  button.focus();
}

function isLooping() {
  try {
    const recent = JSON.parse(sessionStorage.nilgate ?? "[]").filter(time => time > Date.now() - 60000);
    sessionStorage.nilgate = JSON.stringify([...recent, Date.now()]);
    return recent.length >= MAX_SOLVED_A_MINUTE;
  } catch {
    return false;
  }
}

document.title = document.querySelector("h1").innerText;
button.onclick = () => location.reload();
if (puzzle) setTimeout(search, 0, 0);
else button.hidden = false;
