// Places the boxes of one flat graph in rows, so that its arrows point down and seldom cross.

const GAP_X = 16;
const GAP_Y = 28;
const WIRE_GAP = 12;
const SWEEPS = 4;
// In a crowded graph an arrow that skips many rows is not routed, or such arrows would fill the picture.
const CROWDED = 48;
const MOST_ROWS_SKIPPED = 5;

// Each cell has a `width`, a `height` and an `order`, and may be pinned to the top or the bottom by `pin`.
// Each link has `from` and `to`, and the offsets from their centres at which it leaves and arrives.
// Cells get an `x`, of the centre, and a `y`. A link that is not far gets the cells that it passes, as `way`.
function arrange(cells, links) {
  const rows = assignRows(cells, links);
  addAlternatives(rows, links, cells.length > CROWDED);
  orderRows(rows);
  placeAcross(rows);
  const all = rows.flat();
  const left = smallest(all.map((cell) => cell.x - cell.width / 2));
  let y = 0;
  for (const row of rows) {
    const height = largest(row.map((cell) => cell.height));
    for (const cell of row) Object.assign(cell, { x: cell.x - left, y, rowBottom: y + height });
    const reach = largest(
      row.flatMap((cell) => cell.below.map(({ other }) => Math.abs(other.x - left - cell.x))),
    );
    y += height + (row[0].pin ? GAP_Y * 0.7 : GAP_Y) + Math.min(reach / 12, GAP_Y);
  }
  return {
    width: largest(all.map((cell) => cell.x + cell.width / 2)),
    height: rows.at(-1)?.[0].rowBottom ?? 0,
  };
}

// Grouping an early phase by kernel can make cycles. The arrows that go against `order` close them.
function assignRows(cells, links) {
  const sorted = [...cells].sort((a, b) => a.order - b.order);
  for (const cell of cells) Object.assign(cell, { row: 0, sources: [], targets: [], above: [], below: [] });
  for (const { from, to } of links.filter((link) => link.from.order < link.to.order)) {
    if (!from.pin) to.sources.push(from);
    if (!to.pin) from.targets.push(to);
  }
  const free = sorted.filter((cell) => !cell.pin);
  for (const cell of free) cell.row = largest(cell.sources.map((source) => source.row)) + 1;
  for (const cell of free.reverse()) {
    const isBetterLate = cell.targets.length && cell.sources.length <= cell.targets.length;
    if (isBetterLate) cell.row = smallest(cell.targets.map((target) => target.row)) - 1;
  }
  const bottom = largest(cells.map((cell) => cell.row)) + 1;
  const byRow = [];
  for (const cell of sorted) (byRow[cell.pin === "bottom" ? bottom : cell.row] ??= []).push(cell);
  const rows = byRow.filter(Boolean);
  rows.forEach((row, number) => row.forEach((cell) => (cell.row = number)));
  return rows;
}

// An arrow takes a thin cell in each row that it passes. Those that leave one place share them.
function addAlternatives(rows, links, isCrowded) {
  const join = (upper, leaves, lower, arrives) => {
    upper.below.push({ other: lower, shift: arrives - leaves });
    lower.above.push({ other: upper, shift: leaves - arrives });
  };
  for (const link of links) {
    const { from, to } = link;
    const skipped = to.row - from.row - 1;
    if (skipped < 0 || (isCrowded && skipped > MOST_ROWS_SKIPPED)) continue;
    const trunk = ((from.trunks ??= {})[link.leaves] ??= []);
    while (trunk.length < skipped) {
      const cell = { width: 0, height: 0, above: [], below: [] };
      join(trunk.at(-1) ?? from, trunk.length ? 0 : link.leaves, cell, 0);
      trunk.push(cell);
      rows[from.row + trunk.length].push(cell);
    }
    link.way = trunk.slice(0, skipped);
    join(link.way.at(-1) ?? from, skipped ? 0 : link.leaves, to, link.arrives);
  }
}

const gapBetween = (a, b) => (a.width + b.width) / 2 + (a.width && b.width ? GAP_X : WIRE_GAP);

function wantedX(cell, neighbours) {
  return neighbours.length
    ? sum(neighbours.map(({ other, shift }) => other.x + shift)) / neighbours.length
    : cell.x;
}

function orderRows(rows) {
  const pack = (row) => {
    row.forEach((cell, at) => (cell.x = at ? row[at - 1].x + gapBetween(row[at - 1], cell) : 0));
    const middle = row.at(-1).x / 2;
    for (const cell of row) cell.x -= middle;
  };
  rows.forEach(pack);
  for (let sweep = 0; sweep <= 2 * SWEEPS; sweep++) {
    const side = sweep % 2 ? "below" : "above";
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      for (const cell of row) cell.wanted = wantedX(cell, cell[side]);
      pack(row.sort((a, b) => a.wanted - b.wanted));
    }
  }
}

function placeAcross(rows) {
  for (let sweep = 0; sweep < 4 * SWEEPS; sweep++) {
    for (const row of sweep % 2 ? [...rows].reverse() : rows) {
      for (const cell of row) cell.wanted = wantedX(cell, [...cell.above, ...cell.below]);
      settle(row);
    }
  }
}

// Moves a row's cells as near to where they are wanted as their order allows. Those that collide move as one.
function settle(row) {
  const blocks = [];
  let offset = 0;
  for (const [at, cell] of row.entries()) {
    cell.offset = offset += at ? gapBetween(row[at - 1], cell) : 0;
    let block = { count: 1, total: cell.wanted - offset };
    while (blocks.length && blocks.at(-1).total / blocks.at(-1).count > block.total / block.count) {
      const before = blocks.pop();
      block = { count: before.count + block.count, total: before.total + block.total };
    }
    blocks.push(block);
  }
  let at = 0;
  for (const { count, total } of blocks) {
    for (const cell of row.slice(at, (at += count))) cell.x = total / count + cell.offset;
  }
}
