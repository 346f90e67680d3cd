// The system's theme applies until the user chooses one.

const KEY = "mimoagent-theme";
const root = document.documentElement;

export function restoreTheme() {
  try {
    root.dataset.theme = localStorage.getItem(KEY) ?? "";
  } catch {
    // The browser may forbid storage.
  }
}

export function toggleTheme() {
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  try {
    localStorage.setItem(KEY, root.dataset.theme);
  } catch {
    // Then the choice lasts as long as the page.
  }
}
