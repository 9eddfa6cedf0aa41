// Shows each <time> in the reader's zone, and keeps ages ticking by the server's clock, not the laptop's.
let skew = 0;

export function setClock(page) {
  const stamp = page.querySelector("meta[name=server-time]");
  const offset = stamp ? Date.parse(stamp.content) - Date.now() : 0;
  // Less than this is only the time that the page took to arrive.
  skew = Math.abs(offset) > 5000 ? offset : 0;
}

function duration(seconds) {
  const whole = Math.floor(seconds);
  if (whole < 1) return "<1 s";
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min`;
  const [size, unit, step, lesser] = whole < 86400 ? [3600, "h", 60, "min"] : [86400, "d", 3600, "h"];
  const large = Math.floor(whole / size);
  const small = Math.floor((whole % size) / step);
  return `${large} ${unit}` + (small && large < 10 ? ` ${small} ${lesser}` : "");
}

const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const today = new Intl.DateTimeFormat(undefined, clock);
const thisYear = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", ...clock });
const earlier = new Intl.DateTimeFormat(undefined, { year: "numeric", month: "short", day: "numeric", ...clock });

const styles = {
  age: (moment, now) => duration((now - moment) / 1000),
  ago: (moment, now) => (moment > now ? `in ${duration((moment - now) / 1000)}` : `${duration((now - moment) / 1000)} ago`),
  when(moment, now) {
    if (moment.toDateString() === now.toDateString()) return today.format(moment);
    return (moment.getFullYear() === now.getFullYear() ? thisYear : earlier).format(moment);
  },
};

export function showTimes(root) {
  const now = new Date(Date.now() + skew);
  for (const time of root.querySelectorAll("time[data-style]")) {
    const text = styles[time.dataset.style](new Date(time.dateTime), now);
    if (time.textContent !== text) time.textContent = text;
  }
}
