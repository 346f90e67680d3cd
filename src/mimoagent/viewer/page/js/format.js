const orDash = (form) => (value) => (value == null ? "–" : form(value));
const signed = (text) => (text.startsWith("-") ? `−${text.slice(1)}` : `+${text}`);
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

export const whole = orDash(WHOLE.format);
export const compact = orDash(COMPACT.format);
export const share = orDash((value) => `${(value * 100).toFixed(1)}%`);
export const fixed = orDash((value) => value.toFixed(3));
export const points = (value) => signed((value * 100).toFixed(1));
export const change = (value) => signed(value.toFixed(3));
export const dollars = orDash(
  (value) => `$${value >= 100 ? whole(value) : value.toFixed(value >= 1 ? 2 : 4)}`,
);
export const count = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
export const range = (interval, form) => (interval ? `${form(interval[0])} to ${form(interval[1])}` : "");
export const json = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

/** A partial reward gets as many digits as it takes not to look like a whole one. */
export const reward = orDash((value) => {
  let digits = 3;
  while (digits < 17 && !Number.isInteger(value) && Number.isInteger(Number(value.toFixed(digits)))) digits++;
  return String(Number(value.toFixed(digits)));
});

export const duration = orDash((seconds) => {
  if (seconds === 0) return "0";
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 100) return `${Number(seconds.toFixed(1))} s`;
  return seconds < 6000 ? `${Number((seconds / 60).toFixed(1))} min` : `${compact(seconds / 3600)} h`;
});

const QUIET_SECONDS = 60;

/** How long ago a record was `written`, if that is long enough to mention. */
export function silence(written) {
  const seconds = Date.now() / 1000 - written;
  return seconds > QUIET_SECONDS ? duration(seconds) : null;
}

export const OUTCOMES = {
  pass: { name: "Pass", sign: "✓" },
  fail: { name: "Fail", sign: "✕" },
  error: { name: "Error", sign: "!" },
  ungraded: { name: "Not graded", sign: "–" },
  running: { name: "In progress", sign: "…" },
  stopped: { name: "Stopped", sign: "■" },
};

export const hasResult = ({ outcome }) => outcome !== "running" && outcome !== "stopped";

export const PHASES = {
  queued: "Waiting to start",
  start: "Start",
  setup: "Set-up",
  agent: "Agent",
  model: "Model",
  waited: "Endpoint failures",
  tools: "Tools",
  grade: "Grading",
};
