// Numbers as short text, and small sums over lists.

function scaled(amount, base, units) {
  let power = 0;
  while (power < units.length - 1 && amount >= base ** (power + 1) * 0.9995) power++;
  const value = amount / base ** power;
  return `${value >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[power]}`;
}

const formatBytes = (bytes) => scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]);
const formatSeconds = (seconds) => scaled(seconds * 1e9, 1000, ["ns", "µs", "ms", "s"]);
const formatCount = (count, unit = "") => (scaled(count, 1000, ["", "k", "M", "G", "T", "P"]) + unit).trim();
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

// It keeps the last `tail` characters, since the end of a name tells much, as in params['layers'][3]['w'].
function shortened(text, most, tail = most / 2) {
  const characters = [...text];
  if (characters.length <= most) return text;
  return [...characters.slice(0, most - tail - 1), "…", ...characters.slice(characters.length - tail)].join(
    "",
  );
}

const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const largest = (numbers, least = 0) => numbers.reduce((most, number) => Math.max(most, number), least);
const smallest = (numbers) => numbers.reduce((least, number) => Math.min(least, number), Infinity);
