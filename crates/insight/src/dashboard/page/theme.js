// Light or dark: the system's choice, until the reader makes another.

import { byId } from "./dom.js";

const KEY = "warren-theme";
const { style } = document.documentElement;

style.colorScheme = localStorage.getItem(KEY) ?? "";
byId("theme").addEventListener("click", () => {
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  style.colorScheme = (style.colorScheme || usual) === "dark" ? "light" : "dark";
  localStorage.setItem(KEY, style.colorScheme);
});
