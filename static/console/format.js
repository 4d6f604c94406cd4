// Quantities and times as people read them.

const FACTORS = { m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15 };
const BINARY = ["Ki", "Mi", "Gi", "Ti", "Pi"];

export function amount(quantity = "0") {
  const suffix = quantity.replace(/^[\d.]+/, "");
  return parseFloat(quantity) * (FACTORS[suffix] ?? 1024 ** (BINARY.indexOf(suffix) + 1));
}

export function bytes(count) {
  return count >= 2 ** 30 ? `${(count / 2 ** 30).toFixed(1)} GiB` : `${Math.round(count / 2 ** 20)} MiB`;
}

export function duration(milliseconds) {
  const seconds = Math.max(0, milliseconds / 1000);
  const [unit, length] = [["d", 86400], ["h", 3600], ["m", 60]].find((it) => seconds >= 2 * it[1]) ?? ["s", 1];
  return `${Math.floor(seconds / length)}${unit}`;
}
