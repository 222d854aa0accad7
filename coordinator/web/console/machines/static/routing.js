// Gives each edge a course of right angles that avoids the states. Edges to one state share their last stretch.

const SIDE_OFFSETS = [0, 18, -18]; // Of the edges that leave by one side. Further ones go below.
const APPROACHES = [18, 27]; // How far above its target an edge makes its last turn.
const TRACK_GAP = 11;
const TRACKS = 5;
const CLEARANCE = 6;
const COSTS = { box: 100, overlap: 10, crowdedLabel: 3 };

const point = (x, y) => ({ x, y });
const distance = ({ from, to }) => Math.abs(to.x - from.x) * 2 + Math.abs(to.y - from.y);

// Sets `points` of each route, and `middle`, the place of its label.
export function routeAll(routes, boxes, labelRoom) {
  const drawn = new Map(); // The stretches so far, by the line that they lie on.
  const exits = new Map(boxes.map((box) => [box, { [-1]: 0, 1: 0 }]));
  const margin = Math.max(...boxes.map((box) => box.x + box.width / 2)) + labelRoom;
  for (const route of routes.toSorted((a, b) => distance(a) - distance(b))) {
    const [top, bottom] = [Math.min(route.from.y, route.to.y) - 100, Math.max(route.from.y, route.to.y) + 100];
    const near = boxes.filter((box) => box.y > top && box.y < bottom);
    let best = { cost: Infinity };
    for (const course of courses(route, exits.get(route.from), labelRoom, margin)) {
      const cost = costOf(route, course, near, drawn);
      if (cost < best.cost) best = { ...course, cost };
      if (cost === 0) break;
    }
    Object.assign(route, { points: best.points, middle: best.middle });
    if (best.side) exits.get(route.from)[best.side]++;
    if (best.isAcross) exits.get(route.to)[-best.side]++;
    for (const stretch of stretches(best.points)) drawn.set(stretch.line, [...(drawn.get(stretch.line) ?? []), { ...stretch, route }]);
  }
}

// The possible courses, the plainest first.
function* courses({ from, to, kind, width: labelWidth }, exits, labelRoom, margin) {
  const [dx, dy] = [to.x - from.x, to.y - from.y];
  const [down, toward] = [Math.sign(dy) || 1, Math.abs(dx) > from.width / 2 ? Math.sign(dx) : kind === "compensate" ? -1 : 1];
  const leave = point(from.x, from.y + (down * from.height) / 2);
  const arrive = (x, direction) => point(x, to.y - (direction * to.height) / 2);
  const gap = Math.abs(dy) - (from.height + to.height) / 2;
  const vertically = (...points) => ({ points: [leave, ...points], middle: point(from.x, leave.y + down * Math.min(gap / 2, 17)), room: Infinity });

  function sideways(side, x, ...points) {
    const y = from.y + (SIDE_OFFSETS[exits[side]] ?? (exits[side] - 1) * 18);
    const edge = from.x + (side * from.width) / 2;
    const start = y === from.y ? [point(edge, y)] : [point(edge - side * 24, from.y), point(edge - side * 24, y)]; // Under the box.
    const room = (x - edge) * side;
    return { points: [...start, point(x, y), ...points], middle: point(edge + side * Math.min(room / 2, labelWidth / 2 + 14), y), side, room };
  }

  function* around(side, first) {
    for (let track = 0; track < TRACKS; track++) {
      const x = first + side * track * TRACK_GAP;
      for (const y of APPROACHES.map((approach) => arrive(0, 1).y - approach)) yield sideways(side, x, point(x, y), point(to.x, y), arrive(to.x, 1));
    }
  }

  function* stepped() {
    const turns = gap > 30 ? [...APPROACHES.map((approach) => arrive(0, down).y - down * approach), leave.y + down * 18] : [];
    for (const y of turns) yield vertically(point(from.x, y), point(to.x, y), arrive(to.x, down));
  }

  const isInColumn = Math.abs(dx) < Math.max(to.width / 2 - 14, 1);
  if (isInColumn && gap > 0) yield vertically(arrive(from.x, down));
  if (Math.abs(dx) > (from.width + to.width) / 2) {
    const arrival = to.x - (toward * to.width) / 2;
    const across = sideways(toward, arrival);
    if (Math.abs(across.middle.y - to.y) < to.height / 2 - 3) yield { ...across, isAcross: true };
    else if (gap < 20) yield sideways(toward, arrival - toward * 20, point(arrival - toward * 20, to.y), point(arrival, to.y));
  }
  if (!labelWidth && !isInColumn && down > 0) yield* stepped();
  if (Math.abs(dx) > from.width / 2 + 12 && gap > -10) yield sideways(toward, to.x, arrive(to.x, down));
  if (!isInColumn && Math.abs(dx) <= from.width / 2 + labelWidth + 12) yield* stepped();
  const beyond = (side, room) => from.x + side * (Math.max(from.width, 150) / 2 + room);
  yield* around(toward, beyond(toward, toward > 0 ? labelRoom : labelWidth + 24));
  yield* around(-toward, beyond(-toward, toward < 0 ? labelRoom : labelWidth + 24));
  yield* around(1, margin);
}

function stretches(points) {
  return points.slice(1).map((end, n) => {
    const [along, across] = Math.abs(points[n].x - end.x) < 0.01 ? ["y", "x"] : ["x", "y"];
    const [low, high] = [points[n][along], end[along]].sort((a, b) => a - b);
    return { along, across, low, high, at: end[across], line: `${across}${Math.round(end[across])}`, isFirst: n === 0 };
  });
}

function costOf(route, { points, room }, boxes, drawn) {
  let cost = room < route.width + 20 ? COSTS.crowdedLabel : 0;
  const size = { x: "width", y: "height" };
  for (const { along, across, low, high, at, line, isFirst } of stretches(points)) {
    for (const box of boxes) {
      const pad = box === route.from || box === route.to ? -1 : CLEARANCE;
      const reach = (axis) => box[size[axis]] / 2 + pad;
      const isCrossed = Math.abs(box[across] - at) < reach(across) && low < box[along] + reach(along) && high > box[along] - reach(along);
      const isLeaving = box === route.from && [low, high].some((end) => Math.abs(end - box[along]) < reach(along));
      if (isCrossed && !isLeaving) cost += COSTS.box;
    }
    for (const other of drawn.get(line) ?? []) {
      const shared = Math.min(high, other.high) - Math.max(low, other.low);
      const isAlike = (route.kind === "catch") === (other.route.kind === "catch");
      const isUnderBox = along === "y" && points[0].y === route.from.y;
      const mayShare = other.route.from === route.from && isFirst ? isUnderBox : other.route.to === route.to && (isAlike || shared < 60);
      if (shared > 1 && !mayShare) cost += COSTS.overlap;
    }
  }
  return cost;
}
