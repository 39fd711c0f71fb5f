// Shows the time on the reader's own clock.
const time = document.querySelector("time");
if (time?.dateTime) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" };
  const minute = new Date(Math.ceil(Date.parse(time.dateTime) / 60000) * 60000);
  time.textContent = `(${minute.toLocaleString(navigator.language, style)})`;
}
