// The automatic layout. The main path is one straight column, with its compensations on the left.
// Every other path gets a column on the right, which it shares with paths at other heights.

const ROW_HEIGHT = 100;
const LABEL_HEIGHT = 18;
const COMPENSATION_GAP = 110;
const TRACKS_WIDTH = 56; // For the edges that run down between two columns.
const BAD_ENDS = ["Fail", "CompensationTrigger"];

// Sets x and y of each box. A state that nothing leads to goes next to its `anchor`, if it has one.
export function placeInLanes(boxes, routes, first, labelRoom) {
  const leaving = Map.groupBy(routes, (route) => route.from);
  const exits = (box) => (leaving.get(box) ?? []).filter((route) => route.kind !== "compensate");
  const owners = ownersOfCompensations(routes, first);
  const entered = new Set(routes.map((route) => route.to));
  const inFlow = boxes.filter((box) => !owners.has(box));
  const { order, onward } = withoutCycles([...(first ? [first] : []), ...inFlow.filter((box) => !entered.has(box)), ...inFlow], exits);
  for (const box of order) {
    box.row ??= (box.anchor?.row ?? -1) + 1;
    for (const { to } of onward.get(box)) to.row = Math.max(to.row ?? 0, box.row + 1);
  }
  const lanes = fillLanes(order.toSorted((a, b) => a.row - b.row), bestSuccessors(order, onward, exits), onward);

  let [x, y] = [0, 0];
  const beside = new Map([...owners].map(([compensation, owner]) => [owner, compensation]));
  const widest = (some) => Math.max(0, ...some.map((box) => box?.width ?? 0));
  for (const lane of lanes) {
    const [width, besideWidth] = [widest(lane), widest(lane.map((box) => beside.get(box)))];
    const left = x + (besideWidth && besideWidth + COMPENSATION_GAP);
    for (const box of lane) {
      box.x = left + width / 2;
      if (beside.has(box)) beside.get(box).x = x + besideWidth / 2;
    }
    x = left + width + labelRoom + TRACKS_WIDTH;
  }
  for (const [, row] of [...Map.groupBy(order, (box) => box.row)].sort(([a], [b]) => a - b)) {
    for (const box of row) box.y = y;
    y += ROW_HEIGHT + LABEL_HEIGHT * Math.max(0, ...row.map((box) => exits(box).length - 3));
  }
  for (const [compensation, owner] of owners) compensation.y = owner.y;
}

// Maps each state that only compensates to the first task that names it.
function ownersOfCompensations(routes, first) {
  const inFlow = new Set([first, ...routes.map((route) => (route.kind === "compensate" ? route.from : route.to))]);
  const owners = new Map();
  for (const { kind, from, to } of routes) if (kind === "compensate" && !inFlow.has(to) && !owners.has(to)) owners.set(to, from);
  return owners;
}

// Sorts the states topologically, those of the first root first. `onward` leaves out the edges that close a cycle.
function withoutCycles(roots, exits) {
  const [onward, open, order] = [new Map(), new Set(), []];
  function visit(box, finished) {
    if (onward.has(box)) return finished;
    open.add(box);
    onward.set(box, exits(box).filter(({ to }) => !open.has(to) && !order.includes(to)));
    for (const { to } of onward.get(box)) visit(to, finished);
    open.delete(box);
    finished.unshift(box);
    return finished;
  }
  for (const root of roots) order.push(...visit(root, []));
  return { order, onward };
}

// The way on from each state: the longest one that ends well, or else the longest. A Catch is never the way on.
function bestSuccessors(order, onward, exits) {
  const [successors, scores] = [new Map(), new Map()];
  const isUsual = (route) => route.kind !== "catch";
  for (const box of order.toReversed()) {
    const [best] = onward.get(box).filter(isUsual).map(({ to }) => to).sort((a, b) => scores.get(b) - scores.get(a));
    const endsWell = !exits(box).some(isUsual);
    successors.set(box, best);
    scores.set(box, BAD_ENDS.includes(box.type) ? 0 : best ? scores.get(best) + 1 : endsWell ? order.length : 0);
  }
  return successors;
}

function fillLanes(order, successors, onward) {
  const [lanes, spans, placed] = [[], [], new Set()];
  for (const head of order) {
    if (placed.has(head)) continue;
    const path = [];
    for (let box = head; box && !placed.has(box); box = successors.get(box)) path.push(box), placed.add(box);
    // The lane stays free above the path for the edge that comes in, and below it for the edge that joins another.
    const joined = onward.get(path.at(-1)).find((route) => route.kind === "next")?.to;
    const span = lanes.length ? [head.row - 0.5, joined ? joined.row - 1 : path.at(-1).row] : [-Infinity, Infinity];
    let lane = 0;
    while (spans[lane]?.some(([top, bottom]) => span[0] <= bottom + 0.5 && top <= span[1] + 0.5)) lane++;
    (spans[lane] ??= []).push(span);
    (lanes[lane] ??= []).push(...path);
  }
  return lanes;
}
